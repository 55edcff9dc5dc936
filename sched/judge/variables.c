/*
 * Variables that change what runs, and values that bash evaluates: in arithmetic, a value such as a[$(...)]
 * runs a command. Order is ignored, since loops and functions upset it: a variable is harmless there only if
 * the whole script gives it nothing but numbers.
 */
#include <ctype.h>
#include <stdio.h>

#include "base/jsonx.h"
#include "sched/judge/judge-private.h"

#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789"
#define COUNT_SIZE_MAX 1024
#define COPIES_MAX 64

/* These choose the file behind a name, or load code, as an allowed program could. */
#define FINDERS "PATH EXECIGNORE LD_* GCONV_PATH"
#define STEERING                                                                                             \
	"BASH_ENV BASH_CMDS BASH_ALIASES BASH_FUNC_* BASH_LOADABLES_PATH SHELLOPTS "                         \
	"BASHOPTS PS0 PS4 PROMPT_COMMAND ZDOTDIR SHELL GIT_SSH GIT_SSH_COMMAND "                             \
	"GIT_EXEC_PATH GIT_EXTERNAL_DIFF GIT_PROXY_COMMAND GIT_TEMPLATE_DIR GIT_ALLOW_PROTOCOL GIT_CONFIG "  \
	"GIT_CONFIG_COUNT GIT_CONFIG_KEY_* GIT_CONFIG_VALUE_* GIT_CONFIG_PARAMETERS LESSOPEN LESSCLOSE "     \
	"TAR_OPTIONS RSYNC_RSH RIPGREP_CONFIG_PATH POSIXLY_CORRECT BASH_COMPAT _workfs_*"
#define HELPERS                                                                                              \
	"PAGER GIT_PAGER MANPAGER EDITOR VISUAL GIT_EDITOR GIT_SEQUENCE_EDITOR GIT_ASKPASS SSH_ASKPASS "     \
	"SUDO_ASKPASS BROWSER GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM"
#define SET_BY_BASH                                                                                          \
	"_ REPLY OPTARG MAPFILE PWD OLDPWD DIRSTACK FUNCNAME BASH_REMATCH BASH_ARG* BASH_COMMAND "           \
	"BASH_EXECUTION_STRING BASH_SOURCE"
#define INTEGERS "RANDOM SRANDOM OPTIND HISTCMD" /* what is assigned to one is evaluated */

static bool changes_what_runs(const char *name, const struct shell_word *value)
{
	const char *text = value && !value->computed ? value->text : NULL;

	if (name_is_in(name, HELPERS))
		return !text || (text[0] && !name_is_in(text, "cat true false : /dev/null"));
	/* A file for interactive shells, but mostly a plain word such as "test". */
	if (!strcmp(name, "ENV"))
		return !text || text[strspn(text, NAME_CHARACTERS "-")];
	return name_is_in(name, STEERING);
}

static bool prints_numbers(const struct shell_command *command)
{
	const struct shell_word *words = command->words;

	if (command->word_count == 0)
		return false;
	if (word_is(&words[0], "date"))
		return command->word_count == 2 && name_is_in(words[1].text, "+%s +%s%N +%s%3N");
	if (word_is(&words[0], "grep"))
		return command->word_count > 1 &&
		       name_is_in(words[1].text, "-c -ci -ic -cE -Ec -cv -vc -cF -Fc");
	for (size_t i = 1; word_is(&words[0], "seq") && i < command->word_count; i++) {
		if (words[i].text[0] == '-' && !isdigit((unsigned char)words[i].text[1]))
			return false;
	}
	return name_is_in(words[0].text, "wc nproc seq");
}

bool judge_is_count(struct judge *judge, const char *text, size_t size)
{
	AUTO(shell_script_free) struct shell_script *script = NULL;
	struct fault fault;

	if (size < 4 || size > COUNT_SIZE_MAX || strncmp(text, "$(", 2) != 0 || text[size - 1] != ')')
		return false;
	for (size_t i = 2; i < size - 1; i++) {
		if (strchr(";&\n()`", text[i]) || !strncmp(text + i, "||", 2))
			return false;
	}
	judge_check_memory(judge, shell_parse(text + 2, size - 3, &script, &fault) >= 0);
	return script && !script->error.cause && script->command_count > 0 &&
	       prints_numbers(&script->commands[script->command_count - 1]);
}

static bool is_number(struct judge *judge, const struct shell_word *value)
{
	const char *text = value->text;

	if (value->number ||
	    !text[strspn(text, value->computed == SHELL_ARRAY ? "0123456789-( )" : "0123456789-")])
		return true;
	return value->computed == SHELL_SUBSTITUTION && value->known == 0 &&
	       judge_is_count(judge, text, strlen(text));
}

