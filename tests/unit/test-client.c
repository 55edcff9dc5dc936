#include <string.h>
#include <sys/stat.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "tests/unit/unit.h"
#include "tools/cli/commands.h"
#include "tools/client/print.h"
#include "tools/client/resolve.h"

static const struct {
	const char *reason;
	char *argv[12];
	const char *op, *params; /* with ' for " */
} good_lines[] = {
	{ "a script", { "exec", "a", "-c", "ls" }, "job.run", "{'context':'a','script':'ls'}" },
	{ "an empty script", { "exec", "a", "-c", "" }, "job.run", "{'context':'a','script':''}" },
	{ "a value may look like an option",
	  { "exec", "a", "-c", "--help" },
	  "job.run",
	  "{'context':'a','script':'--help'}" },
	{ "nothing after -- is ours",
	  { "exec", "a", "--", "ls", "--json", "--", "" },
	  "job.run",
	  "{'context':'a','argv':['ls','--json','--','']}" },
	{ "bytes that are not UTF-8",
	  { "exec", "a", "--", "\xff" },
	  "job.run",
	  "{'context':'a','argv':[{'hex':'ff'}]}" },
	{ "options in any place and form",
	  { "--volume=v", "--parallel", "exec", "--timeout=.5", "a", "--key=k=1", "-c", "x" },
	  "job.run",
	  "{'context':'a','script':'x','parallel':true,'timeout_seconds':0.5,'key':'k=1'}" },
	{ "stateless needs no id",
	  { "exec", "--stateless", "-c", "x" },
	  "job.run",
	  "{'stateless':true,'script':'x'}" },
	{ "stateless may have one",
	  { "exec", "--stateless", "a", "-c", "x" },
	  "job.run",
	  "{'context':'a','stateless':true,'script':'x'}" },
	{ "an id may be a command's name",
	  { "job", "show", "help", "list" },
	  "job.show",
	  "{'context':'help','job':'list'}" },
	{ "a leading zero is not octal",
	  { "context", "set", "a", "--ttl-days", "010" },
	  "context.set",
	  "{'context':'a','ttl_days':10}" },
	{ "an owner",
	  { "mount", "a", "d", "--owner", "0:7", "--read-only" },
	  "mount.add",
	  "{'context':'a','path':'d','uid':0,'gid':7,'read_only':true}" },
	{ "-- ends the options", { "unmount", "--", "-d" }, "mount.remove", "{'path':'-d'}" },
	{ "a global option may be repeated",
	  { "--volume", "a", "stop", "--volume", "b" },
	  "daemon.stop",
	  "{}" },
};

START_TEST(a_line_gives_parameters)
{
	AUTO(args_clear) struct args args = { 0 };
	AUTO(free) char *text = strdup(good_lines[_i].params);
	AUTO(json_decref) json_t *expected = NULL;
	struct fault fault;

	for (char *quote = text; (quote = strchr(quote, '\''));)
		*quote = '"';
	expected = json_loads(text, 0, NULL);
	ASSERT_OK(args_parse(&args, commands, good_lines[_i].argv, &fault), &fault);
	ck_assert_str_eq(args.command->op, good_lines[_i].op);
	ck_assert_msg(json_equal(args.params, expected), "%s", good_lines[_i].reason);
}
END_TEST

static const struct {
	const char *reason;
	char *argv[8];
	const char *message;
} bad_lines[] = {
	{ "nothing", { NULL }, "no command is given (see: workfs --help)" },
	{ "a wrong command", { "run" }, "unknown command \"run\"" },
	{ "half a command", { "job" }, "needs a command after it (see: workfs job --help)" },
	{ "a wrong second word", { "job", "kill" }, "unknown command \"job kill\"" },
	{ "no abbreviations", { "stop", "--js" }, "unknown option \"--js\"" },
	{ "the command is found after a fault", { "--x", "job", "list" }, "see: workfs job list --help" },
	{ "another command's option", { "stop", "--detach" }, "has no option --detach" },
	{ "a flag with a value", { "stop", "--json=no" }, "--json takes no value" },
	{ "a missing value", { "exec", "a", "-c" }, "-c needs SCRIPT" },
	{ "an unset variable must not mean the default", { "stop", "--volume", "" }, "it is empty" },
	{ "no script is dropped", { "exec", "a", "-c", "x", "-c", "y" }, "-c is given twice" },
	{ "no id", { "exec", "-c", "x" }, "ID is missing" },
	{ "no job", { "job", "show", "a" }, "JOB is missing" },
	{ "nothing to run", { "exec", "a", "--" }, "nothing to run" },
	{ "two things to run", { "exec", "a", "-c", "x", "--", "y" }, "not both" },
	{ "a program without --", { "exec", "a", "ls" }, "a program follows --" },
	{ "many words too many", { "job", "show", "a", "b", "c", "d", "e" }, "unexpected argument \"c\"" },
	{ "nobody would feed it", { "exec", "a", "--stdin", "--detach", "-c", "x" }, "can't be used with" },
	{ "a unit", { "exec", "a", "--timeout", "5m", "-c", "x" }, "a number of seconds" },
	{ "what strtod would take", { "exec", "a", "--timeout", "inf", "-c", "x" }, "a number of seconds" },
	{ "a point alone", { "exec", "a", "--timeout", ".", "-c", "x" }, "a number of seconds" },
	{ "a negative count", { "context", "set", "a", "--ttl-days", "-1" }, "a whole number" },
	{ "an overflow", { "context", "set", "a", "--ttl-days", "99999999999999999999" }, "a whole number" },
	{ "half an owner", { "mount", "a", "d", "--owner", "5:" }, "two numbers" },
	{ "an owner's name", { "mount", "a", "d", "--owner", "root:root" }, "two numbers" },
};

