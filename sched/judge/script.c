/* Walks one parsed script, and follows its functions and its current folder. */
#include <limits.h>
#include <stdio.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/context/context.h"
#include "sched/judge/judge-private.h"

#define FUNCTIONS_MAX 1024
#define ASSIGNMENTS_MAX 256
#define FEEDER_DISTANCE_MAX 16
#define FOLDER_CHANGERS "cd pushd popd eval source . builtin"

#define PART(scope, span) span_text(scope, span, (char[JUDGE_PART_SIZE]){ 0 })

/* "" stands for a folder that is not known. */
struct folders {
	char settled[PATH_MAX]; /* whatever has run so far */
	char chained[PATH_MAX]; /* if the last command ran, and succeeded */
	bool changes;           /* somewhere in the script */
};

static const char *span_text(const struct scope *scope, struct shell_span span, char text[JUDGE_PART_SIZE])
{
	size_t size = span.end - span.start;

	return memcpy(text, scope->source + span.start, size < JUDGE_PART_SIZE ? size : JUDGE_PART_SIZE - 1);
}

bool scope_has_function(const struct scope *scope, const char *name)
{
	for (; scope; scope = scope->parent) {
		const json_t *end = json_object_get(scope->functions, name);

		if (end && (size_t)json_integer_value(end) <= scope->reached)
			return true;
	}
	return false;
}

static bool is_in_function(const struct shell_script *script, size_t offset)
{
	for (size_t i = 0; i < script->function_count; i++) {
		if (script->functions[i].span.start <= offset && offset < script->functions[i].span.end)
			return true;
	}
	return false;
}

/* No function runs before the first command that can call one, so each may use all those defined by then. */
static void scope_find_functions(struct judge *judge, struct scope *scope)
{
	const struct shell_script *script = scope->script;

	for (size_t i = 0; i < script->function_count; i++) {
		const struct shell_function *function = &script->functions[i];

		if (function->certain && !json_object_get(scope->functions, function->name))
			judge_check_memory(judge, json_object_set_new_nocheck(
							  scope->functions, function->name,
							  json_integer((json_int_t)function->span.end)) == 0);
	}
	for (size_t i = 0; i < script->function_count && script->function_count <= FUNCTIONS_MAX; i++) {
		if (!script->functions[i].certain ||
		    !strcmp(script->functions[i].name, "command_not_found_handle"))
			return;
	}
	for (size_t i = 0; i < script->command_count && script->function_count <= FUNCTIONS_MAX; i++) {
		const struct shell_command *command = &script->commands[i];
		const char *name = command->word_count > 0 ? command->words[0].text : "";

		scope->reached = command->span.start;
		if ((json_object_get(scope->functions, name) ||
		     name_is_in(name, "eval trap source . builtin command")) &&
		    !is_in_function(script, command->span.start))
			return;
	}
}

static bool changes_folder(const struct shell_command *command)
{
	size_t at = command->word_count > 1 && word_is(&command->words[0], "command");

	return command->word_count > 0 && name_is_in(command->words[at].text, FOLDER_CHANGERS);
}

static void folder_enter(char folder[PATH_MAX], const char *path)
{
	size_t size = path[0] == '/' ? 0 : strlen(folder);

	if (path[0] != '/' && size == 0)
		return;
	size -= size == 1;
	while (*(path += strspn(path, "/"))) {
		size_t length = strcspn(path, "/");

		if (size + length + 2 > PATH_MAX) {
			folder[0] = 0;
			return;
		}
		if (length == 2 && !strncmp(path, "..", 2)) {
			while (size > 0 && folder[--size] != '/')
				;
		} else if (length != 1 || path[0] != '.') {
			folder[size++] = '/';
			memcpy(folder + size, path, length);
			size += length;
		}
		path += length;
	}
	folder[size + (size == 0)] = 0;
	folder[0] = '/';
}

/* The folder that a cd or pushd names, or NULL. Even after "--", "-" is the folder before. */
static const char *folder_named(const struct shell_command *command)
{
	const struct shell_word *words = command->words;
	size_t at = command->word_count > 2 && word_is(&words[1], "--") ? 2 : 1;

	if (command->word_count != at + 1 || !name_is_in(words[0].text, "cd pushd") ||
	    !word_is_known(&words[at]) || words[at].tilde || !words[at].text[0])
		return NULL;
	if (at == 2 && word_is(&words[0], "cd"))
		return word_is(&words[at], "-") ? NULL : words[at].text;
	return strchr("-+", words[at].text[0]) ? NULL : words[at].text;
}

