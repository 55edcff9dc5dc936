#include "sched/loopback/dns.h"

#include <resolv.h>
#include <string.h>

#include "base/cleanup.h"

#define TTL_SECONDS 60
#define ADDRESS_COUNT ((1U << (32 - DNS_RANGE_BITS)) - 1)
#define ANSWER_SIZE (NS_INT16SZ + NS_RRFIXEDSZ + NS_INADDRSZ)

_Static_assert(NS_HFIXEDSZ + NS_MAXCDNAME + NS_QFIXEDSZ + ANSWER_SIZE <= NS_PACKETSZ, "every reply fits");

bool dns_read_query(struct dns_message *message, struct dns_question *ret)
{
	const unsigned char *next = message->data + NS_HFIXEDSZ, *end = message->data + message->size;
	char name[NS_MAXDNAME];
	struct address literal;
	unsigned class;
	HEADER header;
	int size;

	if (message->size < NS_HFIXEDSZ)
		return false;
	memcpy(&header, message->data, sizeof(header));
	if (header.qr || header.opcode != ns_o_query || ntohs(header.qdcount) != 1)
		return false;
	size = dn_expand(message->data, end, next, name, sizeof(name));
	if (size < 0 || size > NS_MAXCDNAME || end - next < size + NS_QFIXEDSZ)
		return false;
	next += size;
	NS_GET16(ret->type, next);
	NS_GET16(class, next);
	message->size = next - message->data;
	if (class != ns_c_in || !host_normalize(name, ret->host) || address_parse(ret->host, &literal))
		ret->host[0] = 0;
	return true;
}

void dns_make_reply(struct dns_message *message, ns_rcode code, const struct in_addr *address)
{
	unsigned char *next = message->data + message->size;
	HEADER query, reply = { .qr = 1, .aa = 1, .ra = 1, .rcode = code, .qdcount = htons(1) };

	memcpy(&query, message->data, sizeof(query));
	reply.id = query.id;
	reply.rd = query.rd;
	reply.ancount = htons(address != NULL);
	memcpy(message->data, &reply, sizeof(reply));
	if (!address)
		return;
	NS_PUT16(NS_CMPRSFLGS << 8 | NS_HFIXEDSZ, next); /* the question's name */
	NS_PUT16(ns_t_a, next);
	NS_PUT16(ns_c_in, next);
	NS_PUT32(TTL_SECONDS, next);
	NS_PUT16(NS_INADDRSZ, next);
	memcpy(next, address, NS_INADDRSZ);
	message->size += ANSWER_SIZE;
}

static size_t names_held(const struct dns_names *names)
{
	return names->count < DNS_NAMES_MAX ? names->count : DNS_NAMES_MAX;
}

int dns_names_assign(struct dns_names *names, const char *host, struct in_addr *ret)
{
	size_t place = 0;
	char *copy;

	while (place < names_held(names) && strcmp(names->entries[place].host, host) != 0)
		place++;
	if (place == names_held(names)) {
		names->entries = names->entries ?: calloc(DNS_NAMES_MAX, sizeof(*names->entries));
		copy = names->entries ? strdup(host) : NULL;
		if (!copy)
			return -ENOMEM;
		place = names->count % DNS_NAMES_MAX;
		free(names->entries[place].host);
		names->entries[place].host = copy;
		names->entries[place].address.s_addr =
			htonl(DNS_RANGE_BASE + 1 + names->count++ % ADDRESS_COUNT);
	}
	*ret = names->entries[place].address;
	return 0;
}

const char *dns_names_find(const struct dns_names *names, struct in_addr address)
{
	for (size_t i = 0; i < names_held(names); i++)
		if (names->entries[i].address.s_addr == address.s_addr)
			return names->entries[i].host;
	return NULL;
}

void dns_names_clear(struct dns_names *names)
{
	for (size_t i = 0; i < names_held(names); i++)
		free(names->entries[i].host);
	free(names->entries);
	*names = (struct dns_names){ 0 };
}
