/* Addresses and host names, reduced to one spelling. Pure functions: nothing is resolved or opened. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#define ADDRESS_TEXT_SIZE 46
#define HOST_SIZE 254

/* IPv4 is held as ::ffff:a.b.c.d, so an IPv4-mapped address is the IPv4 address. */
struct address {
	uint8_t bytes[16];
};

/* IPv4 in any form that inet_aton reads, or IPv6 with or without brackets. A zone id is dropped. */
bool address_parse(const char *text, struct address *ret);

/* False unless the family is AF_INET or AF_INET6. */
bool address_from_socket(const struct sockaddr *socket_address, struct address *ret);

/* Dotted IPv4, or IPv6 without brackets. Returns buffer. */
const char *address_format(const struct address *address, char buffer[ADDRESS_TEXT_SIZE]);

bool address_is_v4(const struct address *address);

/* The IPv4 address inside a NAT64, 6to4, translated or compatible one; otherwise the address itself. */
struct address address_unwrap(const struct address *address);

/* Whether the first bits, of 128, are the same. */
bool address_is_within(const struct address *address, const struct address *base, unsigned bits);

enum address_class {
	ADDRESS_PUBLIC,
	ADDRESS_UNSPECIFIED,
	ADDRESS_LOOPBACK,
	ADDRESS_LINK_LOCAL,
	ADDRESS_PRIVATE,
	ADDRESS_CARRIER_GRADE,
	ADDRESS_MULTICAST,
	ADDRESS_RESERVED,
};

enum address_class address_classify(const struct address *address);
const char *address_class_name(enum address_class class);

/*
 * A name in lower case without a final dot, or an address as address_format gives it. False if text is
 * neither. Resolve the result, never the client's own spelling.
 */
bool host_normalize(const char *text, char ret[HOST_SIZE]);
