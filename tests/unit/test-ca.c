#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <string.h>

#include "sched/egress/tls.h"
#include "tests/unit/unit.h"

DEFINE_AUTO(ssl_st, SSL_free)

#define TEN "abcdefghi."
#define LONG_NAME TEN TEN TEN TEN TEN TEN TEN "test"
#define BOTH "\x02h2\x08http/1.1"

static const struct {
	const char *issued, *expected, *offer;
	bool connects;
	const char *reason;
} cases[] = {
	{ "api.test", "api.test", BOTH, true, "a name" },
	{ "API.test.", "api.test", "", true, "a final dot, and no ALPN" },
	{ LONG_NAME, LONG_NAME, BOTH, true, "too long for a common name" },
	{ "cafe.be", "cafe.be", BOTH, true, "hex digits that are no address" },
	{ "192.0.2.1", "192.0.2.1", BOTH, true, "IPv4" },
	{ "[2001:db8::1]", "2001:db8::1", BOTH, true, "IPv6" },
	{ "2001:db8::1", "2001:db8::1", BOTH, true, "IPv6 without brackets" },
	{ "api.test", "other.test", BOTH, false, "another host" },
	{ "api.test", "api.test", "\x02h2", false, "HTTP/2 alone" },
};

static SSL *strict_client(const struct ca *ca, const char *host, const char *offer)
{
	AUTO(SSL_CTX_free) SSL_CTX *context = SSL_CTX_new(TLS_client_method());
	SSL *ssl;

	unit_write_file("ca.pem", ca_certificate(ca));
	ck_assert(SSL_CTX_load_verify_file(context, "ca.pem"));
	SSL_CTX_set_verify(context, SSL_VERIFY_PEER, NULL);
	X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_X509_STRICT);
	ssl = SSL_new(context);
	ck_assert(SSL_set1_host(ssl, host));
	ck_assert(!SSL_set_alpn_protos(ssl, (const unsigned char *)offer, (unsigned)strlen(offer)));
	return ssl;
}

static bool shake_hands(SSL *client, SSL *server)
{
	BIO *near = NULL, *far = NULL;

	ck_assert(BIO_new_bio_pair(&near, 0, &far, 0));
	SSL_set_bio(client, near, near);
	SSL_set_bio(server, far, far);
	for (int round = 0; round < 4; round++) {
		int connected = SSL_connect(client), accepted = SSL_accept(server);

		if (connected == 1 && accepted == 1)
			return true;
	}
	return false;
}

START_TEST(a_strict_client_accepts_what_the_proxy_issues)
{
	AUTO(ca_free) struct ca *ca = NULL, *copy = NULL;
	AUTO(SSL_free) SSL *client = NULL, *server = NULL;
	AUTO(SSL_CTX_free) SSL_CTX *context = NULL;
	AUTO(json_decref) json_t *sent = NULL;
	const unsigned char *protocol = NULL;
	struct fault fault;
	unsigned size = 0;

	ASSERT_OK(ca_new(&ca, &fault), &fault);
	ck_assert_ptr_null(strstr(ca_certificate(ca), "KEY-"));
	sent = ca_to_json(ca);
	ASSERT_OK(ca_from_json(sent, &copy, &fault), &fault);
	ASSERT_OK(tls_server_context(copy, cases[_i].issued, &context, &fault), &fault);
	server = SSL_new(context);
	client = strict_client(ca, cases[_i].expected, cases[_i].offer);
	ck_assert_msg(shake_hands(client, server) == cases[_i].connects, "%s: %s", cases[_i].reason,
		      X509_verify_cert_error_string(SSL_get_verify_result(client)));
	SSL_get0_alpn_selected(client, &protocol, &size);
	if (cases[_i].connects && cases[_i].offer[0])
		ck_assert(size == 8 && !memcmp(protocol, "http/1.1", size));
}
END_TEST

START_TEST(refuses_bad_hosts_and_a_foreign_key)
{
	static const char *const hosts[] = {
		"",       ".",   "[]",  "a.test,DNS:b.test",
		"*.test", "a b", "a:b", LONG_NAME LONG_NAME LONG_NAME LONG_NAME
	};
	AUTO(ca_free) struct ca *ca = NULL, *other = NULL, *mixed = NULL;
	AUTO(SSL_CTX_free) SSL_CTX *context = NULL;
	AUTO(json_decref) json_t *sent = NULL;
	struct fault fault;

	ASSERT_OK(ca_new(&ca, &fault), &fault);
	ASSERT_OK(ca_new(&other, &fault), &fault);
	for (size_t i = 0; i < COUNT_OF(hosts); i++)
		ck_assert_int_eq(tls_server_context(ca, hosts[i], &context, &fault), -EINVAL);
	sent = ca_to_json(ca);
	json_object_set_new(sent, "certificate", json_string(ca_certificate(other)));
	ck_assert_int_lt(ca_from_json(sent, &mixed, &fault), 0);
	ck_assert_int_eq(ca_from_json(NULL, &mixed, &fault), -EINVAL);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, a_strict_client_accepts_what_the_proxy_issues, 0, COUNT_OF(cases));
	tcase_add_test(tests, refuses_bad_hosts_and_a_foreign_key);
}
