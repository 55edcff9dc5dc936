#include <stdio.h>
#include <string.h>

#include "sched/net/endpoint.h"
#include "tests/unit/unit.h"

#define GET(target)                                                                                          \
	{                                                                                                    \
		true, "a.example", 443, "GET", target                                                        \
	}

static const struct {
	const char *pattern;
	struct endpoint_request request;
	bool matches;
} cases[] = {
	{ "a.example", GET("/x"), true },
	{ "a.example", { false, "a.example", 443, "GET", "/" }, false },
	{ "a.example", { true, "a.example", 444, "GET", "/" }, false },
	{ "a.example:*", { true, "A.Example.", 444, "GET", "/" }, true },
	{ " HTTPS://A.Example.:443/ ", GET("/x//y"), true },
	{ "http://a.example", { false, "a.example", 80, "GET", "/" }, true },
	{ "http://a.example:443", GET("/"), false },
	{ "*.example", { true, "b.a.example", 443, "GET", "/" }, true },
	{ "*.a.example", GET("/"), false },
	{ "*.example", { true, "a.example.org", 443, "GET", "/" }, false },
	{ "*.example", { true, "b.org/.example", 443, "GET", "/" }, false },
	{ "[::1]:8", { true, "0::1", 8, "GET", "/" }, true },
	{ "127.0.0.1", { true, "0x7f.1", 443, "GET", "/" }, true },
	{ "post, get a.example", GET("/"), true },
	{ "POST,HEAD a.example", GET("/"), false },
	{ "GET a.example", { true, "a.example", 443, "get", "/" }, false },
	{ "a.example/v1", GET("/v1"), true },
	{ "a.example/v1", GET("/v1/x/?a=/../"), true },
	{ "a.example/v1", GET("/%761/a%20b/100%25"), true },
	{ "a.example/v1", GET("/v1/@scope%2fname"), true },
	{ "a.example/v1", GET("/v1/.well-known/a..b"), true },
	{ "a.example/v1", GET("/v10"), false },
	{ "a.example/v1", GET("/V1"), false },
	{ "a.example/v1", GET("/v1%2fx"), false },
	{ "a.example/v1/", GET("/v1/x"), true },
	{ "a.example/v1/*/log", GET("/v1/a/b/log"), true },
	{ "a.example/v1/*/log", GET("/v1/a?/log"), false },
	{ "a.example/v1/*/log", GET("/v1/a#/log"), false },
	{ "a.example/@me", GET("/@me"), true },
};

START_TEST(matches_requests)
{
	struct endpoint endpoint;
	struct fault fault;

	ASSERT_OK(endpoint_parse(cases[_i].pattern, &endpoint, &fault), &fault);
	ck_assert_int_eq(endpoint_matches(&endpoint, &cases[_i].request), cases[_i].matches);
}
END_TEST

static const char *const ambiguous[] = {
	"/v1/../x",
	"/v1/..",
	"/v1/./x",
	"/v1/%2e%2E/x",
	"/v1/.%2e/x",
	"/v1//x",
	"/v1/..%2fx",
	"/v1/a%2F..%2F..",
	"/v1/..;/x",
	"/v1/;/x",
	"/v1/..%20/x",
	"/v1/..\\x",
	"/v1/..%5cx",
	"/v1/%252e",
	"/v1/%25%32%46",
	"/v1/%00",
	"/v1/%c0%ae",
	"/v1/%",
	"/v1/%u002e",
	"/v1/a b",
	"v1/x",
	"http://a/v1/",
	"",
};

START_TEST(refuses_ambiguous_paths)
{
	char path[ENDPOINT_TARGET_SIZE_MAX + 1];

	ck_assert_msg(!endpoint_decode_path(ambiguous[_i], path), "%s", ambiguous[_i]);
}
END_TEST

