#include "sched/net/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

#include "base/cleanup.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-_"
#define LABEL_SIZE_MAX 63
#define V4(a, b, c, d)                                                                                       \
	{                                                                                                    \
		{                                                                                            \
			[10] = 0xff, 0xff, a, b, c, d                                                        \
		}                                                                                            \
	}

static struct address address_from_v4(const void *bytes)
{
	struct address address = V4(0, 0, 0, 0);

	memcpy(address.bytes + 12, bytes, 4);
	return address;
}

static bool parse_v6(const char *text, struct address *ret)
{
	char bare[ADDRESS_TEXT_SIZE] = "";
	size_t size = strlen(text), bare_size;

	if (text[0] == '[') {
		if (text[size - 1] != ']')
			return false;
		text++;
		size -= 2;
	}
	bare_size = strcspn(text, "%");
	if (bare_size > size)
		bare_size = size;
	if (bare_size >= sizeof(bare) || bare_size + 1 == size)
		return false;
	for (size_t i = bare_size + 1; i < size; i++)
		if (!strchr(NAME_CHARACTERS ".", tolower((unsigned char)text[i])))
			return false;
	memcpy(bare, text, bare_size);
	return inet_pton(AF_INET6, bare, ret->bytes) == 1;
}

bool address_parse(const char *text, struct address *ret)
{
	struct in_addr v4;

	if (strchr(text, ':'))
		return parse_v6(text, ret);
	/* inet_aton ignores whatever follows a space. */
	if (text[strspn(text, "0123456789abcdefABCDEFxX.")] || !inet_aton(text, &v4))
		return false;
	*ret = address_from_v4(&v4);
	return true;
}

bool address_from_socket(const struct sockaddr *socket_address, struct address *ret)
{
	const char *bytes = (const char *)socket_address;

	if (socket_address->sa_family == AF_INET)
		*ret = address_from_v4(bytes + offsetof(struct sockaddr_in, sin_addr));
	else if (socket_address->sa_family == AF_INET6)
		memcpy(ret->bytes, bytes + offsetof(struct sockaddr_in6, sin6_addr), sizeof(ret->bytes));
	else
		return false;
	return true;
}

const char *address_format(const struct address *address, char buffer[ADDRESS_TEXT_SIZE])
{
	if (address_is_v4(address))
		return inet_ntop(AF_INET, address->bytes + 12, buffer, ADDRESS_TEXT_SIZE);
	return inet_ntop(AF_INET6, address->bytes, buffer, ADDRESS_TEXT_SIZE);
}

bool address_is_within(const struct address *address, const struct address *base, unsigned bits)
{
	unsigned whole = bits / 8, rest = bits % 8;

	return !memcmp(address->bytes, base->bytes, whole) &&
	       (!rest || !((address->bytes[whole] ^ base->bytes[whole]) >> (8 - rest)));
}

bool address_is_v4(const struct address *address)
{
	return address_is_within(address, &(struct address)V4(0, 0, 0, 0), 96);
}

struct address address_unwrap(const struct address *address)
{
	static const struct {
		struct address base;
		unsigned bits;
	} wrappers[] = {
		{ { { 0x00, 0x64, 0xff, 0x9b } }, 96 }, /* NAT64 */
		{ { { 0x20, 0x02 } }, 16 },             /* 6to4 */
		{ { { [8] = 0xff, 0xff } }, 96 },       /* translated */
		{ { { 0 } }, 96 },                      /* compatible */
	};

	/* "::" and "::1" only look like compatible addresses. */
	if (address_is_within(address, &(struct address){ { 0 } }, 127))
		return *address;
	for (size_t i = 0; i < COUNT_OF(wrappers); i++)
		if (address_is_within(address, &wrappers[i].base, wrappers[i].bits))
			return address_from_v4(address->bytes + wrappers[i].bits / 8);
	return *address;
}

