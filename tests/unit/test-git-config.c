#include <string.h>

#include "base/cleanup.h"
#include "fs/view/gate/git-config.h"
#include "tests/unit/unit.h"

#define FIXED "[core]\n\tcheckStat = minimal\n"
#define BARE "[core]\n\tbare = \"true\"\n"

static const struct {
	const char *reason, *given, *expected;
} rows[] = {
	{ "empty", "", "" },
	{ "as git writes it", "[core]\n\tbare = true\n", BARE },
	{ "a BOM, CRLF and capitals", "\xef\xbb\xbf[Core]\r\nBare=true\r\n", BARE },
	{ "one line, and no value", "[core] bare", BARE },
	{ "comments", "# a\n[core] ; b\nbare = true # c\n", BARE },
	{ "a continued line", "[core]\nbare = tr\\\nue\n", BARE },
	{ "programs", "[core]\nfsmonitor = a\npager = a\nhooksPath = a\nbare\nsshCommand = a\n", BARE },
	{ "other files", "[include]\npath = a\n[core]\nworktree = /\n[extensions]\nworktreeConfig\n", "" },
	{ "a lazy fetch", "[extensions]\npartialClone = a\n[remote \"a\"]\npromisor\nuploadpack = a\n", "" },
	{ "a fixed setting", "[core]\ncheckStat = default\n", "" },
	{ "a part of a key", "[core]\nbar = 1\nbarest = 1\n", "" },
	{ "a subsection where none belongs", "[core \"a\"]\nbare\n[remote]\nurl = a\n", "" },
	{ "a broken section", "[core]\n[core\nbare\n", "" },
	{ "a newline in a value", "[user]\nname = a\\n[core]\\npager=a\n", "" },
	{ "an open quote", "[user]\nname = \"a\n", "" },
	{ "quotes stay text", "[user]\nname = \" a\\\"#\\\\\"  \n", "[user]\n\tname = \" a\\\"#\\\\\"\n" },
	{ "quotes in a subsection", "[branch \"A\\\"]\"]\nmerge = b\n",
	  "[branch \"A\\\"]\"]\n\tmerge = \"b\"\n" },
	{ "the old form", "[remote.A]\nurl = h:a\n", "[remote \"a\"]\n\turl = \"h:a\"\n" },
	{ "IPv6", "[remote \"a\"]\nurl = ssh://[::1]/a\n", "[remote \"a\"]\n\turl = \"ssh://[::1]/a\"\n" },
	{ "remote helpers", "[remote \"a\"]\nurl = ext::a\nurl = a://b\npushurl = ::a\nvcs = a\n", "" },
	{ "a helper for a branch", "[branch \"a\"]\nremote = ext::a\n", "" },
	{ "an option, or a command", "[submodule \"a\"]\nurl = -a\nupdate = !a\n", "" },
};

/* Returns what follows the first line and the fixed settings. */
static const char *filter(const char *text, size_t size, struct buffer *out)
{
	const char *body;

	ck_assert_int_eq(git_config_filter(text, size, out), 0);
	ck_assert(git_config_is_generated(buffer_front(out), buffer_size(out)));
	ck_assert_uint_le(buffer_size(out), GIT_CONFIG_MAX);
	ck_assert_int_eq(buffer_append(out, "", 1), 0);
	body = strchr(buffer_front(out), '\n') + 1;
	ck_assert_int_eq(strncmp(body, FIXED, strlen(FIXED)), 0);
	return body + strlen(FIXED);
}

START_TEST(keeps_what_is_harmless)
{
	AUTO(buffer_clear) struct buffer out = { 0 };
	const char *got = filter(rows[_i].given, strlen(rows[_i].given), &out);

	ck_assert_msg(strcmp(got, rows[_i].expected) == 0, "%s: %s", rows[_i].reason, got);
	ck_assert(!git_config_is_generated(buffer_front(&out), buffer_size(&out)));
	ck_assert(!git_config_is_generated(rows[_i].given, strlen(rows[_i].given)));
}
END_TEST

START_TEST(has_limits)
{
	AUTO(buffer_clear) struct buffer text = { 0 };
	AUTO(buffer_clear) struct buffer out = { 0 };

	ck_assert_int_eq(buffer_append(&text, "[core]eol=", 10), 0);
	for (int i = 0; i <= GIT_CONFIG_TEXT_MAX; i++)
		buffer_append(&text, "a", 1);
	while (buffer_size(&text) < GIT_CONFIG_MAX)
		ck_assert(buffer_append(&text, "\nbare\nbare\nbare\nbare\nbare\nbare\nbare\nbare", 40) == 0);
	ck_assert_int_eq(strncmp(filter(buffer_front(&text), buffer_size(&text), &out), BARE, strlen(BARE)),
			 0);
}
END_TEST

START_TEST(random_text_gives_only_harmless_lines)
{
	static const char *const parts[] = {
		"\n[core]", "\n[user]", "\n[remote \"", "\"]", "\nname=", "\nurl=", "\npager=", "\nbare",
		"\\",       "\"",       "\n",           "\r",  "n",       "#",      " ",        "a"
	};
	uint64_t seed = 1;

	for (int round = 0; round < 3000; round++) {
		AUTO(buffer_clear) struct buffer text = { 0 };
		AUTO(buffer_clear) struct buffer once = { 0 };
		AUTO(buffer_clear) struct buffer twice = { 0 };
		const char *got;

		for (int i = 0; i < 24; i++) {
			const char *part = parts[unit_random(&seed, COUNT_OF(parts))];

			buffer_append(&text, part, strlen(part));
		}
		got = filter(buffer_front(&text), buffer_size(&text), &once);
		ck_assert_str_eq(filter(got, strlen(got), &twice), got);
		ck_assert(!strstr(got, "\n\tpager") && !strstr(got, "\npager") && !strstr(got, "\\\n"));
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, keeps_what_is_harmless, 0, COUNT_OF(rows));
	tcase_add_test(tests, has_limits);
	tcase_add_test(tests, random_text_gives_only_harmless_lines);
}