/* What follows HOME in the folder of a bare cd, or of one with ~ or $HOME; otherwise NULL. */
static const char *folder_in_home(const struct judge *judge, const struct shell_command *command)
{
	const struct shell_word *word = &command->words[command->word_count - 1];
	const char *rest = word->tilde ? path_beneath(word->text, "~") : NULL;

	if (!word_is(&command->words[0], "cd") || command->word_count > 2 ||
	    json_object_get(judge->values, "HOME"))
		return NULL;
	if (command->word_count == 1)
		return "";
	if (word->computed && word->known == 0)
		rest = path_beneath(word->text, "$HOME") ?: path_beneath(word->text, "${HOME}");
	return rest && !strpbrk(rest, "$`*?[{") ? rest : NULL;
}

static void folders_change(const struct judge *judge, struct folders *folders,
			   const struct shell_command *command)
{
	const char *path = folder_named(command), *in_home = folder_in_home(judge, command);

	if (in_home && !command->piped && judge->subject->workspace) {
		snprintf(folders->chained, PATH_MAX, "%s/" CONTEXT_HOME, judge->subject->workspace);
		folder_enter(folders->chained, in_home);
	} else if (path && !command->piped && !json_object_get(judge->values, "CDPATH")) {
		folder_enter(folders->chained, path);
	} else {
		folders->chained[0] = 0;
	}
	snprintf(folders->settled, PATH_MAX, "%s",
		 command->conditional || command->subshell ? "" : folders->chained);
}

/* Whether only this operator is between two commands. */
static bool are_joined(const struct scope *scope, const struct shell_command *first, const char *joint,
		       const struct shell_command *second)
{
	const char *gap = scope->source + first->span.end;

	if (first->span.end > second->span.start)
		return false;
	gap += strspn(gap, " \t\\\n");
	if (strncmp(gap, joint, strlen(joint)) != 0)
		return false;
	gap += strlen(joint);
	return gap + strspn(gap, " \t\\\n") == scope->source + second->span.start;
}

/* The commands of its substitutions lie between the two. */
static const struct shell_command *feeder_find(const struct scope *scope, const struct shell_command *command)
{
	size_t before = (size_t)(command - scope->script->commands);

	for (size_t back = 1; command->piped && back <= before && back <= FEEDER_DISTANCE_MAX; back++) {
		if (are_joined(scope, command - back, "|", command))
			return command - back;
	}
	return NULL;
}

static const char *folders_reach(struct folders *folders, const struct scope *scope,
				 const struct shell_command *command)
{
	if (command == scope->script->commands || !are_joined(scope, command - 1, "&&", command))
		snprintf(folders->chained, PATH_MAX, "%s",
			 command->repeated && folders->changes ? "" : folders->settled);
	return folders->chained[0] ? folders->chained : NULL;
}

static void judge_simple_command(struct judge *judge, struct command *cmd,
				 const struct shell_command *command)
{
	size_t count = command->assignment_count;
	AUTO(free) struct binding *bindings = calloc(count + 1, sizeof(*bindings));
	bool lasts = command->word_count == 0 || scope_has_function(cmd->scope, command->words[0].text);

	judge_check_memory(judge, bindings);
	for (size_t i = 0; bindings && i < count; i++) {
		const struct shell_assignment *assignment = &command->assignments[i];
		const struct shell_word *value = assignment->append ? NULL : &assignment->value;

		judge_assignment(judge, cmd->part, assignment->name, &assignment->value);
		if (lasts || count > ASSIGNMENTS_MAX) {
			judge_export(judge, cmd->part, assignment->name, value);
			continue;
		}
		bindings[i] = (struct binding){ binding_text(assignment->name, value), cmd->bindings };
		judge_check_memory(judge, bindings[i].text);
		cmd->bindings = &bindings[i];
	}
	for (size_t i = 0; i < command->redirection_count; i++) {
		if (command->redirections[i].fd == 0)
			cmd->input = &command->redirections[i];
	}
	judge->saw_repeated |= command->repeated;
	judge_command(judge, cmd);
	for (size_t i = 0; bindings && i < count; i++)
		free((char *)bindings[i].text);
}

/* Whether it gives input to commands that don't show it: those of a block or function, or all after exec. */
static bool feeds_unseen(const struct scope *scope, const struct shell_command *command)
{
	const char *name = command->word_count > 0 ? command->words[0].text : NULL;
	bool is_function = name && json_object_get(scope->functions, name);
	bool passes_on = !name || is_function || !strcmp(name, "exec");

	for (size_t i = 0; i < command->redirection_count; i++) {
		const struct shell_redirection *redirection = &command->redirections[i];

		if (redirection->fd == 0 ? passes_on : redirection->kind == SHELL_HERE)
			return true;
	}
	return is_function && command->piped;
}

