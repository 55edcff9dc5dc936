/* Bash's builtins. Most run nothing and need no rule; these are the ways in which some do, or set variables.
 */
#include <stdio.h>

#include "sched/judge/judge-private.h"

/* Programs of these names do the same as the builtins. */
#define ALSO_PROGRAMS "echo printf pwd test [ true false"
#define INERT                                                                                                \
	"echo pwd true false : cd pushd popd dirs exit logout return break continue shift umask ulimit "     \
	"times type help caller kill disown fg bg unalias history suspend"
#define STEERING "enable fc bind compgen complete compopt"
#define VARIABLE_SIZE 256

/* Puts the variable that the word names into name, or asks and returns false. A subscript is evaluated. */
static bool read_name(struct judge *judge, const struct command *cmd, const struct shell_word *word,
		      char name[VARIABLE_SIZE])
{
	size_t size = strcspn(word->text, "[+=");

	if ((word->computed && size >= word->known) || strcspn(word->text, "*?") < size) {
		judge_ask(judge, cmd->part, "a variable's name is not known before it runs");
		return false;
	}
	snprintf(name, VARIABLE_SIZE, "%.*s", (int)size, word->text);
	if (word->text[size] == '[') {
		const char *start = word->text + size + 1, *end = strrchr(start, ']');
		AUTO(free) char *subscript = strndup(start, end ? (size_t)(end - start) : strlen(start));

		judge_check_memory(judge, subscript);
		if (subscript && !name_is_in(subscript, "@ *"))
			judge_arithmetic(judge, cmd, subscript);
	}
	return true;
}

/* The variable gets a value that is not known. */
static void judge_target(struct judge *judge, const struct command *cmd, const struct shell_word *word)
{
	char name[VARIABLE_SIZE];

	if (word->text && read_name(judge, cmd, word, name)) {
		judge_assignment(judge, cmd->part, name, NULL);
		judge_export(judge, cmd->part, name, NULL);
	}
}

/* The parser marks only whole words as numbers. */
static bool value_is_number(const struct shell_word *value)
{
	const char *end = strstr(value->text, "))");

	if (value->computed == SHELL_ARITHMETIC && value->known == 0)
		return end && !end[strspn(end, ")")];
	return value->computed && name_is_in(value->text, "$? $# $$ $!");
}

static void judge_declared(struct judge *judge, const struct command *cmd, const struct shell_word *word,
			   bool is_integer)
{
	static const struct shell_word empty = { .text = "" };
	const char *equals = strchr(word->text, '=');
	struct shell_word value;
	char name[VARIABLE_SIZE];

	if (!read_name(judge, cmd, word, name))
		return;
	if (is_integer)
		judge_evaluation(judge, cmd->part, name);
	if (!equals) {
		/* In a function, it hides the variable. */
		if (!name_is_in(cmd->words[0].text, "export readonly"))
			judge_assignment(judge, cmd->part, name, &empty);
		return;
	}
	value = word_after(word, (size_t)(equals + 1 - word->text));
	value.number = value_is_number(&value);
	judge_assignment(judge, cmd->part, name, &value);
	judge_export(judge, cmd->part, name, equals > word->text && equals[-1] == '+' ? NULL : &value);
	/* For an array, bash expands a quoted (...) once more. */
	if (value.text[0] == '(' && !(value.computed & SHELL_ARRAY) &&
	    value.text[strlen(value.text) - 1] == ')')
		judge_words_as_script(judge, cmd, word, 1);
}

static void builtin_declare(struct judge *judge, const struct command *cmd)
{
	bool is_integer = false, is_query = false;

	for (size_t i = 1; i < cmd->count; i++) {
		const struct shell_word *word = &cmd->words[i];

		if (word->computed || (word->text[0] != '-' && word->text[0] != '+')) {
			if (!is_query || strchr(word->text, '='))
				judge_declared(judge, cmd, word, is_integer);
			continue;
		}
		is_integer |= strchr(word->text, 'i') != NULL;
		is_query |= strpbrk(word->text, "pfF") != NULL;
		if (strchr(word->text, 'n') && !word_is(&cmd->words[0], "export"))
			judge_ask(judge, cmd->part, "a name reference can set any variable");
	}
}

