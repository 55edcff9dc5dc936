/*
 * Matches Bash(...) rules as Claude Code does: against text, where a star also spans words. A deny or ask
 * rule is compared word by word as well, in deny.c.
 */
#include <stdio.h>

#include "base/glob.h"
#include "sched/judge/judge-private.h"
#include "sched/policy/settings.h"

static bool text_matches(const char *pattern, const char *ending, const char *text)
{
	char whole[SETTINGS_RULE_SIZE_MAX + 8];
	int size = snprintf(whole, sizeof(whole), "%s%s", pattern, ending);

	return glob_wildcards_match(whole, (size_t)size, text, strlen(text), WILDCARD);
}

static bool rule_matches_text(const struct setting *rule, const char *text)
{
	bool is_strict = rule->list != DECISION_ALLOW;

	if (rule->is_prefix && text_matches(rule->pattern, " " WILDCARD_TEXT, text))
		return true;
	/* Whoever denies "npm run deploy:*" hardly means to allow "npm run deploy:prod". */
	if (is_strict && rule->ends_in_colon && text_matches(rule->pattern, ":" WILDCARD_TEXT, text))
		return true;
	/* A final star covers the bare command only if it is the only one. */
	return (is_strict || !rule->is_prefix || !rule->has_wildcard) &&
	       text_matches(rule->pattern, "", text);
}

static bool rule_matches_name(struct judge *judge, const struct setting *rule, const struct command *cmd,
			      const char *name)
{
	size_t fixed = strcspn(rule->pattern, " \2" WILDCARD_TEXT);
	AUTO(free) char *text = NULL;

	if (strncmp(rule->pattern, name, fixed) != 0 || !judge_compare(judge, cmd, cmd->count))
		return false;
	text = setting_join_words(name, cmd->words + 1, cmd->count - 1, rule->list == DECISION_ALLOW,
				  cmd->has_more);
	judge_check_memory(judge, text);
	return text && judge_compare(judge, cmd, strlen(text) + strlen(rule->pattern)) &&
	       rule_matches_text(rule, text);
}

bool judge_text_matches(struct judge *judge, const struct setting *rule, const struct command *cmd,
			const char *name)
{
	if (!rule->pattern)
		return false;
	/* A wrapper's text is also the part of the command that it runs, which needs a rule of its own. */
	if (rule->is_text)
		return cmd->scope && part_is_whole(cmd->part) && rule_matches_text(rule, cmd->part);
	return rule_matches_name(judge, rule, cmd, name) ||
	       (name != cmd->words[0].text && rule_matches_name(judge, rule, cmd, cmd->words[0].text));
}

void judge_phrases(struct judge *judge, const struct command *cmd, const char *source)
{
	AUTO(free) char *spaced = NULL;
	struct command whole = *cmd;
	size_t size = strlen(source);

	whole.part = source;
	whole.count = 0;
	SETTINGS_EACH (rule, judge->policy->settings, SETTING_SHELL) {
		if (!judge_compare(judge, &whole, rule->phrase ? size : 0))
			return;
		if (!rule->phrase)
			continue;
		if (!spaced)
			spaced = setting_space_out(source, size);
		judge_check_memory(judge, spaced);
		if (spaced && glob_wildcards_match(rule->phrase, strlen(rule->phrase), spaced, strlen(spaced),
						   WILDCARD))
			judge_by_rule(judge, rule, &whole);
	}
}
