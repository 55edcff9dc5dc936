#include <fnmatch.h>
#include <string.h>

#include "base/glob.h"
#include "tests/unit/unit.h"

static const struct {
	const char *pattern, *path;
	bool matches;
	const char *reason;
} cases[] = {
	{ "**/.env", ".env", true, "a span may be empty" },
	{ "**/.env", "a/b/.env", true, "a span takes many names" },
	{ "**/.env", "a/x.env", false, "names match whole" },
	{ "a/**", "a", true, "a last span may be empty too" },
	{ "a/**/**/b", "a/b", true, "two spans in a row" },
	{ "a/*", "a/b/c", false, "a star stays within a name" },
	{ "a**b", "a/b", false, "two stars within a name are one" },
	{ "*", ".env", true, "a leading dot is not special" },
	{ "/a//b/", "a/b", true, "empty names don't count" },
	{ "", "/", true, "nothing matches nothing" },
	{ "?", "\xc3\xa9", true, "a character, not a byte" },
	{ "[\xc3\xa0-\xc3\xbf]", "\xc3\xa9", true, "a range of characters" },
	{ "??", "\xc3(", true, "stray bytes count singly" },
	{ "\xc3\xa9", "\xe0\x83\xa9", false, "an overlong form is another name" },
	{ "[[:digit:]x]", "7", true, "a class" },
	{ "[!a-c]", "b", false, "negation" },
	{ "[]]", "]", true, "a first bracket is a member" },
	{ "[a/b]", "[a/b]", true, "a set ends within its name" },
	{ "\\*", "a", false, "a quoted star" },
	{ "a\\", "a\\", true, "a last backslash is itself" },
	{ "A", "a", false, "letter case counts" },
};

START_TEST(matches)
{
	ck_assert_msg(glob_matches(cases[_i].pattern, cases[_i].path) == cases[_i].matches, "%s",
		      cases[_i].reason);
}
END_TEST

static void text_draw(uint64_t *seed, const char *const *parts, unsigned count, char ret[128])
{
	char *end = ret;

	for (unsigned left = 1 + unit_random(seed, 6); left; left--)
		end = stpcpy(end, parts[unit_random(seed, count)]);
}

START_TEST(a_name_matches_as_in_libc)
{
	static const char *const parts[] = { "a",    "b",    ".",     "*",   "*",   "?",
					     "[ab]", "[!a]", "[a-c]", "\\*", "[]*]" };
	static const char *const letters[] = { "a", "a", "b", "c", ".", "*", "]" };
	uint64_t seed = 1;

	for (int round = 0; round < 100000; round++) {
		char pattern[128], name[128];

		text_draw(&seed, parts, COUNT_OF(parts), pattern);
		text_draw(&seed, letters, COUNT_OF(letters), name);
		if (glob_matches(pattern, name) != (fnmatch(pattern, name, 0) == 0))
			ck_abort_msg("%s on %s", pattern, name);
	}
}
END_TEST

/* For names of one letter, each with its slash. */
// NOLINTNEXTLINE(misc-no-recursion): the texts are short
static bool matches_by_trying(const char *pattern, const char *path)
{
	if (strncmp(pattern, "**", 2) == 0)
		return matches_by_trying(pattern + 3, path) ||
		       (*path && matches_by_trying(pattern, path + 2));
	if (!*pattern || !*path)
		return *pattern == *path;
	return (*pattern == '*' || *pattern == *path) && matches_by_trying(pattern + 2, path + 2);
}

START_TEST(spans_match_as_by_trying_every_way)
{
	static const char *const parts[] = { "a/", "b/", "*/", "**/" };
	uint64_t seed = 2;

	for (int round = 0; round < 100000; round++) {
		char pattern[128] = "", path[128] = "";

		text_draw(&seed, parts, 4, pattern);
		text_draw(&seed, parts, 2, path);
		if (glob_matches(pattern, path) != matches_by_trying(pattern, path))
			ck_abort_msg("%s on %s", pattern, path);
	}
}
END_TEST

START_TEST(the_longest_pattern_works_and_is_quick)
{
	char pattern[1024], path[1024], *end = pattern, *path_end = path;

	for (int i = 0; i < GLOB_NAMES_MAX; i++) {
		end = stpcpy(end, i % 2 ? "**/" : "*a*a*a*a*a/");
		path_end = stpcpy(path_end, "aaaaaaaaaaaa/");
	}
	ck_assert(glob_matches(pattern, path));
	stpcpy(path_end, "b");
	ck_assert(!glob_matches(pattern, path));
	stpcpy(end, "**");
	ck_assert(!glob_matches(pattern, path));
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, matches, 0, COUNT_OF(cases));
	tcase_add_test(tests, a_name_matches_as_in_libc);
	tcase_add_test(tests, spans_match_as_by_trying_every_way);
	tcase_add_test(tests, the_longest_pattern_works_and_is_quick);
}