static void builtin_unset(struct judge *judge, const struct command *cmd)
{
	struct options options = { judge, cmd, "fnv", "", .at = 1 };
	char name[VARIABLE_SIZE];

	while (options_next(&options))
		;
	for (size_t i = options.at; i < cmd->count; i++) {
		if (!read_name(judge, cmd, &cmd->words[i], name))
			continue;
		/* Without PATH, bash looks in the current folder. For the others, see shell-session.h. */
		if (name_is_in(name, "PATH _workfs_*"))
			judge_assignment(judge, cmd->part, name, NULL);
		for (const struct scope *scope = cmd->scope; scope; scope = scope->parent) {
			if (json_object_get(scope->functions, name) && !judge_allows_any(judge))
				judge_ask(judge, cmd->part, "removing a function changes what its name runs");
		}
	}
}

static void builtin_read(struct judge *judge, const struct command *cmd)
{
	struct options options = { judge, cmd, "ersa:d:i:n:N:p:t:u:", "", .at = 1 };
	int letter;

	while ((letter = options_next(&options))) {
		if (letter == 'a')
			judge_target(judge, cmd, &options.value);
	}
	for (size_t i = options.at; i < cmd->count; i++)
		judge_target(judge, cmd, &cmd->words[i]);
}

static void builtin_mapfile(struct judge *judge, const struct command *cmd)
{
	struct options options = { judge, cmd, "td:n:O:s:u:C:c:", "", .at = 1 };
	int letter;

	while ((letter = options_next(&options))) {
		if (letter == 'C' && options.value.text) {
			judge_ask(judge, cmd->part,
				  "its callback gets words that are not known before it runs");
			judge_words_as_script(judge, cmd, &options.value, 1);
		}
	}
	if (options.at < cmd->count)
		judge_target(judge, cmd, &cmd->words[options.at]);
}

static void builtin_printf(struct judge *judge, const struct command *cmd)
{
	struct options options = { judge, cmd, "v:", "", .at = 1 };

	while (options.at < cmd->count && !strncmp(cmd->words[options.at].text, "-v", 2) &&
	       options_next(&options))
		judge_target(judge, cmd, &options.value);
}

static void builtin_wait(struct judge *judge, const struct command *cmd)
{
	struct options options = { judge, cmd, "fnp:", "", .at = 1 };

	while (options_next(&options))
		judge_target(judge, cmd, &options.value);
}

static void builtin_getopts(struct judge *judge, const struct command *cmd)
{
	if (cmd->count > 2)
		judge_target(judge, cmd, &cmd->words[2]);
}

static void builtin_test(struct judge *judge, const struct command *cmd)
{
	char name[VARIABLE_SIZE];

	for (size_t i = 1; i + 1 < cmd->count; i++) {
		if (word_is(&cmd->words[i], "-v") && !name_is_in(cmd->words[i + 1].text, "] = == != -o -a"))
			read_name(judge, cmd, &cmd->words[i + 1], name);
	}
}

static void builtin_let(struct judge *judge, const struct command *cmd)
{
	for (size_t i = 1; i < cmd->count; i++)
		judge_arithmetic(judge, cmd, cmd->words[i].text);
}

static void builtin_set(struct judge *judge, const struct command *cmd)
{
	for (size_t i = 1; i < cmd->count && !name_is_in(cmd->words[i].text, "-- -"); i++) {
		const struct shell_word *word = &cmd->words[i];
		bool is_option = word->text[0] == '-' || word->text[0] == '+';

		if (word->computed && (is_option || word->known == 0))
			judge_ask(judge, cmd->part, "an option that is not known may change what runs");
		if (!is_option)
			return;
		judge_shell_option(judge, cmd, word->text, NULL);
		for (const char *letter = word->text;
		     (letter = strchr(letter + 1, 'o')) && i + 1 < cmd->count;)
			judge_shell_option(judge, cmd, word->text, &cmd->words[++i]);
	}
}

static void builtin_shopt(struct judge *judge, const struct command *cmd)
{
	for (size_t i = 1; i < cmd->count; i++)
		judge_shell_option(judge, cmd, "-o", &cmd->words[i]);
}

