/* Finds the command that a wrapper such as env, xargs or find runs, and judges it. */
#include <stdio.h>

#include "sched/judge/judge-private.h"
#include "sched/policy/wrappers.h"

#define SHELLS "bash sh dash ash rbash ksh mksh zsh"
#define FIND_RUNNERS "-exec -execdir -ok -okdir"
#define FIND_TESTS                                                                                           \
	"-name -iname -path -ipath -wholename -iwholename -regex -iregex -lname -ilname -printf -fprint "    \
	"-fprint0 -fls -newer* -samefile -user -group -type -perm -size"

/* What a wrapper's options said. */
struct wrapping {
	const struct wrapper *wrapper;
	struct command inner;
	struct shell_word script, marker;
	bool is_query, is_direct;
};

/* Judges the command, taking each word that holds the marker as not known from there on. */
static void judge_with_marker(struct judge *judge, const struct command *cmd, const char *marker,
			      bool spreads)
{
	AUTO(free) struct shell_word *words = calloc(cmd->count + 1, sizeof(*words));
	struct command marked = *cmd;

	judge_check_memory(judge, words);
	for (size_t i = 0; words && i < cmd->count; i++) {
		const char *at = strstr(cmd->words[i].text, marker);

		words[i] = cmd->words[i];
		if (!at)
			continue;
		words[i].computed |= SHELL_PARAMETER;
		words[i].number = false;
		words[i].splits |= spreads;
		if (words[i].known > (size_t)(at - words[i].text))
			words[i].known = (size_t)(at - words[i].text);
	}
	marked.words = words;
	marked.has_marker = true;
	if (words)
		judge_command(judge, &marked);
}

/* Judges the command of the -exec at words[at], and returns where it ends. */
static size_t judge_find_runner(struct judge *judge, const struct command *cmd, size_t at)
{
	const struct shell_word *words = cmd->words;
	struct command inner = command_from(cmd, at + 1);
	size_t end = at + 1;

	while (end < cmd->count && !word_is(&words[end], ";") &&
	       !(word_is(&words[end], "+") && word_is(&words[end - 1], "{}")))
		end++;
	inner.count = end - at - 1;
	inner.has_more = false;
	if (strstr(words[at].text, "dir"))
		inner.folder = NULL;
	judge_with_marker(judge, &inner, "{}", end < cmd->count && word_is(&words[end], "+"));
	return end;
}

static void judge_find(struct judge *judge, const struct command *cmd)
{
	bool is_unsure = cmd->has_more, saw_computed = false;

	for (size_t i = 1; i < cmd->count; i++)
		is_unsure |= cmd->words[i].splits && !cmd->words[i].number;
	for (size_t i = 1; i < cmd->count; i++) {
		const struct shell_word *word = &cmd->words[i];

		if (word->computed)
			saw_computed = true;
		else if (name_is_in(word->text, FIND_RUNNERS))
			i = judge_find_runner(judge, cmd, i);
		else if (name_is_in(word->text, FIND_TESTS))
			i++;
		else if (name_is_in(word->text, "; +"))
			is_unsure |= saw_computed;
	}
	if (is_unsure)
		judge_ask(judge, cmd->part, "words that are not known before it runs could hold -exec");
}

static void judge_xargs(struct judge *judge, struct wrapping *wrapping)
{
	struct shell_word echo = word_literal("echo");
	struct command inner = wrapping->inner;

	if (inner.count == 0 && !inner.has_more) {
		inner.words = &echo;
		inner.count = 1;
	}
	inner.input = NULL;
	inner.feeder = NULL;
	inner.has_more |= !wrapping->marker.text;
	if (wrapping->marker.computed)
		judge_ask(judge, inner.part, "the text that xargs replaces is not known before it runs");
	if (wrapping->marker.text)
		judge_with_marker(judge, &inner, wrapping->marker.text, false);
	else
		judge_command(judge, &inner);
}

/* env -S puts the string's words in its own place. Without backslashes, it splits much as the shell does. */
static void judge_split_string(struct judge *judge, const struct command *rest,
			       const struct shell_word *string)
{
	AUTO(shell_script_free) struct shell_script *script = NULL;
	AUTO(free) struct shell_word *words = NULL;
	AUTO(free) char *source = NULL;
	const struct shell_command *command;
	struct command cmd = *rest;
	struct fault fault;
	int size = asprintf(&source, "env %s", string->text);

	if (size < 0)
		source = NULL;
	judge_check_memory(judge, source);
	if (!judge_spend(judge, rest, size > SHELL_SIZE_MAX ? SIZE_MAX : (size_t)size))
		return;
	judge_check_memory(judge, shell_parse(source, (size_t)size, &script, &fault) >= 0);
	if (!script || string->computed || strpbrk(string->text, "\\\n;&|<>(){`") || script->error.cause)
		judge_ask_unread(judge, rest->part, "it is not known how env splits that string");
	if (!script || script->command_count == 0)
		return;
	command = &script->commands[0];
	cmd.count += command->word_count;
	words = calloc(cmd.count + 1, sizeof(*words));
	judge_check_memory(judge, words);
	for (size_t i = 0; words && i < cmd.count; i++)
		words[i] = i < command->word_count ? command->words[i] : rest->words[i - command->word_count];
	cmd.words = words;
	if (words)
		judge_command(judge, &cmd);
}

