/*
 * Matches Bash(...) rules as Claude Code does: against text, where a star also spans words. A deny or ask
 * rule is compared word by word as well, in deny.c.
 */
#include <stdio.h>
#include <sys/param.h>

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
	/* Nor does "dd if=:*" mean only an empty value. */
	if (is_strict && rule->ends_in_colon && strchr(rule->pattern, 0)[-1] == '=' &&
	    text_matches(rule->pattern, WILDCARD_TEXT, text))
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

/* As in "push*main", which may be several words. deny.c decides about the other stars. */
static bool has_star_within_word(const char *pattern)
{
	for (const char *star = pattern; (star = strchr(star + 1, WILDCARD));) {
		if (star[-1] != ' ' && star[1] && star[1] != ' ')
			return true;
	}
	return false;
}

/* Counts the bytes of a command's joined words before the first that is not known, and after the last. */
static bool find_unknown(const struct command *cmd, const char *name, size_t *ret_before, size_t *ret_after)
{
	size_t before = strlen(name), after = 0;
	bool is_found = false;

	for (size_t i = 1; i < cmd->count; i++) {
		const struct shell_word *word = &cmd->words[i];

		before += is_found ? 0 : 1 + word->known;
		after = word->computed ? 0 : after + 1 + word->known;
		is_found |= word->computed != 0;
	}
	*ret_before = before + !is_found;
	*ret_after = cmd->has_more ? 0 : after;
	return is_found || cmd->has_more;
}

bool judge_text_may_match(struct judge *judge, const struct setting *rule, const struct command *cmd,
			  const char *name)
{
	const char *pattern = rule->pattern, *ending;
	AUTO(free) char *text = NULL;
	size_t before, after;

	/* With a first star, every variable in every command would ask. */
	if (!pattern || pattern[0] == WILDCARD || !pattern[0] ||
	    !judge_compare(judge, cmd, strlen(pattern) + cmd->count) || !has_star_within_word(pattern) ||
	    !find_unknown(cmd, name, &before, &after))
		return false;
	text = setting_join_words(name, cmd->words + 1, cmd->count - 1, false, cmd->has_more);
	judge_check_memory(judge, text);
	if (!text || !judge_compare(judge, cmd, strlen(text)))
		return false;
	ending = rule->is_prefix ? "" : strrchr(pattern, WILDCARD) + 1;
	before = MIN(before, strcspn(pattern, WILDCARD_TEXT));
	after = MIN(after, strlen(ending));
	return !strncmp(text, pattern, before) && !strcmp(strchr(text, 0) - after, strchr(ending, 0) - after);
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
