/* Matches a command's words against the shell rules. */
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>

#include "base/path.h"
#include "sched/policy/judge.h"
#include "sched/policy/settings.h"

#define SYSTEM_FOLDERS "/usr/local/sbin /usr/local/bin /usr/sbin /usr/bin /sbin /bin"

enum match {
	MATCH_NO,
	MATCH_MAYBE,
	MATCH_YES,
};

static bool word_may_be(const struct shell_word *word, const char *text)
{
	size_t size = word->glob ? strcspn(word->text, "*?[") : word->known;

	if (!word->computed)
		return word->glob && fnmatch(word->text, text, FNM_PATHNAME | FNM_NOESCAPE) == 0;
	if (word->number)
		return !text[strspn(text, "-0123456789")];
	return !strncmp(word->text, text, size < word->known ? size : word->known);
}

static enum match match_arguments(const struct setting *rule, const struct step *step)
{
	enum match match = MATCH_YES;
	size_t i = 1;

	for (; i < rule->count && i < step->count; i++) {
		const struct shell_word *word = &step->words[i];

		if (word_is(word, rule->words[i]))
			continue;
		if (word->splits && word->known == 0 && !word->number)
			return MATCH_MAYBE;
		if (!word_may_be(word, rule->words[i]))
			return MATCH_NO;
		if (word_spreads(word))
			return MATCH_MAYBE;
		match = MATCH_MAYBE;
	}
	if (i < rule->count)
		return step->has_more ? MATCH_MAYBE : MATCH_NO;
	if (rule->is_prefix)
		return match;
	for (; i < step->count; i++) {
		if (!step->words[i].splits || step->words[i].known > 0)
			return MATCH_NO;
		match = MATCH_MAYBE;
	}
	return step->has_more ? MATCH_MAYBE : match;
}

static void judge_by_rule(struct judge *judge, enum decision decision, const struct setting *rule,
			  const struct step *step, const char *why)
{
	judge_check_memory(
		judge, judgement_raise(judge->judgement, decision, rule->text, step->part, "%s", why) >= 0);
}

void judge_denials(struct judge *judge, const struct step *step)
{
	const char *name = basename(step->words[0].text);

	SETTINGS_EACH (rule, judge->policy->settings, SETTING_SHELL) {
		enum match match;

		if (!rule->denies || (rule->count > 0 && strcmp(basename(rule->words[0]), name) != 0))
			continue;
		match = match_arguments(rule, step);
		if (match == MATCH_YES)
			judge_by_rule(judge, DECISION_DENY, rule, step, "a rule denies it");
		else if (match == MATCH_MAYBE)
			judge_by_rule(judge, DECISION_ASK, rule, step,
				      "words that are not known before it runs could match a deny rule");
	}
}

bool step_is_standard(const struct judge *judge, const struct step *step)
{
	const char *path = step->words[0].text, *name = basename(path),
		   *workspace = judge->subject->workspace;
	const char *within = NULL;
	char folder[PATH_MAX];

	if (name == path)
		return true;
	snprintf(folder, sizeof(folder), "%.*s", (int)(name - path - 1), path);
	if (path[0] == '/' && name_is_in(folder, SYSTEM_FOLDERS))
		return true;
	if (path[0] == '/')
		within = workspace ? path_beneath(folder, workspace) : NULL;
	else if (workspace && step->folder && !strcmp(step->folder, workspace))
		within = folder;
	return within && name_is_in(within, ".venv/bin ./.venv/bin");
}

static bool rule_allows(const struct setting *rule, const struct step *step, const char *name)
{
	if (rule->count == 0)
		return true;
	if (strcmp(rule->words[0], step->words[0].text) != 0 && strcmp(rule->words[0], name) != 0)
		return false;
	return match_arguments(rule, step) == MATCH_YES;
}

void judge_allowance(struct judge *judge, const struct step *step, const struct step *other)
{
	const char *name =
		step_is_standard(judge, step) ? basename(step->words[0].text) : step->words[0].text;

	if (judge->judgement->decision != DECISION_ALLOW)
		return;
	SETTINGS_EACH (rule, judge->policy->settings, SETTING_SHELL) {
		if (!rule->denies &&
		    (rule_allows(rule, step, name) || (other && rule_allows(rule, other, name)))) {
			judge_by_rule(judge, DECISION_ALLOW, rule, step, "every command in it is allowed");
			return;
		}
	}
	judge_ask(judge, step->part, "no rule allows it");
}
