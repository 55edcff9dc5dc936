#include "tests/unit/search-properties.h"
#include "tests/unit/unit.h"

/* A "@" stands for a NUL. */
static const struct {
	int stream;
	const char *bytes, *items, *reason;
} outputs[] = {
	{ 0, "./a@3:1:x\r\n./a@4-5:y\n", "match a 3 x;context a 4 5:y;", "a match and the line after it" },
	{ 0, "./a\nb@1:1:x\n", "match a\nb 1 x;", "a line feed in a name" },
	{ 0, "./a: binary file matches (found \"\\0\" byte around offset 1)\n", "binary a 0 ;", "binary" },
	{ 1, "DEBUG|ignore::walk|w.rs:1: ignoring ./a: Ignore(IgnoreMatch(Gitignore(Glob {}))\n",
	  "ignored a 0 ;", "version 13" },
	{ 1, "rg: DEBUG|ignore::walk|w.rs:1: ignoring ./a: 123 bytes\n", "large a 0 ;", "version 15" },
	{ 1, "DEBUG|ignore::walk|w.rs:1: ignoring ./a: Ignore(IgnoreMatch(Types(Glob(Un))))\n", "",
	  "not wanted" },
	{ 1, "DEBUG|rg::subject|s.rs:1: ignoring ./a: failed to pass subject filter: file type: Some()\n",
	  "special a 0 ;", "a link, in version 13" },
	{ 1,
	  "rg: DEBUG|rg::haystack|h.rs:1: ignoring ./a: failed to pass haystack filter: file type: Some()\n",
	  "special a 0 ;", "and from 14 on" },
	{ 1, "DEBUG|ignore::walk|w.rs:1: ignoring ./a\nb: Ignore(IgnoreMatch(Gitignore(Glob {}))\n",
	  "ignored a 0 ;message  0 b: Ignore(IgnoreMatch(Gitignore(Glob {}));",
	  "a line feed cuts a name short" },
	{ 1, "rg: ./a: b: Permission denied (os error 13)\n", "unreadable a: b 0 ;", "a colon in a name" },
	{ 1, "./a: No such file or directory (os error 2)\n", "gone a 0 ;", "removed meanwhile" },
	{ 1, "./a: Input/output error (os error 5)\n", "failed a 0 ;", "the volume fails" },
	{ 1, "./a: PCRE2: error matching: match limit exceeded\n", "pattern a 0 ;", "too many steps" },
	{ 1, "rg: no\n", "message  0 no;", "about no path" },
};

START_TEST(reads_output)
{
	AUTO(buffer_clear) struct buffer items = { 0 };
	AUTO(free) char *bytes = strdup(outputs[_i].bytes);
	size_t size = strlen(bytes);

	for (size_t i = 0; i < size; i++)
		bytes[i] = (char)(bytes[i] == '@' ? 0 : bytes[i]);
	output_describe(outputs[_i].stream, bytes, size, 0, &items);
	ck_assert_msg(strcmp(buffer_front(&items), outputs[_i].items) == 0, "%s: got %s", outputs[_i].reason,
		      buffer_front(&items));
	for (size_t cut = 0; cut < size; cut++)
		ck_assert(output_is_same_when_cut(outputs[_i].stream, bytes, size, cut));
}
END_TEST

static const struct {
	const char *glob, *path;
	int result;
	const char *reason;
} globs[] = {
	{ "*.{ts,tsx}", "a/b.tsx", 1, "alternatives, at any depth" },
	{ "{a/b,c}", "x/a/b", 0, "one with a slash starts at the top" },
	{ "a{,{b,c}}", "a", 1, "an empty one, beside nested ones" },
	{ "\\{a,b}", "{a,b}", 1, "a quoted brace" },
	{ "[{]a", "{a", 1, "a brace in brackets" },
	{ "src/", "x/src/a/b", 1, "a folder stands for what it holds" },
	{ "!test", "test/a", 0, "and so it does when negated" },
	{ "{a", "", -EINVAL, "not closed" },
	{ "{,}{,}{,}{,}{,}{,}{,}", "", -EINVAL, "128 alternatives" },
};

START_TEST(matches_globs)
{
	AUTO(search_glob_clear) struct search_glob glob = { 0 };
	struct fault fault;
	int r = search_glob_parse(globs[_i].glob, false, &glob, &fault)
			?: search_glob_matches(&glob, globs[_i].path);

	ck_assert_msg(r == globs[_i].result, "%s: got %d", globs[_i].reason, r);
}
END_TEST

static void text_draw(uint64_t *seed, const char *alphabet, char *text, unsigned max_size)
{
	unsigned size = 1 + unit_random(seed, max_size);

	for (unsigned i = 0; i < size; i++)
		text[i] = alphabet[unit_random(seed, strlen(alphabet))];
	text[size] = 0;
}

START_TEST(outlines_lose_no_match)
{
	uint64_t seed = 1;

	for (int round = 0; round < 20000; round++) {
		char glob[8], name[8];

		text_draw(&seed, "aAb.**?{},[]\\!", glob, 6);
		text_draw(&seed, "aAb.{", name, 3);
		ck_assert_msg(outlines_cover(glob, round % 2, name), "%s and %s", glob, name);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, reads_output, 0, COUNT_OF(outputs));
	tcase_add_loop_test(tests, matches_globs, 0, COUNT_OF(globs));
	tcase_add_test(tests, outlines_lose_no_match);
}
