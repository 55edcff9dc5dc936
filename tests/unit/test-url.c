#include <string.h>

#include "tests/unit/unit.h"
#include "worktree/common/url.h"

static const struct {
	const char *reason, *parent, *url, *expected; /* "": none */
} rows[] = {
	{ "beside it", "https://h/team/app.git", "../lib.git", "https://h/team/lib.git" },
	{ "a final slash", "https://h/team/app/", "./../../other/lib", "https://h/other/lib" },
	{ "beneath it", "https://h/app", "./lib", "https://h/app/lib" },
	{ "above the host", "https://h/app", "../../evil/lib", "" },
	{ "scp's form", "git@h:team/app", "../lib", "git@h:team/lib" },
	{ "the top of scp's form", "git@h:app", "../lib", "git@h:lib" },
	{ "an absolute path in it", "git@h:/app", "../lib", "git@h:/lib" },
	{ "a folder", "/srv/a:b/app", "../lib", "/srv/a:b/lib" },
	{ "above the root", "/app", "../../lib", "" },
};

START_TEST(resolves)
{
	AUTO(free) char *found = url_resolve(rows[_i].parent, rows[_i].url);

	ck_assert_msg(!strcmp(found ?: "", rows[_i].expected), "%s: %s", rows[_i].reason, found ?: "none");
}

START_TEST(decodes)
{
	AUTO(free) char *decoded = url_decode("a%40%2F%0a%zz%4cut", 15);

	ck_assert_str_eq(decoded, "a@/%0a%zz%4");
}

START_TEST(stays_on_the_host)
{
	static const char *const pieces[] = { "../", "./", "/", "@", ":", "x", ".." };
	uint64_t seed = 20;

	for (int round = 0; round < 5000; round++) {
		char url[64] = "", *end = url;

		for (unsigned i = unit_random(&seed, 12); i > 0; i--)
			end = stpcpy(end, pieces[unit_random(&seed, COUNT_OF(pieces))]);
		AUTO(free) char *found = url_resolve("https://me:pw@h/a/b", url);

		if (found && strncmp(found, "https://me:pw@h/", strlen("https://me:pw@h/")) != 0)
			ck_abort_msg("%s gives %s", url, found);
	}
}

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, resolves, 0, COUNT_OF(rows));
	tcase_add_test(tests, decodes);
	tcase_add_test(tests, stays_on_the_host);
}
