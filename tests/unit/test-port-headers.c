#include <string.h>

#include "api/http/port-headers.h"
#include "api/http/words.h"
#include "base/cleanup.h"
#include "tests/unit/unit.h"

static const struct {
	const char *location, *resolved, *reason;
} redirects[] = {
	{ "/in?next=/../x", "/in?next=/../x", "a query's dots are no path" },
	{ "d", "/a/b/d", "beside the request's path" },
	{ "./../d", "/a/d", "leading dots are resolved" },
	{ "?q", "/a/b/c?q", "only a query" },
	{ "", "/a/b/c", "the same page" },
	{ "d/e:f", "/a/b/d/e:f", "a late colon is no scheme" },
	{ "HTTP://LocalHost:80/d", "/d", "the server's own address" },
	{ "http://[::1]?q", "/?q", "without the port or a path" },
	{ "http://localhost:8080/d", NULL, "another port" },
	{ "http://localhost:80@example.org/", NULL, "only a user's name" },
	{ "//example.org/", NULL, "another host" },
	{ "javascript:1", NULL, "another scheme" },
	{ "../../../d", NULL, "above the top" },
	{ "/d/../..", NULL, "dots further on" },
	{ "/%2E%2e/d", NULL, "browsers decode dots" },
	{ "/d%2f.%2e", NULL, "proxies decode slashes" },
	{ "/d\\..\\..", NULL, "browsers take backslashes for slashes" },
};

START_TEST(resolves_redirects)
{
	AUTO(free) char *resolved = port_location_resolve(redirects[_i].location, "/a/b/c", 80);

	ck_assert_msg(!strcmp(resolved ?: "none", redirects[_i].resolved ?: "none"), "%s: %s",
		      redirects[_i].reason, resolved ?: "none");
}
END_TEST

START_TEST(no_redirect_climbs)
{
	static const char *const parts[] = {
		"/", ".", "..", "../", "a", "%2e", "?", ":", "http://localhost"
	};
	uint64_t state = 1;

	for (int round = 0; round < 20000; round++) {
		char location[128] = "", *end = location;
		AUTO(free) char *resolved = NULL;

		for (unsigned count = unit_random(&state, 8); count > 0; count--)
			end = stpcpy(end, parts[unit_random(&state, COUNT_OF(parts))]);
		resolved = port_location_resolve(location, "/a/b", 80);
		if (!resolved)
			continue;
		resolved[strcspn(resolved, "?")] = 0;
		ck_assert_msg(resolved[0] == '/' && !strstr(resolved, "/..") && !strstr(resolved, "/.%2e") &&
				      !strstr(resolved, "/%2e.") && !strstr(resolved, "/%2e%2e"),
			      "%s gives %s", location, resolved);
	}
}
END_TEST

static const struct {
	const char *name;
	bool passes_in, passes_out;
} names[] = {
	{ "content-TYPE", true, true },        { "X-Mine", true, true },
	{ "AUTHORIZATION", false, false },     { "Cookie2", false, false },
	{ "Set-Cookie", true, false },         { "x-sendfile", true, false },
	{ "Not-Known-Yet", true, false },      { "X-Mine ", false, false },
	{ "Transfer-Encoding", false, false },
};

START_TEST(judges_names)
{
	ck_assert_msg(port_request_header_passes(names[_i].name) == names[_i].passes_in &&
			      port_reply_header_passes(names[_i].name) == names[_i].passes_out,
		      "%s", names[_i].name);
}
END_TEST

START_TEST(finds_tokens_and_words)
{
	ck_assert(port_text_has_token("wfs_wfs_0123456789abcdef_0"));
	ck_assert(!port_text_has_token("wfs_0123456789abcde_0"));
	ck_assert(words_have(",keep-alive ,\tUpgrade", "upgrade"));
	ck_assert(!words_have("upgrades, up", "upgrade"));
	ck_assert(!words_have(NULL, "upgrade"));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, resolves_redirects, 0, COUNT_OF(redirects));
	tcase_add_test(tests, no_redirect_climbs);
	tcase_add_loop_test(tests, judges_names, 0, COUNT_OF(names));
	tcase_add_test(tests, finds_tokens_and_words);
}
