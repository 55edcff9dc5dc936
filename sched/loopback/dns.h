/* The resolver's messages (RFC 1035), and the addresses that it hands out. Nothing here does any I/O. */
#pragma once

#include <arpa/nameser.h>
#include <netinet/in.h>

#include "sched/net/address.h"

#define DNS_RANGE_BASE                                                                                       \
	0xc6120000 /* 198.18.0.0, which is set aside for benchmarks. No name gets this one.                  \
		    */
#define DNS_RANGE_BITS 15
#define DNS_NAMES_MAX 4096

/* A query, and then its reply. Of a longer query, only the question is needed. */
struct dns_message {
	size_t size;
	unsigned char data[NS_PACKETSZ];
};

struct dns_question {
	char host[HOST_SIZE]; /* as host_normalize gives it; empty if no host can have the name */
	unsigned type;
};

/* Cuts the message off after its question. False if it is not a standard query with one question. */
bool dns_read_query(struct dns_message *message, struct dns_question *ret);

/* Turns a query that has been read into its reply. address is optional. */
void dns_make_reply(struct dns_message *message, ns_rcode code, const struct in_addr *address);

/*
 * Which name each address stands for. Past DNS_NAMES_MAX, the oldest name gives way, and its address then
 * stands for none. A zeroed one is empty.
 */
struct dns_names {
	struct dns_name {
		char *host;
		struct in_addr address;
	} * entries; /* all private: a ring */
	size_t count;
};

int dns_names_assign(struct dns_names *names, const char *host, struct in_addr *ret); /* or -ENOMEM */
const char *dns_names_find(const struct dns_names *names, struct in_addr address);    /* or NULL */
void dns_names_clear(struct dns_names *names);