/* The NAME of $NAME, ${NAME} or ${NAME:-NUMBER}, or NULL. */
static json_t *copied_variable(const struct shell_word *value)
{
	const char *name, *end;
	size_t size;

	if (value->computed != SHELL_PARAMETER || value->known > 0 || value->text[0] != '$')
		return NULL;
	name = value->text + 1 + (value->text[1] == '{');
	size = strspn(name, NAME_CHARACTERS);
	end = name + size;
	if (name[-1] == '{' && !strncmp(end, ":-", 2))
		end += 2 + strspn(end + 2, "0123456789");
	return size > 0 && !strcmp(end, name[-1] == '{' ? "}" : "") ? json_stringn(name, size) : NULL;
}

static void note_value(struct judge *judge, const char *name, const struct shell_word *value)
{
	json_t *copies = json_object_get(judge->values, name), *copied;

	if (json_is_true(copies) || (value && is_number(judge, value)))
		return;
	copied = value ? copied_variable(value) : NULL;
	if (copied && copies)
		judge_check_memory(judge, json_array_append_new(copies, copied) == 0);
	else
		judge_check_memory(judge, json_object_set_new_nocheck(judge->values, name,
								      copied ? json_pack("[o]", copied)
									     : json_true()) == 0);
}

void judge_assignment(struct judge *judge, const char *part, const char *name, const struct shell_word *value)
{
	char why[128];

	if (changes_what_runs(name, value) || (!judge_allows_any(judge) && name_is_in(name, FINDERS))) {
		snprintf(why, sizeof(why), "%.64s changes what runs", name);
		judge_ask(judge, part, why);
	}
	if (name_is_in(name, INTEGERS))
		judge_evaluation(judge, part, name);
	note_value(judge, name, value);
}

char *binding_text(const char *name, const struct shell_word *value)
{
	char *text;

	if (!value || value->computed)
		return strdup(name);
	return asprintf(&text, "%s=%s", name, value->text) < 0 ? NULL : text;
}

/* Any assignment may reach a program's environment. Two different values make one that is not known. */
void judge_export(struct judge *judge, const char *part, const char *name, const struct shell_word *value)
{
	AUTO(free) char *text = NULL;
	size_t size = strlen(name), i = 0;

	if (!judge->policy->sources || !strchr(name, '_'))
		return;
	text = binding_text(name, value);
	judge_check_memory(judge, text);
	while (i < judge->env_count &&
	       (strcspn(judge->env[i], "=") != size || strncmp(judge->env[i], name, size) != 0))
		i++;
	if (!text || (i < judge->env_count && !strcmp(judge->env[i], text)))
		return;
	judge->env_is_late |= judge->saw_repeated;
	if (i < judge->env_count)
		judge->env[i][size] = 0;
	else if (i < JUDGE_ENV_MAX)
		judge->env[judge->env_count++] = TAKE(text);
	else
		judge_ask(judge, part, "it sets too many variables to be judged");
}

void judge_evaluation(struct judge *judge, const char *part, const char *name)
{
	if (!json_object_get(judge->evaluated, name))
		judge_check_memory(
			judge, json_object_set_new_nocheck(judge->evaluated, name, jsonx_string(part)) == 0);
}

static bool may_hold_text(const struct judge *judge, const char *name)
{
	const char *names[COPIES_MAX] = { name };
	size_t count = 1;

	for (size_t i = 0; i < count; i++) {
		const json_t *copies = json_object_get(judge->values, names[i]);

		if (json_is_true(copies) || json_array_size(copies) >= COPIES_MAX - count ||
		    strchr("0123456789@*", names[i][0]) || name_is_in(names[i], SET_BY_BASH))
			return true;
		for (size_t k = 0; k < json_array_size(copies); k++) {
			size_t seen = 0;

			names[count] = json_string_value(json_array_get(copies, k));
			while (strcmp(names[seen], names[count]) != 0)
				seen++;
			count += seen == count;
		}
	}
	return false;
}

void judge_evaluations(struct judge *judge)
{
	for (void *at = json_object_iter(judge->evaluated); at;
	     at = json_object_iter_next(judge->evaluated, at)) {
		const char *name = json_object_iter_key(at);
		char why[320];

		if (!may_hold_text(judge, name))
			continue;
		snprintf(why, sizeof(why),
			 "bash evaluates the value of $%.64s, which may hold a command" AVOID_EVALUATION,
			 name);
		judge_ask(judge, json_string_value(json_object_iter_value(at)), why);
	}
}