/* After IANA's registries of special-purpose addresses. The first match counts. */
static const struct {
	struct address base;
	unsigned bits;
	enum address_class class;
} classes[] = {
	{ V4(0, 0, 0, 0), 96 + 8, ADDRESS_UNSPECIFIED },
	{ V4(10, 0, 0, 0), 96 + 8, ADDRESS_PRIVATE },
	{ V4(100, 64, 0, 0), 96 + 10, ADDRESS_CARRIER_GRADE },
	{ V4(127, 0, 0, 0), 96 + 8, ADDRESS_LOOPBACK },
	{ V4(169, 254, 0, 0), 96 + 16, ADDRESS_LINK_LOCAL },
	{ V4(172, 16, 0, 0), 96 + 12, ADDRESS_PRIVATE },
	{ V4(192, 0, 0, 0), 96 + 24, ADDRESS_RESERVED },
	{ V4(192, 0, 2, 0), 96 + 24, ADDRESS_RESERVED },
	{ V4(192, 88, 99, 0), 96 + 24, ADDRESS_RESERVED },
	{ V4(192, 168, 0, 0), 96 + 16, ADDRESS_PRIVATE },
	{ V4(198, 18, 0, 0), 96 + 15, ADDRESS_RESERVED },
	{ V4(198, 51, 100, 0), 96 + 24, ADDRESS_RESERVED },
	{ V4(203, 0, 113, 0), 96 + 24, ADDRESS_RESERVED },
	{ V4(224, 0, 0, 0), 96 + 4, ADDRESS_MULTICAST },
	{ V4(240, 0, 0, 0), 96 + 4, ADDRESS_RESERVED },
	{ V4(0, 0, 0, 0), 96, ADDRESS_PUBLIC },
	{ { { 0 } }, 128, ADDRESS_UNSPECIFIED },
	{ { { [15] = 1 } }, 128, ADDRESS_LOOPBACK },
	{ { { 0xfe, 0x80 } }, 10, ADDRESS_LINK_LOCAL },
	{ { { 0xfe, 0xc0 } }, 10, ADDRESS_PRIVATE },
	{ { { 0xfc } }, 7, ADDRESS_PRIVATE },
	{ { { 0xff } }, 8, ADDRESS_MULTICAST },
	{ { { 0x20, 0x01 } }, 23, ADDRESS_RESERVED }, /* Teredo is among these */
	{ { { 0x20, 0x01, 0x0d, 0xb8 } }, 32, ADDRESS_RESERVED },
	{ { { 0x3f, 0xff } }, 20, ADDRESS_RESERVED },
	{ { { 0x20 } }, 3, ADDRESS_PUBLIC },
};

enum address_class address_classify(const struct address *address)
{
	struct address inner = address_unwrap(address);

	for (size_t i = 0; i < COUNT_OF(classes); i++)
		if (address_is_within(&inner, &classes[i].base, classes[i].bits))
			return classes[i].class;
	return ADDRESS_RESERVED;
}

const char *address_class_name(enum address_class class)
{
	static const char *const names[] = {
		[ADDRESS_PUBLIC] = "public",       [ADDRESS_UNSPECIFIED] = "unspecified",
		[ADDRESS_LOOPBACK] = "loopback",   [ADDRESS_LINK_LOCAL] = "link-local",
		[ADDRESS_PRIVATE] = "private",     [ADDRESS_CARRIER_GRADE] = "carrier-grade",
		[ADDRESS_MULTICAST] = "multicast", [ADDRESS_RESERVED] = "reserved",
	};

	return names[class];
}

/* One that ends in a number is an address to some resolver, even if it is none to us. */
static bool is_name(const char *label)
{
	for (;;) {
		size_t size = strspn(label, NAME_CHARACTERS);

		if (size == 0 || size > LABEL_SIZE_MAX || (label[size] && label[size] != '.'))
			return false;
		if (!label[size])
			break;
		label += size + 1;
	}
	if (!strncmp(label, "0x", 2))
		return label[2 + strspn(label + 2, "0123456789abcdef")];
	return label[strspn(label, "0123456789")];
}

bool host_normalize(const char *text, char ret[HOST_SIZE])
{
	size_t size = strnlen(text, HOST_SIZE + 1);
	char lower[HOST_SIZE] = "";
	struct address address;

	size -= size > 0 && text[size - 1] == '.';
	if (size >= HOST_SIZE)
		return false;
	for (size_t i = 0; i < size; i++)
		lower[i] = (char)tolower((unsigned char)text[i]);
	if (address_parse(lower, &address))
		return address_format(&address, ret);
	if (!is_name(lower))
		return false;
	memcpy(ret, lower, size + 1);
	return true;
}