static void judge_commands(struct judge *judge, const struct command *outer, struct scope *scope)
{
	const struct shell_script *script = scope->script;
	struct folders folders = { .changes = false };

	snprintf(folders.settled, PATH_MAX, "%s", outer->folder ? outer->folder : "");
	judge->part_is_ambiguous |= outer->input != NULL;
	for (size_t i = 0; i < script->command_count; i++) {
		folders.changes |= changes_folder(&script->commands[i]);
		judge->part_is_ambiguous |= feeds_unseen(scope, &script->commands[i]);
	}
	for (size_t i = 0; i < script->command_count && !judge_is_over(judge); i++) {
		const struct shell_command *command = &script->commands[i];
		struct command cmd = {
			.words = command->words,
			.count = command->word_count,
			.part = PART(scope, command->span),
			.folder = folders_reach(&folders, scope, command),
			.bindings = outer->bindings,
			.feeder = feeder_find(scope, command),
			.scope = scope,
			.is_piped = outer->is_piped || command->piped,
		};

		if (scope->reached < command->span.start)
			scope->reached = command->span.start;
		judge_simple_command(judge, &cmd, command);
		if (changes_folder(command))
			folders_change(judge, &folders, command);
	}
}

/* for NAME in $(seq ...) */
static bool loops_over_count(struct judge *judge, const struct scope *scope,
			     const struct shell_variable *variable)
{
	const char *text = scope->source + variable->span.start;
	size_t size = strlen(variable->name);

	if (!strncmp(text, "for ", 4))
		text += 4;
	if (strncmp(text, variable->name, size) != 0 || strncmp(text + size, " in ", 4) != 0)
		return false;
	text += size + 4;
	return judge_is_count(judge, text, strcspn(text, ";\n"));
}

static void judge_syntax(struct judge *judge, const struct scope *scope)
{
	static const struct shell_word number = { .text = "$#", .computed = SHELL_PARAMETER, .number = true };
	const struct shell_script *script = scope->script;

	for (size_t i = 0; i < script->variable_count; i++) {
		const struct shell_variable *variable = &script->variables[i];
		const char *part = PART(scope, variable->span);
		bool is_number = variable->number || loops_over_count(judge, scope, variable);

		judge_assignment(judge, part, variable->name, is_number ? &number : NULL);
		judge_export(judge, part, variable->name, NULL);
	}
	for (size_t i = 0; i < script->hazard_count; i++) {
		const struct shell_hazard *hazard = &script->hazards[i];
		const char *part = PART(scope, hazard->span);

		if (hazard->name)
			judge_evaluation(judge, part, hazard->name);
		if (hazard->kind == SHELL_HAZARD_PROMPT ||
		    (!hazard->name && !judge_is_count(judge, scope->source + hazard->span.start,
						      hazard->span.end - hazard->span.start)))
			judge_ask(judge, part,
				  "bash evaluates text that is not known before it runs, and may hold a "
				  "command" AVOID_EVALUATION);
	}
}

static void judge_parsed(struct judge *judge, const struct command *cmd, const char *source,
			 const struct shell_script *script)
{
	AUTO(json_decref) json_t *functions = json_object();
	struct scope scope = {
		.source = source, .script = script, .parent = cmd->scope, .functions = functions
	};
	char why[256];

	judge_check_memory(judge, functions);
	if (script->error.cause) {
		snprintf(why, sizeof(why), "it can't be parsed: line %u, column %u: %s", script->error.line,
			 script->error.column, script->error.cause);
		judge_ask_unread(judge, source, why);
	}
	judge_phrases(judge, cmd, source);
	judge->depth++;
	scope_find_functions(judge, &scope);
	judge_commands(judge, cmd, &scope);
	judge_syntax(judge, &scope);
	judge->depth--;
}

static void judge_text(struct judge *judge, const struct command *cmd, const char *source, size_t size,
		       int (*parse)(const char *, size_t, struct shell_script **, struct fault *))
{
	AUTO(shell_script_free) struct shell_script *script = NULL;
	struct fault fault;

	if (!judge_spend(judge, cmd, size > SHELL_SIZE_MAX ? SIZE_MAX : size))
		return;
	judge_check_memory(judge, parse(source, size, &script, &fault) >= 0);
	if (script)
		judge_parsed(judge, cmd, source, script);
}

void judge_script(struct judge *judge, const struct command *cmd, const char *source, size_t size)
{
	judge_text(judge, cmd, source, size, shell_parse);
}

void judge_arithmetic(struct judge *judge, const struct command *cmd, const char *source)
{
	judge_text(judge, cmd, source, strlen(source), shell_parse_arithmetic);
}

/* A computed script asks, and what can be read of it may still be denied. */
void judge_words_as_script(struct judge *judge, const struct command *cmd, const struct shell_word *words,
			   size_t count)
{
	AUTO(buffer_clear) struct buffer text = { 0 };

	for (size_t i = 0; i < count; i++) {
		if (!word_is_known(&words[i]))
			judge_ask_unread(judge, cmd->part, WHY_UNKNOWN_SCRIPT);
		judge_check_memory(judge, buffer_append(&text, words[i].text, strlen(words[i].text)) >= 0 &&
						  buffer_append(&text, i + 1 < count ? " " : "", 1) >= 0);
	}
	if (count > 0 && !judge->failed)
		judge_script(judge, cmd, buffer_front(&text), buffer_size(&text) - 1);
}
