#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "sched/net/address.h"
#include "tests/unit/unit.h"

/* Each class's edges and spellings, parted by spaces. */
static const struct {
	enum address_class class;
	const char *spellings;
} classes[] = {
	{ ADDRESS_LOOPBACK,
	  "127.0.0.1 127.255.255.255 127.1 127.0.1 2130706433 0x7f000001 0X7F.1 0177.0.0.01 "
	  "017700000001 ::1 [::1] 0:0:0:0:0:0:0:1 ::1%lo ::ffff:127.0.0.1 ::FFFF:7f00:1 "
	  "::127.0.0.1 ::ffff:0:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::" },
	{ ADDRESS_UNSPECIFIED, "0 0.0.0.0 0x0 0.255.255.255 :: [::] ::ffff:0.0.0.0 ::2" },
	{ ADDRESS_LINK_LOCAL, "169.254.0.0 169.254.255.255 0xa9fe0001 fe80::1 febf:: fe80::1%eth0 "
			      "[fe80::1%25eth0] 64:ff9b::169.254.0.1 2002:a9fe:1::1" },
	{ ADDRESS_PRIVATE,
	  "10.0.0.0 10.255.255.255 012.1 172.16.0.0 172.31.255.255 192.168.0.0 192.168.65535 "
	  "fc00:: fdff::1 fec0::1 ::ffff:10.0.0.1" },
	{ ADDRESS_CARRIER_GRADE, "100.64.0.0 100.127.255.255" },
	{ ADDRESS_MULTICAST, "224.0.0.0 239.255.255.255 ff02::1" },
	{ ADDRESS_RESERVED,
	  "192.0.0.1 192.0.2.1 192.88.99.1 198.18.0.0 198.19.255.255 198.51.100.1 203.0.113.1 "
	  "240.0.0.0 255.255.255.255 100:: 2001::1 2001:db8::1 3fff::1 64:ff9b:1::1 4000::" },
	{ ADDRESS_PUBLIC,
	  "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 "
	  "169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.167.255.255 192.169.0.0 "
	  "198.17.255.255 198.20.0.0 223.255.255.255 2001:200:: 2600::1 64:ff9b::11.0.0.1 "
	  "2002:b00:1:: ::ffff:11.0.0.1" },
};

START_TEST(classifies_each_spelling)
{
	AUTO(free) char *list = strdup(classes[_i].spellings);
	struct address address;
	char *rest = list;

	for (const char *text; (text = strsep(&rest, " "));) {
		ck_assert_msg(address_parse(text, &address), "%s", text);
		ck_assert_msg(address_classify(&address) == classes[_i].class, "%s is %s", text,
			      address_class_name(address_classify(&address)));
	}
}
END_TEST

static const struct {
	const char *text, *normal; /* NULL: refused */
} hosts[] = {
	{ "API.Example.", "api.example" },
	{ "_a-1.example", "_a-1.example" },
	{ "1.2.3.example", "1.2.3.example" },
	{ "cafe", "cafe" },
	{ "0x7F.1.", "127.0.0.1" },
	{ "[::FFFF:7f00:1]", "127.0.0.1" },
	{ "[FE80:0::1%25eth0]", "fe80::1" },
	{ "", NULL },
	{ ".", NULL },
	{ "a..", NULL },
	{ "a..b", NULL },
	{ ".a", NULL },
	{ "a b", NULL },
	{ "a\r\nb", NULL },
	{ "a@b", NULL },
	{ "a/b", NULL },
	{ "a:80", NULL },
	{ "%61", NULL },
	{ "*.a", NULL },
	{ "\xc3\xa9.example", NULL },
	{ "127.0.0.1 a", NULL },
	{ "127.0.0.256", NULL },
	{ "4294967297", NULL },
	{ "1.2.3.4.5", NULL },
	{ "08", NULL },
	{ "a.0x", NULL },
	{ "[127.0.0.1]", NULL },
	{ "[::1", NULL },
	{ "::1%", NULL },
	{ "::1%a/b", NULL },
};

START_TEST(normalizes_hosts)
{
	char normal[HOST_SIZE];

	ck_assert_pstr_eq(host_normalize(hosts[_i].text, normal) ? normal : NULL, hosts[_i].normal);
}
END_TEST

START_TEST(limits_names_as_dns_does)
{
	char name[HOST_SIZE + 2] = "", normal[HOST_SIZE];

	memset(name, 'a', 64);
	ck_assert(!host_normalize(name, normal));
	for (size_t i = 0; i < HOST_SIZE; i++)
		name[i] = i % 2 ? '.' : 'a';
	ck_assert(host_normalize(name, normal));
	name[HOST_SIZE - 1] = 'a';
	ck_assert(!host_normalize(name, normal));
}
END_TEST

START_TEST(gives_every_spelling_one_class)
{
	uint64_t state = 8;

	for (int round = 0; round < 5000; round++) {
		unsigned high = unit_random(&state, 65536), low = unit_random(&state, 65536);
		struct sockaddr_in socket_address = { .sin_family = AF_INET,
						      .sin_addr.s_addr = htonl(high << 16 | low) };
		struct address plain, spelled;
		char texts[7][64];

		snprintf(texts[0], sizeof(texts[0]), "%u", high << 16 | low);
		snprintf(texts[1], sizeof(texts[1]), "%#o", high << 16 | low);
		snprintf(texts[2], sizeof(texts[2]), "%#x.%#o.%u", high >> 8, high & 255, low);
		snprintf(texts[3], sizeof(texts[3]), "[::ffff:%x:%X]", high, low);
		snprintf(texts[4], sizeof(texts[4]), "::%x:%x", high, low);
		snprintf(texts[5], sizeof(texts[5]), "64:ff9b::%x:%x%%1", high, low);
		snprintf(texts[6], sizeof(texts[6]), "2002:%x:%x::1", high, low);
		ck_assert(address_from_socket((struct sockaddr *)&socket_address, &plain));
		for (size_t i = 0; i < COUNT_OF(texts); i++) {
			if (!address_parse(texts[i], &spelled) ||
			    address_classify(&spelled) != address_classify(&plain) ||
			    memcmp(address_unwrap(&spelled).bytes, plain.bytes, sizeof(plain.bytes)) != 0)
				ck_abort_msg("%s", texts[i]);
		}
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, classifies_each_spelling, 0, COUNT_OF(classes));
	tcase_add_loop_test(tests, normalizes_hosts, 0, COUNT_OF(hosts));
	tcase_add_test(tests, limits_names_as_dns_does);
	tcase_add_test(tests, gives_every_spelling_one_class);
}
