/* Matches a command against the allow rules, word for word. What is not certain to match doesn't. */
#include <limits.h>
#include <stdio.h>

#include "base/glob.h"
#include "base/path.h"
#include "sched/judge/judge-private.h"
#include "sched/policy/settings.h"

#define SYSTEM_FOLDERS "/usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /sbin /bin"

/* For one script. It is less than a second's work. */
#define COMPARE_BUDGET ((size_t)256 << 20)
#define RULE_COST 8

void judge_by_rule(struct judge *judge, const struct setting *rule, const struct command *cmd)
{
	const char *why = rule->list == DECISION_DENY ? "a rule denies it" : "every command in it is allowed";

	if (rule->list == DECISION_ASK)
		judge_ask_command(judge, rule->text, cmd, "a rule asks about it");
	else
		judge_check_memory(judge, judgement_raise(judge->judgement, rule->list, rule->text, cmd->part,
							  "%s", why) >= 0);
}

void judge_doubt(struct judge *judge, const struct setting *rule, const struct command *cmd)
{
	judge_check_memory(judge, judgement_raise(judge->judgement, DECISION_ASK, rule->text, cmd->part,
						  "words that are not known before it runs, or options that "
						  "workfs does not know, could match %s rule" AVOID(
							  "spell such words out"),
						  rule->list == DECISION_ASK ? "an ask" : "a deny") >= 0);
}

bool judge_compare(struct judge *judge, const struct command *cmd, size_t cost)
{
	if (judge_is_over(judge))
		return false;
	if (RULE_COST + cost > COMPARE_BUDGET - judge->compared) {
		judge_ask(judge, cmd->part, "it is too long to be compared with so many rules");
		return false;
	}
	judge->compared += RULE_COST + cost;
	return true;
}

bool command_is_standard(const struct judge *judge, const struct command *cmd)
{
	const char *path = cmd->words[0].text, *name = basename(path), *workspace = judge->subject->workspace;
	const char *within = NULL;
	char folder[PATH_MAX];

	if (name == path)
		return true;
	snprintf(folder, sizeof(folder), "%.*s", (int)(name - path - 1), path);
	if (path[0] == '/' && name_is_in(folder, SYSTEM_FOLDERS))
		return true;
	if (path[0] == '/')
		within = workspace ? path_beneath(folder, workspace) : NULL;
	else if (workspace && cmd->folder && !strcmp(cmd->folder, workspace))
		within = folder;
	return within && name_is_in(within, ".venv/bin ./.venv/bin");
}

/* Names that are "..", or that a glob such as ".?" can make so. */
static size_t count_parents(const struct shell_word *word)
{
	size_t count = 0;

	for (const char *at = word->text; (at = strchr(at, '.')); at++) {
		const char *after = at + 1 + (at[1] == '.');

		if (word->glob && *after && strchr("*?[", *after))
			count += at == word->text || at[-1] == '/';
		else
			count += at[1] == '.' && (!*after || *after == '/');
	}
	return count;
}

/* A wildcard stays within one word, and makes neither an option of it nor a path that climbs with "..". */
static bool word_is_allowed(const struct shell_word *word, const struct shell_word *allowed)
{
	if (word->computed ||
	    !glob_wildcards_match(allowed->text, allowed->known, word->text, word->known, WILDCARD))
		return false;
	if (!strchr(allowed->text, WILDCARD))
		return true;
	/* Where the wildcard is a word of its own, a glob could be several, and move those that follow. */
	if (allowed->known == 1 && word->glob && !word_is(word, "*"))
		return false;
	return (word->text[0] != '-' || allowed->text[0] == '-') &&
	       count_parents(word) <= count_parents(allowed);
}

static bool rule_allows(struct judge *judge, const struct setting *rule, const struct command *cmd,
			const char *name)
{
	if (rule->pattern)
		return judge_text_matches(judge, rule, cmd, name);
	if (rule->count == 0)
		return true;
	if (strcmp(rule->words[0].text, cmd->words[0].text) != 0 && strcmp(rule->words[0].text, name) != 0)
		return false;
	if (cmd->count < rule->count || (!rule->is_prefix && (cmd->count > rule->count || cmd->has_more)))
		return false;
	for (size_t i = 1; i < rule->count; i++) {
		if (!judge_compare(judge, cmd, cmd->words[i].known) ||
		    !word_is_allowed(&cmd->words[i], &rule->words[i]))
			return false;
	}
	return true;
}

void judge_allowance(struct judge *judge, const struct command *cmd, const struct command *other)
{
	const char *name =
		command_is_standard(judge, cmd) ? basename(cmd->words[0].text) : cmd->words[0].text;

	if (judge_is_over(judge) || judge->judgement->questions.are_about_script)
		return;
	SETTINGS_EACH (rule, judge->policy->settings, SETTING_SHELL) {
		if (!judge_compare(judge, cmd, 0))
			return;
		if (rule->list == DECISION_ALLOW && (rule_allows(judge, rule, cmd, name) ||
						     (other && rule_allows(judge, rule, other, name)))) {
			judge_by_rule(judge, rule, cmd);
			return;
		}
	}
	if (!judge_allows_any(judge))
		judge_ask_command(judge, NULL, cmd, "no rule allows it");
}
