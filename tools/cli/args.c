#include "tools/cli/args.h"

#include <string.h>

#include "base/jsonx.h"

/* A command's name, its operands, and the first word too many. */
#define WORDS_MAX (2 + OPERANDS_MAX + 1)
#define REPEATS_MAX 256

struct repeat {
	int id;
	const char *text;
};

struct line {
	const char *words[WORDS_MAX + 1]; /* ends with NULL */
	size_t count;
	char *const *rest;                  /* what follows "--", or NULL */
	struct repeat repeats[REPEATS_MAX]; /* each use of a repeatable option */
	size_t repeat_count;
	const struct option_spec *awaits_value;
};

static void line_add(struct line *line, const char *word)
{
	if (line->count < WORDS_MAX)
		line->words[line->count++] = word;
}

static int option_find(const char *word, size_t size)
{
	if (strcmp(word, "-h") == 0)
		return OPTION_HELP;
	for (int id = 0; id < OPTION_COUNT; id++) {
		if (strncmp(option_specs[id].name, word, size) == 0 && !option_specs[id].name[size])
			return id;
	}
	return -1;
}

/* Reads the option at **next, and moves *next on to its value if that is a word of its own. */
static int option_scan(struct line *line, struct args *args, char *const **next, struct fault *fault)
{
	const char *word = **next;
	size_t size = word[1] == '-' ? strcspn(word, "=") : strlen(word);
	const char *value = word[size] ? word + size + 1 : NULL;
	int id = option_find(word, size);
	const struct option_spec *spec;

	if (id < 0)
		return fault_say(fault, -EINVAL, "unknown option \"%.100s\"", word);
	spec = &option_specs[id];
	if (!spec->value && value)
		return fault_say(fault, -EINVAL, "%s takes no value", spec->name);
	if (spec->value && !value) {
		if (!(*next)[1]) {
			line->awaits_value = spec;
			return fault_say(fault, -EINVAL, "%s needs %s", spec->name, spec->value);
		}
		value = *++*next;
	}
	if (value && !value[0] && id >= OPTION_VOLUME)
		return fault_say(fault, -EINVAL, "%s needs %s, and it is empty", spec->name, spec->value);
	if (option_repeats(id)) {
		if (line->repeat_count == REPEATS_MAX)
			return fault_say(fault, -EINVAL, "there are more than %d options", REPEATS_MAX);
		line->repeats[line->repeat_count++] = (struct repeat){ id, value };
	} else if (value && args->options[id] && id < OPTION_VOLUME) {
		/* A global option may be repeated, so that a caller can override an alias. */
		return fault_say(fault, -EINVAL, "%s is given twice", spec->name);
	}
	args->options[id] = value ? value : "";
	return 0;
}

/* Reads on after the first fault, because the command and --json decide how that is reported. */
static int line_scan(struct line *line, struct args *args, char *const *argv, struct fault *fault)
{
	struct fault later;
	int r = 0;

	for (; *argv && !line->rest; argv++) {
		const char *word = *argv;

		if (strcmp(word, "--") == 0)
			line->rest = argv + 1;
		else if (line->count == 0 && strcmp(word, "help") == 0)
			args->options[OPTION_HELP] = "";
		else if (word[0] != '-' || !word[1])
			line_add(line, word);
		else if (option_scan(line, args, &argv, r < 0 ? &later : fault) < 0)
			r = -EINVAL;
	}
	return r;
}

static void command_find(struct args *args, const struct command *commands, const struct line *line)
{
	for (const struct command *command = commands; line->count > 0 && command->name;
	     command = command_next(command)) {
		const char *name = line->words[command->group ? 1 : 0];

		if (command->group) {
			if (strcmp(command->group, line->words[0]) != 0)
				continue;
			args->group = command->group;
		}
		if (name && strcmp(command->name, name) == 0) {
			args->command = command;
			return;
		}
	}
}

static int command_missing(const struct args *args, const struct line *line, struct fault *fault)
{
	const char *word = line->words[args->group ? 1 : 0];

	if (word && args->group)
		return fault_say(fault, -EINVAL, "unknown command \"%s %.100s\"", args->group, word);
	if (word)
		return fault_say(fault, -EINVAL, "unknown command \"%.100s\"", word);
	if (args->options[OPTION_HELP] || args->options[OPTION_VERSION])
		return 0;
	if (args->group)
		return fault_say(fault, -EINVAL, "\"%s\" needs a command after it", args->group);
	return fault_say(fault, -EINVAL, "no command is given");
}