static void builtin_hash(struct judge *judge, const struct command *cmd)
{
	for (size_t i = 1; i < cmd->count; i++) {
		if (cmd->words[i].computed ||
		    (cmd->words[i].text[0] == '-' && strchr(cmd->words[i].text, 'p')))
			judge_ask(judge, cmd->part, "hash -p changes what a name runs");
	}
}

static void builtin_alias(struct judge *judge, const struct command *cmd)
{
	for (size_t i = 1; i < cmd->count; i++) {
		const char *equals = strchr(cmd->words[i].text, '=');

		if (equals || cmd->words[i].computed)
			judge_ask(judge, cmd->part, "an alias changes what a name runs");
		if (equals)
			judge_script(judge, cmd, equals + 1, strlen(equals + 1));
	}
}

/* The index of the first operand, for a builtin that has no options. */
static size_t first_operand(const struct command *cmd)
{
	return cmd->count > 1 && word_is(&cmd->words[1], "--") ? 2 : 1;
}

static void builtin_eval(struct judge *judge, const struct command *cmd)
{
	size_t at = first_operand(cmd);

	judge_words_as_script(judge, cmd, cmd->words + at, cmd->count - at);
}

static void builtin_trap(struct judge *judge, const struct command *cmd)
{
	size_t at = first_operand(cmd);
	struct command later = *cmd;

	later.folder = NULL;
	if (at == cmd->count || name_is_in(cmd->words[at].text, "- -l -p -lp"))
		return;
	if (at + 1 < cmd->count || word_spreads(&cmd->words[at]))
		judge_words_as_script(judge, &later, &cmd->words[at], 1);
}

/* command, builtin, exec and jobs -x */
static void builtin_prefix(struct judge *judge, const struct command *cmd)
{
	const char *name = cmd->words[0].text;
	bool is_exec = !strcmp(name, "exec"), is_jobs = !strcmp(name, "jobs"), runs = !is_jobs;
	struct options options = { judge, cmd, is_exec ? "cla:" : is_jobs ? "lnprsx" : "pvV", "", .at = 1 };
	struct command inner;
	int letter;

	while ((letter = options_next(&options))) {
		if (strchr("vV", letter))
			return;
		runs |= letter == 'x';
	}
	inner = command_from(cmd, options.at);
	inner.scope = is_exec ? NULL : cmd->scope;
	inner.skips_functions = true;
	if (runs || (inner.count > 0 && inner.words[0].computed))
		judge_command(judge, &inner);
}

static const struct {
	const char *names;
	void (*judge)(struct judge *judge, const struct command *cmd);
} builtins[] = {
	{ "alias", builtin_alias },
	{ "command builtin exec jobs", builtin_prefix },
	{ "declare typeset local export readonly", builtin_declare },
	{ "eval", builtin_eval },
	{ "getopts", builtin_getopts },
	{ "hash", builtin_hash },
	{ "let", builtin_let },
	{ "mapfile readarray", builtin_mapfile },
	{ "printf", builtin_printf },
	{ "read", builtin_read },
	{ "set", builtin_set },
	{ "shopt", builtin_shopt },
	{ "test [", builtin_test },
	{ "trap", builtin_trap },
	{ "unset", builtin_unset },
	{ "wait", builtin_wait },
};

bool judge_builtin(struct judge *judge, const struct command *cmd)
{
	const char *name = cmd->words[0].text;

	if (!cmd->scope || strchr(name, '/'))
		return name_is_in(basename(name), ALSO_PROGRAMS) && command_is_standard(judge, cmd);
	for (size_t i = 0; i < COUNT_OF(builtins); i++) {
		if (name_is_in(name, builtins[i].names)) {
			builtins[i].judge(judge, cmd);
			return true;
		}
	}
	if (name_is_in(name, "source .") && first_operand(cmd) < cmd->count)
		judge_sourced_file(judge, cmd, &cmd->words[first_operand(cmd)]);
	if (name_is_in(name, STEERING))
		judge_ask(judge, cmd->part, "this builtin changes what runs");
	return name_is_in(name, INERT);
}
