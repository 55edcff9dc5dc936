/* Bash's builtins. Most run nothing and need no rule; these are the ways in which some do, or set variables.
 */
#include <stdio.h>

#include "sched/policy/judge.h"

/* Programs of these names do the same as the builtins. */
#define ALSO_PROGRAMS "echo printf pwd test [ true false"
#define INERT                                                                                                \
	"echo pwd true false : cd pushd popd dirs exit logout return break continue shift umask ulimit "     \
	"times type help caller kill disown fg bg unalias history suspend"
#define STEERING "enable fc bind compgen complete compopt"
#define VARIABLE_SIZE 256

/* Puts the variable that the word names into name, or asks and returns false. A subscript is evaluated. */
static bool read_name(struct judge *judge, const struct step *step, const struct shell_word *word,
		      char name[VARIABLE_SIZE])
{
	size_t size = strcspn(word->text, "[+=");

	if ((word->computed && size >= word->known) || strcspn(word->text, "*?") < size) {
		judge_ask(judge, step->part, "a variable's name is not known before it runs");
		return false;
	}
	snprintf(name, VARIABLE_SIZE, "%.*s", (int)size, word->text);
	if (word->text[size] == '[') {
		const char *start = word->text + size + 1, *end = strrchr(start, ']');
		AUTO(free) char *subscript = strndup(start, end ? (size_t)(end - start) : strlen(start));

		judge_check_memory(judge, subscript);
		if (subscript && !name_is_in(subscript, "@ *"))
			judge_arithmetic(judge, step, subscript);
	}
	return true;
}