static int option_convert(struct args *args, int id, const char *text, struct fault *fault)
{
	const struct option_spec *spec = &option_specs[id];
	int r;

	if (!args->command->options[id])
		return fault_say(fault, -EINVAL, "this command has no option %s", spec->name);
	r = spec->convert ? spec->convert(args->params, spec->param, text) : 0;
	if (r == -EINVAL)
		return fault_say(fault, r, "%s needs %s, not \"%.100s\"", spec->name, spec->form, text);
	if (r == -EEXIST)
		return fault_say(fault, -EINVAL, "%s gives \"%.*s\" twice", spec->name,
				 (int)strcspn(text, "="), text);
	return r < 0 ? fault_set(fault, r, "read %s", spec->name) : 0;
}

static int options_convert(struct args *args, const struct line *line, struct fault *fault)
{
	for (int id = 0; id < OPTION_VOLUME; id++) {
		if (args->options[id] && !option_repeats(id) &&
		    option_convert(args, id, args->options[id], fault) < 0)
			return fault->code;
	}
	for (size_t i = 0; i < line->repeat_count; i++) {
		if (option_convert(args, line->repeats[i].id, line->repeats[i].text, fault) < 0)
			return fault->code;
	}
	return 0;
}

static int operands_convert(struct args *args, const char *const *words, struct fault *fault)
{
	const struct command *command = args->command;

	for (size_t i = 0; i < OPERANDS_MAX && command->operands[i].name; i++) {
		const char *word = *words ? *words++ : NULL;

		if (!word && args->options[OPTION_STATELESS])
			return 0;
		if (!word && command->operands[i].name[0] != '[')
			return fault_say(fault, -EINVAL, "%s is missing", command->operands[i].name);
		if (!word && command->omits_operand)
			return 0;
		if (json_object_set_new(args->params, command->operands[i].param,
					jsonx_bytes(word ? word : "")) < 0)
			return fault_set(fault, -ENOMEM, "read %s", command->operands[i].name);
	}
	if (*words)
		return fault_say(fault, -EINVAL, "unexpected argument \"%.100s\"%s", *words,
				 command->takes_program ? ": a script follows -c, and a program follows --"
							: "");
	return 0;
}

static int program_convert(struct args *args, char *const *program, struct fault *fault)
{
	json_t *list;

	if (args->options[OPTION_DETACH] && args->options[OPTION_STDIN])
		return fault_say(fault, -EINVAL, "--detach can't be used with --stdin");
	if (args->options[OPTION_BACKGROUND] && args->options[OPTION_STDIN])
		return fault_say(
			fault, -EINVAL,
			"--background can't be used with --stdin: send input with \"workfs job input\"");
	if (!program || !*program) {
		if (args->options[OPTION_SCRIPT])
			return 0;
		return fault_say(fault, -EINVAL, "nothing to run: give -c SCRIPT or -- PROGRAM");
	}
	if (args->options[OPTION_SCRIPT])
		return fault_say(fault, -EINVAL, "give -c SCRIPT or -- PROGRAM, not both");
	list = json_array();
	if (json_object_set_new(args->params, "argv", list) < 0)
		return fault_set(fault, -ENOMEM, "read the program's arguments");
	for (; *program; program++) {
		if (json_array_append_new(list, jsonx_bytes(*program)) < 0)
			return fault_set(fault, -ENOMEM, "read the program's arguments");
	}
	return 0;
}

static int line_convert(struct args *args, struct line *line, struct fault *fault)
{
	const struct command *command = args->command;

	args->params = json_object();
	if (!args->params)
		return fault_set(fault, -ENOMEM, "read the command line");
	for (char *const *word = line->rest; !command->takes_program && word && *word; word++)
		line_add(line, *word);
	if (options_convert(args, line, fault) < 0 ||
	    operands_convert(args, line->words + (command->group ? 2 : 1), fault) < 0)
		return fault->code;
	return command->takes_program ? program_convert(args, line->rest, fault) : 0;
}

int args_parse(struct args *args, const struct command *commands, char *const *argv, struct fault *fault)
{
	struct line line = { 0 };
	int r;

	*args = (struct args){ 0 };
	r = line_scan(&line, args, argv, fault);
	command_find(args, commands, &line);
	if (r == 0 && !args->command)
		r = command_missing(args, &line, fault);
	else if (r == 0 && !args->options[OPTION_HELP] && !args->options[OPTION_VERSION])
		r = line_convert(args, &line, fault);
	if (r == -EINVAL)
		fault_remedy(fault, "see: workfs %s%s%s%s--help", args->group ? args->group : "",
			     args->group ? " " : "", args->command ? args->command->name : "",
			     args->command ? " " : "");
	return r;
}

struct args_end args_parse_start(struct args *args, const struct command *commands, char *const *argv)
{
	struct line line = { 0 };
	struct fault ignored;

	*args = (struct args){ 0 };
	(void)line_scan(&line, args, argv, &ignored);
	command_find(args, commands, &line);
	return (struct args_end){ line.awaits_value, line.count, line.rest != NULL };
}

void args_clear(struct args *args)
{
	json_decref(TAKE(args->params));
}