/* Judges the command that follows any NAME=value. */
static void judge_assigning(struct judge *judge, struct command inner)
{
	AUTO(free) struct binding *bindings = calloc(inner.count + 1, sizeof(*bindings));
	size_t count = 0;

	judge_check_memory(judge, bindings);
	if (inner.count > 0 && word_is(&inner.words[0], "-"))
		inner = command_from(&inner, 1);
	for (; bindings && inner.count > 0 && count < JUDGE_ENV_MAX && !judge->failed;
	     inner = command_from(&inner, 1)) {
		const struct shell_word *word = &inner.words[0];
		size_t size = strcspn(word->text, "=");
		struct shell_word value;
		char name[256];

		if (size >= word->known)
			break;
		if (word->splits)
			judge_ask(judge, inner.part,
				  "a value without quotes may become several words, and so a command");
		snprintf(name, sizeof(name), "%.*s", (int)size, word->text);
		value = word_after(word, size + 1);
		judge_assignment(judge, inner.part, name, &value);
		bindings[count] = (struct binding){ binding_text(name, &value), inner.bindings };
		judge_check_memory(judge, bindings[count].text);
		inner.bindings = &bindings[count++];
	}
	judge_command(judge, &inner);
	while (count > 0)
		free((char *)bindings[--count].text);
}

static void wrapping_note(struct wrapping *wrapping, int letter, const struct shell_word *value)
{
	const struct wrapper *wrapper = wrapping->wrapper;
	bool is_env = !strcmp(wrapper->name, "env");

	wrapping->is_query |= strchr(wrapper->queries, letter) != NULL;
	wrapping->is_direct |= letter == 'x';
	if (is_env ? letter == 'S' : letter == 'c' && (wrapper->flags & (TAKES_SCRIPT | ONLY_SCRIPT)))
		wrapping->script = *value;
	if ((is_env && letter == 'C') || (wrapper->flags & MOVES))
		wrapping->inner.folder = NULL;
	if (!strcmp(wrapper->name, "xargs") && strchr("Ii", letter))
		wrapping->marker = value->text ? *value : word_literal("{}");
}

static void wrapping_read(struct judge *judge, const struct command *cmd, struct wrapping *wrapping)
{
	const struct wrapper *wrapper = wrapping->wrapper;
	struct options options = { judge, cmd, wrapper->shorts, wrapper->longs, .at = 1 };
	struct command *inner = &wrapping->inner;
	int letter;

	do {
		while (!wrapping->script.text && (letter = options_next(&options)))
			wrapping_note(wrapping, letter, &options.value);
	} while ((wrapper->flags & ONLY_SCRIPT) && !wrapping->script.text && ++options.at < cmd->count);
	*inner = command_from(inner, options.at);
	for (unsigned i = 0; i < wrapper->operands && inner->count > 0; i++) {
		if (word_spreads(&inner->words[0]))
			judge_ask(judge, cmd->part,
				  "a value without quotes may become several words, and so a command");
		*inner = command_from(inner, 1);
	}
	if ((wrapper->flags & TAKES_SCRIPT) && inner->count > 1 &&
	    name_is_in(inner->words[0].text, "-c --command"))
		wrapping->script = inner->words[1];
}

static bool judge_wrapped(struct judge *judge, const struct command *cmd, const struct wrapper *wrapper)
{
	struct wrapping wrapping = { .wrapper = wrapper, .inner = *cmd };
	const struct command *inner = &wrapping.inner;
	bool is_xargs = !strcmp(wrapper->name, "xargs");

	wrapping_read(judge, cmd, &wrapping);
	if (wrapping.is_query)
		return false;
	if (wrapper->flags & MOVES)
		wrapping.inner.folder = NULL;
	if (is_xargs)
		judge_xargs(judge, &wrapping);
	else if (wrapping.script.text && !strcmp(wrapper->name, "env"))
		judge_split_string(judge, inner, &wrapping.script);
	else if (wrapping.script.text)
		judge_words_as_script(judge, inner, &wrapping.script, 1);
	else if (wrapper->flags & ONLY_SCRIPT)
		judge_ask_unread(judge, cmd->part, WHY_UNKNOWN_SCRIPT);
	else if ((wrapper->flags & JOINS) && !wrapping.is_direct && !inner->has_more)
		judge_words_as_script(judge, inner, inner->words, inner->count);
	else if (wrapper->flags & ASSIGNS)
		judge_assigning(judge, *inner);
	else
		judge_command(judge, inner);
	return !(wrapper->flags & NEEDS_RULE) && command_is_standard(judge, cmd) &&
	       (is_xargs || wrapping.script.text || inner->count > 0);
}

bool judge_wrapper(struct judge *judge, const struct command *cmd)
{
	const char *name = basename(cmd->words[0].text);
	const struct wrapper *wrapper = wrapper_find(name);

	if (cmd->count == 2 && name_is_in(cmd->words[1].text, "--help --version"))
		return false;
	if (name_is_in(name, SHELLS))
		judge_shell(judge, cmd);
	if (!strcmp(name, "find"))
		judge_find(judge, cmd);
	return wrapper && judge_wrapped(judge, cmd, wrapper);
}