START_TEST(a_bad_line_names_its_cause)
{
	AUTO(args_clear) struct args args = { 0 };
	struct fault fault;

	ck_assert_int_eq(args_parse(&args, commands, bad_lines[_i].argv, &fault), -EINVAL);
	ck_assert_msg(strstr(FAULT_MESSAGE(&fault), bad_lines[_i].message), "%s: %s", bad_lines[_i].reason,
		      FAULT_MESSAGE(&fault));
}
END_TEST

START_TEST(any_line_is_complete_or_refused)
{
	static char *const words[] = {
		"exec", "job", "list", "show",      "mount",  "a",       "--", "-c",
		"-",    "",    "1:2",  "--timeout", "--json", "--owner", "1",  "--key="
	};
	uint64_t seed = 1;
	int accepted = 0;

	for (int round = 0; round < 20000; round++) {
		AUTO(args_clear) struct args args = { 0 };
		char *argv[7] = { 0 };
		struct fault fault;

		for (unsigned i = unit_random(&seed, COUNT_OF(argv)); i > 0; i--)
			argv[i - 1] = words[unit_random(&seed, COUNT_OF(words))];
		if (args_parse(&args, commands, argv, &fault) < 0) {
			ck_assert(fault.text[0] && fault.remedy[0]);
			continue;
		}
		accepted++;
		for (size_t i = 0; i < OPERANDS_MAX && args.command->operands[i].name; i++)
			ck_assert_ptr_nonnull(json_object_get(args.params, args.command->operands[i].param));
	}
	ck_assert_int_gt(accepted, 10);
}
END_TEST

static const struct {
	const char *reason, *text;
	size_t limit;
	const char *shown;
} texts[] = {
	{ "letters of any script stay", "é 日本 😀", TEXT_WHOLE, "é 日本 😀" },
	{ "an escape sequence", "\x1b[2J\r\x7f", TEXT_WHOLE, "\\x1b[2J\\x0d\\x7f" },
	{ "one line", "a\n\tb", TEXT_WHOLE, "a\\n\\tb" },
	{ "CSI as a character", "\xc2\x9b", TEXT_WHOLE, "\\xc2\\x9b" },
	{ "CSI as a byte", "\x9b", TEXT_WHOLE, "\\x9b" },
	{ "a right-to-left mark", "\xe2\x80\x8f", TEXT_WHOLE, "\\xe2\\x80\\x8f" },
	{ "half a character", "a\xe6\x97", TEXT_WHOLE, "a\\xe6\\x97" },
	{ "it just fits", "ééééé", 5, "ééééé" },
	{ "a cut between characters", "éééééé", 5, "éé..." },
	{ "a cut spares an escape", "a\x01zzzz", 6, "a..." },
};

START_TEST(text_is_escaped)
{
	AUTO(free) char *shown = text_escape(texts[_i].text, strlen(texts[_i].text), texts[_i].limit);

	ck_assert_msg(strcmp(shown, texts[_i].shown) == 0, "%s: %s", texts[_i].reason, shown);
}
END_TEST

START_TEST(any_text_is_safe_after_one_pass)
{
	uint64_t seed = 2;

	for (int round = 0; round < 5000; round++) {
		char data[24];
		size_t size = unit_random(&seed, sizeof(data)), limit = 3 + unit_random(&seed, 60);
		AUTO(free) char *once = NULL;
		AUTO(free) char *twice = NULL;

		for (size_t i = 0; i < size; i++)
			data[i] = (char)unit_random(&seed, 256);
		once = text_escape(data, size, limit);
		twice = text_escape(once, strlen(once), limit);
		ck_assert(jsonx_is_utf8(once, strlen(once)) && !strpbrk(once, "\x1b\n\r\a\b\x7f"));
		ck_assert_str_eq(once, twice);
	}
}
END_TEST

