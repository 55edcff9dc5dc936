#include <openssl/ssl.h>
#include <string.h>

#include "sched/proxy/route.h"
#include "sched/proxy/tunnel-hello.h"
#include "tests/unit/unit.h"

static const struct {
	const char *text, *host; /* NULL: refused */
	int port;
	const char *reason;
} authorities[] = {
	{ "A.Example.:8443", "a.example", 8443, "any case, and a final dot" },
	{ "a.example", "a.example", 80, "the default port" },
	{ "[::1]:1", "::1", 1, "IPv6" },
	{ "0x7f.1:65535", "127.0.0.1", 65535, "an address in another spelling" },
	{ "::1", NULL, 0, "IPv6 needs brackets" },
	{ "a.example:65616", NULL, 0, "would wrap to 80" },
	{ "a.example:+80", NULL, 0, "only digits" },
	{ "a.example:80@b.example", NULL, 0, "a user" },
	{ "a.example/b", NULL, 0, "a path" },
	{ "", NULL, 0, "empty" },
};

START_TEST(reads_an_authority)
{
	const char *text = authorities[_i].text;
	char host[HOST_SIZE] = "";
	int port = 0;
	bool is_valid = route_parse_authority(text, strlen(text), 80, host, &port);

	ck_assert_msg(is_valid == !!authorities[_i].host, "%s", authorities[_i].reason);
	ck_assert_str_eq(host, authorities[_i].host ?: "");
	ck_assert_int_eq(port, authorities[_i].port);
}
END_TEST

static size_t make_hello(const char *name, unsigned char *out, int size)
{
	SSL_CTX *context = SSL_CTX_new(TLS_client_method());
	SSL *ssl = SSL_new(context);

	SSL_set_bio(ssl, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
	SSL_set_tlsext_host_name(ssl, name);
	SSL_connect(ssl);
	size = BIO_read(SSL_get_wbio(ssl), out, size);
	SSL_free(ssl);
	SSL_CTX_free(context);
	ck_assert_int_gt(size, 0);
	return size;
}

START_TEST(a_hello_is_undecided_until_it_is_whole)
{
	unsigned char hello[8192];
	size_t size = make_hello("a.example", hello, sizeof(hello));
	char name[HELLO_NAME_SIZE];
	uint64_t seed = 1;

	for (unsigned round = 0; round < 40; round++)
		ck_assert_int_eq(hello_read(hello, round < 8 ? round : unit_random(&seed, size), name),
				 HELLO_PARTIAL);
	ck_assert_int_eq(hello_read(hello, size, name), HELLO_NAMED);
	ck_assert_str_eq(name, "a.example");
}
END_TEST

START_TEST(only_tls_needs_a_readable_hello)
{
	unsigned char hello[8192];
	size_t size = make_hello(NULL, hello, sizeof(hello));
	char name[HELLO_NAME_SIZE];

	ck_assert_int_eq(hello_read("SSH-2.0", 7, name), HELLO_UNNAMED);
	ck_assert_int_eq(hello_read(hello, size, name), HELLO_UNNAMED);
	hello[SSL3_RT_HEADER_LENGTH] = SSL3_MT_FINISHED;
	ck_assert_int_eq(hello_read(hello, size, name), HELLO_BROKEN);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, reads_an_authority, 0, COUNT_OF(authorities));
	tcase_add_test(tests, a_hello_is_undecided_until_it_is_whole);
	tcase_add_test(tests, only_tls_needs_a_readable_hello);
}
