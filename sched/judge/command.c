/* Judges one command: by the deny rules, by sources.json, by what it runs, and by the allow rules. */
#include "sched/judge/judge-private.h"
#include "sched/sources/program.h"

#define WHY_UNKNOWN_NAME "the command's name is not known before it runs"

struct command command_from(const struct command *cmd, size_t at)
{
	struct command inner = *cmd;

	at = at < cmd->count ? at : cmd->count;
	inner.words += at;
	inner.count -= at;
	inner.scope = NULL;
	return inner;
}

static size_t bindings_count(const struct binding *bindings)
{
	size_t count = 0;

	for (; bindings; bindings = bindings->next)
		count++;
	return count;
}

/* The command's own variables come first, and hide the script's. */
static const char **env_list(const struct judge *judge, const struct binding *bindings)
{
	size_t own = bindings_count(bindings), count = 0;
	const char **env = calloc(own + judge->env_count + 1, sizeof(*env));

	for (size_t i = 0; env && i < own + judge->env_count; i++) {
		const char *text = bindings ? bindings->text : judge->env[i - own];
		size_t size = strcspn(text, "="), k = 0, end = count < own ? count : own;

		while (k < end && (strcspn(env[k], "=") != size || strncmp(env[k], text, size) != 0))
			k++;
		if (k == end)
			env[count++] = text;
		bindings = bindings ? bindings->next : NULL;
	}
	return env;
}

static void judge_sources(struct judge *judge, const struct command *cmd, const char *program)
{
	AUTO(free) const char **words = calloc(cmd->count + 1, sizeof(*words));
	AUTO(free) const char **env = env_list(judge, cmd->bindings);
	struct invocation invocation = {
		.subject = judge->subject,
		.part = cmd->part,
		.words = words,
		.count = cmd->count,
		.has_more = cmd->has_more,
		.env = env,
		.folder = cmd->folder,
	};

	judge_check_memory(judge, words && env);
	if (!words || judge_is_over(judge))
		return;
	/* A glob stays as typed: requests[socks] is far more often a package than a pattern. */
	for (size_t i = 0; i < cmd->count; i++) {
		words[i] = cmd->words[i].computed ? NULL : cmd->words[i].text;
		invocation.has_more |= cmd->words[i].splits && !cmd->words[i].number;
	}
	words[0] = program;
	if (sources_judge(judge->policy->sources, &invocation, judge->judgement, judge->fault) < 0)
		judge->failed = true;
}

/* Rules name git's subcommand right after "git", wherever the command has it. */
static void judge_git(struct judge *judge, const struct command *cmd)
{
	size_t at = judge_git_options(judge, cmd);
	AUTO(free) struct shell_word *words = calloc(cmd->count, sizeof(*words));
	struct command plain = *cmd;

	judge_check_memory(judge, words);
	if (!words)
		return;
	words[0] = cmd->words[0];
	memcpy(words + 1, cmd->words + at, (cmd->count - at) * sizeof(*words));
	plain.words = words;
	plain.count = cmd->count - at + 1;
	judge_denials(judge, &plain);
	judge_running_options(judge, &plain);
	judge_allowance(judge, cmd, &plain);
}

static void judge_named(struct judge *judge, const struct command *cmd)
{
	const char *name = cmd->words[0].text;

	judge_denials(judge, cmd);
	judge_sources(judge, cmd, word_is_known(&cmd->words[0]) ? name : word_last_name(&cmd->words[0]));
	/* Where any program is allowed, "unset -f" doesn't ask, so the function may be gone. */
	if (!judge_allows_any(judge) && !cmd->skips_functions && scope_has_function(cmd->scope, name))
		return;
	if (!strcmp(basename(name), "git")) {
		judge_git(judge, cmd);
		return;
	}
	judge_running_options(judge, cmd);
	if (!judge_builtin(judge, cmd) && !judge_wrapper(judge, cmd))
		judge_allowance(judge, cmd, NULL);
}

/* An approval must not let through what is denied in "$bin"/git push or "$PYTHON" -m pip. */
static void judge_computed(struct judge *judge, const struct command *cmd)
{
	const char *last = word_last_name(&cmd->words[0]);

	if (last) {
		judge_denials(judge, cmd);
		judge_sources(judge, cmd, last);
	} else if (cmd->count > 2 && word_is(&cmd->words[1], "-m") && word_is(&cmd->words[2], "pip")) {
		judge_sources(judge, cmd, "/python");
	}
}

/* Judges a form that the command may take, and leaves the judgement's decision as it was. */
static bool form_is_allowed(struct judge *judge, const struct command *form)
{
	struct judgement *real = judge->judgement;
	AUTO(judgement_clear)
	struct judgement trial = { .files_read = real->files_read, .entries_read = real->entries_read };

	judge->judgement = &trial;
	judge_command(judge, form);
	judge->judgement = real;
	real->files_read = trial.files_read;
	real->entries_read = trial.entries_read;
	return trial.decision == DECISION_ALLOW;
}

/*
 * A glob in a program's folder can't change its last name. But further matches become its first arguments,
 * and with nullglob and no match the next word is the program.
 */
static bool glob_is_harmless(struct judge *judge, const struct command *cmd)
{
	AUTO(free) struct shell_word *words = calloc(cmd->count + 1, sizeof(*words));
	struct command several = *cmd, none = command_from(cmd, 1);

	judge_check_memory(judge, words);
	if (!words)
		return false;
	memcpy(words + 1, cmd->words, cmd->count * sizeof(*words));
	words[0] = cmd->words[0];
	words[0].glob = false;
	words[1] = (struct shell_word){ .text = "$@", .computed = SHELL_PARAMETER, .splits = true };
	several.words = words;
	several.count++;
	none.scope = cmd->scope;
	return form_is_allowed(judge, &several) && form_is_allowed(judge, &none);
}

/* Where any program is allowed, only the last name of "$dir"/tool can change the answer. */
static bool has_last_name(const struct judge *judge, const struct command *cmd)
{
	return cmd->count > 0 && judge_allows_any(judge) && !cmd->has_marker &&
	       word_last_name(&cmd->words[0]);
}

static bool name_is_enough(struct judge *judge, const struct command *cmd)
{
	const struct shell_word *name = &cmd->words[0];

	return word_is_known(name) ||
	       (has_last_name(judge, cmd) && !name->splits &&
		(!name->glob || (judge_has_rules(judge) && glob_is_harmless(judge, cmd))));
}

static void ask_unknown_name(struct judge *judge, const struct command *cmd)
{
	if (has_last_name(judge, cmd) && !cmd->words[0].glob)
		judge_ask_unread(judge, cmd->part,
				 WHY_UNKNOWN_NAME AVOID(
					 "quote the expansion, as in \"$dir\"/tool, or spell the path out"));
	else
		judge_ask_unread(judge, cmd->part, WHY_UNKNOWN_NAME AVOID("spell the program's name out"));
}

void judge_command(struct judge *judge, const struct command *cmd)
{
	size_t own = bindings_count(cmd->bindings);

	if (cmd->count == 0 && cmd->has_more)
		ask_unknown_name(judge, cmd);
	if (cmd->count == 0 || !judge_spend(judge, cmd, cmd->count + own * (own + judge->env_count)))
		return;
	judge->depth++;
	if (name_is_enough(judge, cmd)) {
		judge_named(judge, cmd);
	} else {
		ask_unknown_name(judge, cmd);
		judge_computed(judge, cmd);
	}
	judge->depth--;
}