static void links_make(void)
{
	AUTO(free) char *absolute = path_join(unit_dir(), "a");

	ck_assert_int_eq(path_make_dirs("a/b", 0755), 0);
	ck_assert_int_eq(symlink("a/b", "deep") | symlink(absolute, "abs") | symlink("../..", "a/b/up") |
				 symlink("a/new", "dangling") | symlink("loop", "loop"),
			 0);
}

static const struct {
	const char *reason, *path;
	int result;
	const char *beneath;
} paths[] = {
	{ "slashes and dots", ".//a/./b/", 0, "a/b" },
	{ "dots are names too", ".../..a", 0, ".../..a" },
	{ ".. applies to a link's target", "deep/..", 0, "a" },
	{ "it need not exist", "abs/x/y", 0, "a/x/y" },
	{ "nor need a link's target", "dangling/", 0, "a/new" },
	{ "a loop", "loop/x", -ELOOP, NULL },
	{ "nothing", "", -ENOENT, NULL },
};

START_TEST(a_path_is_resolved)
{
	char resolved[PATH_MAX];

	links_make();
	ck_assert_msg(resolve_path(paths[_i].path, resolved) == paths[_i].result, "%s", paths[_i].reason);
	if (paths[_i].beneath)
		ck_assert_pstr_eq(path_beneath(resolved, unit_dir()), paths[_i].beneath);
}
END_TEST

START_TEST(a_path_has_ends)
{
	char resolved[PATH_MAX], path[PATH_MAX] = { 0 };

	ck_assert_int_eq(resolve_path("/../..", resolved), 0);
	ck_assert_str_eq(resolved, "/");
	memset(path, 'x', sizeof(path) - 1);
	ck_assert_int_eq(resolve_path(path, resolved), -ENAMETOOLONG);
}
END_TEST

START_TEST(any_existing_path_resolves_as_in_libc)
{
	static const char *const names[] = { "a", "b", "deep", "abs", "up", ".", "..", "" };
	uint64_t seed = 3;
	int compared = 0;

	links_make();
	for (int round = 0; round < 2000; round++) {
		char path[64] = ".", ours[PATH_MAX], theirs[PATH_MAX];
		int size = 1;

		for (unsigned i = unit_random(&seed, 6); i > 0; i--)
			size += sprintf(path + size, "/%s", names[unit_random(&seed, COUNT_OF(names))]);
		if (!realpath(path, theirs))
			continue;
		ck_assert_int_eq(resolve_path(path, ours), 0);
		ck_assert_str_eq(ours, theirs);
		compared++;
	}
	ck_assert_int_gt(compared, 500);
}
END_TEST

static const struct {
	const char *reason, *receipt;
	int status;
} receipts[] = {
	{ "the command's own", "{\"state\":\"completed\",\"exit_code\":7}", 7 },
	{ "a signal, as a shell gives it", "{\"state\":\"completed\",\"exit_code\":null,\"signal\":9}", 137 },
	{ "an unknown status is no success", "{\"state\":\"completed\",\"exit_code\":null}", 125 },
	{ "nor is one that would wrap", "{\"state\":\"completed\",\"exit_code\":256}", 125 },
	{ "the state comes before the code", "{\"state\":\"timed_out\",\"exit_code\":0}", 124 },
	{ "canceled", "{\"state\":\"canceled\"}", 130 },
	{ "rejected", "{\"state\":\"rejected\"}", 126 },
	{ "never started", "{\"state\":\"failed\"}", 125 },
	{ "uncertain", "{\"state\":\"uncertain\"}", 125 },
	{ "not final", "{\"state\":\"working\"}", 125 },
};

START_TEST(a_receipt_gives_a_status)
{
	AUTO(json_decref) json_t *receipt = json_loads(receipts[_i].receipt, 0, NULL);

	ck_assert_ptr_nonnull(receipt);
	ck_assert_msg(receipt_status(receipt) == receipts[_i].status, "%s", receipts[_i].reason);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, a_line_gives_parameters, 0, COUNT_OF(good_lines));
	tcase_add_loop_test(tests, a_bad_line_names_its_cause, 0, COUNT_OF(bad_lines));
	tcase_add_test(tests, any_line_is_complete_or_refused);
	tcase_add_loop_test(tests, text_is_escaped, 0, COUNT_OF(texts));
	tcase_add_test(tests, any_text_is_safe_after_one_pass);
	tcase_add_loop_test(tests, a_path_is_resolved, 0, COUNT_OF(paths));
	tcase_add_test(tests, a_path_has_ends);
	tcase_add_test(tests, any_existing_path_resolves_as_in_libc);
	tcase_add_loop_test(tests, a_receipt_gives_a_status, 0, COUNT_OF(receipts));
}