static const struct {
	const char *text, *cause;
} malformed[] = {
	{ "", "the host must be" },
	{ "GET /v1", "the host must be" },
	{ ".example", "the host must be" },
	{ "*..example", "the host must be" },
	{ "ftp://a.example", "the scheme must be" },
	{ "a.example:0", "the port must be" },
	{ "a.example:65536", "the port must be" },
	{ "a.example:", "the port must be" },
	{ "FETCH a.example", "only GET" },
	{ "a.example/a b", "only GET" },
	{ "a.example/a?b", "no query" },
	{ "a.example/a/../b", "no query" },
	{ "010.0.0.1", "four decimal numbers" },
	{ "10.1", "four decimal numbers" },
	{ "https://me:hunter2@a.example", "no user or password" },
	{ "\xc3\xa9.example", "printable ASCII" },
	{ "a.example\n", "printable ASCII" },
};

START_TEST(names_the_cause)
{
	struct endpoint endpoint;
	struct fault fault;

	ck_assert_int_eq(endpoint_parse(malformed[_i].text, &endpoint, &fault), -EINVAL);
	ck_assert_msg(strstr(fault.text, malformed[_i].cause) && !strstr(fault.text, "hunter2"), "%s",
		      fault.text);
}
END_TEST

START_TEST(limits_sizes)
{
	char text[ENDPOINT_TARGET_SIZE_MAX + 2] = "a/", path[ENDPOINT_TARGET_SIZE_MAX + 1];
	struct endpoint endpoint;
	struct fault fault;

	memset(text + 2, 'a', ENDPOINT_SIZE_MAX - 2);
	ASSERT_OK(endpoint_parse(text, &endpoint, &fault), &fault);
	text[ENDPOINT_SIZE_MAX] = 'a';
	ck_assert_int_eq(endpoint_parse(text, &endpoint, &fault), -EINVAL);
	memset(text, 'a', ENDPOINT_TARGET_SIZE_MAX);
	text[0] = '/';
	ck_assert(endpoint_decode_path(text, path));
	text[ENDPOINT_TARGET_SIZE_MAX] = 'a';
	ck_assert(!endpoint_decode_path(text, path));
}
END_TEST

/* A server that decodes twice, takes either slash and drops parameters: does it stay in the first folder? */
static bool lenient_server_stays(char *path)
{
	int depth = 0;

	for (int pass = 0; pass < 2; pass++) {
		for (char *at = path; (at = strchr(at, '%')) && at[1] && at[2]; at++) {
			*at = (char)strtol((char[]){ at[1], at[2], 0 }, NULL, 16);
			memmove(at + 1, at + 3, strlen(at + 3) + 1);
		}
	}
	for (char *name; (name = strsep(&path, "/\\"));) {
		*strchrnul(name, ';') = 0;
		if (!strcmp(name, "..") && --depth == 0)
			return false;
		depth += name[0] && strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
	}
	return true;
}

START_TEST(no_match_leaves_its_folder)
{
	static const char *const pieces[] = { "/",   "/",   "a", ".",   "..",   "%2e",
					      "%2F", "%5c", ";", "%3b", "%252e" };
	struct endpoint endpoint;
	struct fault fault;
	uint64_t state = 8;
	int matches = 0;

	ASSERT_OK(endpoint_parse("a.example/v1/*", &endpoint, &fault), &fault);
	for (int round = 0; round < 20000; round++) {
		char target[64] = "/v1/", *end = target + 4;

		for (unsigned count = unit_random(&state, 7); count > 0; count--)
			end = stpcpy(end, pieces[unit_random(&state, COUNT_OF(pieces))]);
		if (!endpoint_matches(&endpoint, &(struct endpoint_request)GET(target)))
			continue;
		matches++;
		ck_assert_msg(lenient_server_stays(target), "round %d", round);
	}
	ck_assert_int_gt(matches, 1000);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, matches_requests, 0, COUNT_OF(cases));
	tcase_add_loop_test(tests, refuses_ambiguous_paths, 0, COUNT_OF(ambiguous));
	tcase_add_loop_test(tests, names_the_cause, 0, COUNT_OF(malformed));
	tcase_add_test(tests, limits_sizes);
	tcase_add_test(tests, no_match_leaves_its_folder);
}