/* The variable gets a value that is not known. */
static void judge_target(struct judge *judge, const struct step *step, const struct shell_word *word)
{
	char name[VARIABLE_SIZE];

	if (word->text && read_name(judge, step, word, name)) {
		judge_assignment(judge, step->part, name, NULL);
		judge_export(judge, step->part, name, NULL);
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

static void judge_declared(struct judge *judge, const struct step *step, const struct shell_word *word,
			   bool is_integer)
{
	static const struct shell_word empty = { .text = "" };
	const char *equals = strchr(word->text, '=');
	struct shell_word value;
	char name[VARIABLE_SIZE];

	if (!read_name(judge, step, word, name))
		return;
	if (is_integer)
		judge_evaluation(judge, step->part, name);
	if (!equals) {
		/* In a function, it hides the variable. */
		if (!name_is_in(step->words[0].text, "export readonly"))
			judge_assignment(judge, step->part, name, &empty);
		return;
	}
	value = word_after(word, (size_t)(equals + 1 - word->text));
	value.number = value_is_number(&value);
	judge_assignment(judge, step->part, name, &value);
	judge_export(judge, step->part, name, equals > word->text && equals[-1] == '+' ? NULL : &value);
	/* For an array, bash expands a quoted (...) once more. */
	if (value.text[0] == '(' && !(value.computed & SHELL_ARRAY) &&
	    value.text[strlen(value.text) - 1] == ')')
		judge_words_as_script(judge, step, word, 1);
}

static void builtin_declare(struct judge *judge, const struct step *step)
{
	bool is_integer = false, is_query = false;

	for (size_t i = 1; i < step->count; i++) {
		const struct shell_word *word = &step->words[i];

		if (word->computed || (word->text[0] != '-' && word->text[0] != '+')) {
			if (!is_query || strchr(word->text, '='))
				judge_declared(judge, step, word, is_integer);
			continue;
		}
		is_integer |= strchr(word->text, 'i') != NULL;
		is_query |= strpbrk(word->text, "pfF") != NULL;
		if (strchr(word->text, 'n') && !word_is(&step->words[0], "export"))
			judge_ask(judge, step->part, "a name reference can set any variable");
	}
}

static void builtin_unset(struct judge *judge, const struct step *step)
{
	struct options options = { judge, step, "fnv", "", .at = 1 };
	char name[VARIABLE_SIZE];

	while (options_next(&options))
		;
	for (size_t i = options.at; i < step->count; i++) {
		if (!read_name(judge, step, &step->words[i], name))
			continue;
		/* Without PATH, bash looks in the current folder. */
		if (!strcmp(name, "PATH"))
			judge_assignment(judge, step->part, name, NULL);
		for (const struct scope *scope = step->scope; scope; scope = scope->parent) {
			if (json_object_get(scope->functions, name))
				judge_ask(judge, step->part,
					  "removing a function changes what its name runs");
		}
	}
}

static void builtin_read(struct judge *judge, const struct step *step)
{
	struct options options = { judge, step, "ersa:d:i:n:N:p:t:u:", "", .at = 1 };
	int letter;

	while ((letter = options_next(&options))) {
		if (letter == 'a')
			judge_target(judge, step, &options.value);
	}
	for (size_t i = options.at; i < step->count; i++)
		judge_target(judge, step, &step->words[i]);
}

static void builtin_mapfile(struct judge *judge, const struct step *step)
{
	struct options options = { judge, step, "td:n:O:s:u:C:c:", "", .at = 1 };
	int letter;

	while ((letter = options_next(&options))) {
		if (letter == 'C' && options.value.text) {
			judge_ask(judge, step->part,
				  "its callback gets words that are not known before it runs");
			judge_words_as_script(judge, step, &options.value, 1);
		}
	}
	if (options.at < step->count)
		judge_target(judge, step, &step->words[options.at]);
}

static void builtin_printf(struct judge *judge, const struct step *step)
{
	struct options options = { judge, step, "v:", "", .at = 1 };

	while (options.at < step->count && !strncmp(step->words[options.at].text, "-v", 2) &&
	       options_next(&options))
		judge_target(judge, step, &options.value);
}

static void builtin_wait(struct judge *judge, const struct step *step)
{
	struct options options = { judge, step, "fnp:", "", .at = 1 };

	while (options_next(&options))
		judge_target(judge, step, &options.value);
}

static void builtin_getopts(struct judge *judge, const struct step *step)
{
	if (step->count > 2)
		judge_target(judge, step, &step->words[2]);
}

static void builtin_test(struct judge *judge, const struct step *step)
{
	char name[VARIABLE_SIZE];

	for (size_t i = 1; i + 1 < step->count; i++) {
		if (word_is(&step->words[i], "-v") && !name_is_in(step->words[i + 1].text, "] = == != -o -a"))
			read_name(judge, step, &step->words[i + 1], name);
	}
}

static void builtin_let(struct judge *judge, const struct step *step)
{
	for (size_t i = 1; i < step->count; i++)
		judge_arithmetic(judge, step, step->words[i].text);
}

static void builtin_set(struct judge *judge, const struct step *step)
{
	for (size_t i = 1; i < step->count && !name_is_in(step->words[i].text, "-- -"); i++) {
		const struct shell_word *word = &step->words[i];
		bool is_option = word->text[0] == '-' || word->text[0] == '+';

		if (word->computed && (is_option || word->known == 0))
			judge_ask(judge, step->part, "an option that is not known may change what runs");
		if (!is_option)
			return;
		judge_shell_option(judge, step, word->text, NULL);
		for (const char *letter = word->text;
		     (letter = strchr(letter + 1, 'o')) && i + 1 < step->count;)
			judge_shell_option(judge, step, word->text, &step->words[++i]);
	}
}

static void builtin_shopt(struct judge *judge, const struct step *step)
{
	for (size_t i = 1; i < step->count; i++)
		judge_shell_option(judge, step, "-o", &step->words[i]);
}

static void builtin_hash(struct judge *judge, const struct step *step)
{
	for (size_t i = 1; i < step->count; i++) {
		if (step->words[i].computed ||
		    (step->words[i].text[0] == '-' && strchr(step->words[i].text, 'p')))
			judge_ask(judge, step->part, "hash -p changes what a name runs");
	}
}

static void builtin_alias(struct judge *judge, const struct step *step)
{
	for (size_t i = 1; i < step->count; i++) {
		const char *equals = strchr(step->words[i].text, '=');

		if (equals || step->words[i].computed)
			judge_ask(judge, step->part, "an alias changes what a name runs");
		if (equals)
			judge_script(judge, step, equals + 1, strlen(equals + 1));
	}
}

/* The index of the first operand, for a builtin that has no options. */
static size_t first_operand(const struct step *step)
{
	return step->count > 1 && word_is(&step->words[1], "--") ? 2 : 1;
}

static void builtin_eval(struct judge *judge, const struct step *step)
{
	size_t at = first_operand(step);

	judge_words_as_script(judge, step, step->words + at, step->count - at);
}

static void builtin_trap(struct judge *judge, const struct step *step)
{
	size_t at = first_operand(step);
	struct step later = *step;

	later.folder = NULL;
	if (at == step->count || name_is_in(step->words[at].text, "- -l -p -lp"))
		return;
	if (at + 1 < step->count || word_spreads(&step->words[at]))
		judge_words_as_script(judge, &later, &step->words[at], 1);
}

/* command, builtin, exec and jobs -x */
static void builtin_prefix(struct judge *judge, const struct step *step)
{
	const char *name = step->words[0].text;
	bool is_exec = !strcmp(name, "exec"), is_jobs = !strcmp(name, "jobs"), runs = !is_jobs;
	struct options options = { judge, step, is_exec ? "cla:" : is_jobs ? "lnprsx" : "pvV", "", .at = 1 };
	struct step inner;
	int letter;

	while ((letter = options_next(&options))) {
		if (strchr("vV", letter))
			return;
		runs |= letter == 'x';
	}
	inner = step_from(step, options.at);
	inner.scope = is_exec ? NULL : step->scope;
	inner.skips_functions = true;
	if (runs || (inner.count > 0 && inner.words[0].computed))
		judge_step(judge, &inner);
}

static const struct {
	const char *names;
	void (*judge)(struct judge *judge, const struct step *step);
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

bool judge_builtin(struct judge *judge, const struct step *step)
{
	const char *name = step->words[0].text;

	if (!step->scope || strchr(name, '/'))
		return name_is_in(basename(name), ALSO_PROGRAMS) && step_is_standard(judge, step);
	for (size_t i = 0; i < COUNT_OF(builtins); i++) {
		if (name_is_in(name, builtins[i].names)) {
			builtins[i].judge(judge, step);
			return true;
		}
	}
	if (name_is_in(name, "source .") && first_operand(step) < step->count)
		judge_sourced_file(judge, step, &step->words[first_operand(step)]);
	if (name_is_in(name, STEERING))
		judge_ask(judge, step->part, "this builtin changes what runs");
	return name_is_in(name, INERT);
}
