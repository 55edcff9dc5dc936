#include <stdio.h>
#include <string.h>

#include "api/http/address.h"
#include "api/http/target.h"
#include "tests/unit/unit.h"

#define PATTERN "/c/{id}/files/{path...}"

static const struct {
	const char *text, *id /* NULL: no match */, *path, *reason;
} matches[] = {
	{ "/c/a/files/b/c", "a", "b/c", "the rest keeps its slashes" },
	{ "/c/a/files", "a", "", "the rest may be absent" },
	{ "/c/a/files/?x=/", "a", "", "the query is no part of it" },
	{ "/c/a/files//tmp/x", "a", "/tmp/x", "an absolute path" },
	{ "/%63/a%2Fb/files/1+1%2525", "a/b", "1+1%25", "decoded once, after it is split" },
	{ "HTTP://host:1/c/a/files/b", "a", "b", "the form for proxies" },
	{ "/c/a%2Ffiles/b", NULL, NULL, "an escaped slash separates nothing" },
	{ "/c//files/b", NULL, NULL, "a name is not empty" },
	{ "/c/a/filesx", NULL, NULL, "a whole segment" },
	{ "/C/a/files", NULL, NULL, "case counts" },
	{ "/c/a", NULL, NULL, "too short" },
};

START_TEST(matches_a_pattern)
{
	struct target target;
	struct fault fault;

	ck_assert_int_eq(target_parse(&target, matches[_i].text, &fault), 0);
	ck_assert_msg(target_match(&target, PATTERN) == !!matches[_i].id, "%s", matches[_i].reason);
	ck_assert_pstr_eq(target_value(&target, "id"), matches[_i].id);
	ck_assert_pstr_eq(target_value(&target, "path"), matches[_i].path);
	target_clear(&target);
}
END_TEST

static const char *const bad_targets[] = { "",     "a",       "*",    "/%",   "/%4", "/%g0",
					   "/%00", "/?a=%00", "/a b", "/a#b", "/\r" };

START_TEST(refuses_a_target)
{
	struct target target;
	struct fault fault;

	ck_assert_int_eq(target_parse(&target, bad_targets[_i], &fault), -EINVAL);
	target_clear(&target);
}
END_TEST

START_TEST(any_escaped_bytes_come_back)
{
	uint64_t seed = 1;

	for (int round = 0; round < 1000; round++) {
		char plain[17] = "", escaped[49] = "", text[256];
		struct target target;
		struct fault fault;

		for (size_t i = 0, size = 1 + unit_random(&seed, 16); i < size; i++) {
			plain[i] = (char)(1 + unit_random(&seed, 255));
			snprintf(escaped + 3 * i, 4, i % 2 ? "%%%02x" : "%%%02X", (unsigned char)plain[i]);
		}
		snprintf(text, sizeof(text), "/c/%s/files/%s?&a+b&%s=%s", escaped, escaped, escaped, escaped);
		ck_assert_int_eq(target_parse(&target, text, &fault), 0);
		ck_assert(target_match(&target, PATTERN));
		ck_assert_str_eq(target_value(&target, "id"), plain);
		ck_assert_str_eq(target_value(&target, "path"), plain);
		ck_assert_int_eq(target.query_count, 2);
		ck_assert_str_eq(target.query[0].name, "a b");
		ck_assert_str_eq(target.query[0].value, "");
		ck_assert_str_eq(target.query[1].name, plain);
		ck_assert_str_eq(target.query[1].value, plain);
		target_clear(&target);
	}
}
END_TEST

static const struct {
	const char *text, *printed; /* NULL: refused */
} addresses[] = {
	{ "0.0.0.0:0", "0.0.0.0:0" },
	{ "LocalHost:65535", "127.0.0.1:65535" },
	{ "[0::1]:80", "[::1]:80" },
	{ "::1:80", NULL },
	{ ":80", NULL },
	{ "127.0.0.1", NULL },
	{ "127.0.0.1:", NULL },
	{ "127.0.0.1:+1", NULL },
	{ "127.0.0.1:65536", NULL },
	{ "127.1:80", NULL },
	{ "[]:80", NULL },
};

START_TEST(reads_an_address)
{
	char text[ADDRESS_TEXT_SIZE];
	union address address;
	struct fault fault;
	int r = http_address_parse(addresses[_i].text, &address, &fault);

	ck_assert_pstr_eq(r < 0 ? NULL : http_address_format(&address, text), addresses[_i].printed);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, matches_a_pattern, 0, COUNT_OF(matches));
	tcase_add_loop_test(tests, refuses_a_target, 0, COUNT_OF(bad_targets));
	tcase_add_test(tests, any_escaped_bytes_come_back);
	tcase_add_loop_test(tests, reads_an_address, 0, COUNT_OF(addresses));
}
