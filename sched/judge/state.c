/* The judge's own state: its failure, its budgets, and the questions that it raises. */
#include "sched/judge/judge-private.h"
#include "sched/policy/settings.h"
#include "sched/sources/program.h"

#define SEARCH_BUDGET (4 * JUDGE_BUDGET)
#define NOTE_UNREAD                                                                                          \
	"sources.json can't cover all that \"%.200s\" runs, since that is not known beforehand: the proxy "  \
	"still limits the hosts, but not the packages"

bool judge_is_over(const struct judge *judge)
{
	return judge->failed || judge->judgement->decision == DECISION_DENY;
}

void judge_check_memory(struct judge *judge, bool succeeded)
{
	if (!succeeded && !judge->failed) {
		fault_set(judge->fault, -ENOMEM, "judge the command");
		judge->failed = true;
	}
}

bool judge_allows_any(const struct judge *judge)
{
	return !judge->policy->settings || judge->policy->settings->allows_any_command;
}

bool judge_has_rules(const struct judge *judge)
{
	return !judge_allows_any(judge) ||
	       (judge->policy->settings && judge->policy->settings->restricts_commands);
}

void judge_ask(struct judge *judge, const char *part, const char *why)
{
	if (judge_has_rules(judge))
		judge_check_memory(
			judge, judgement_raise(judge->judgement, DECISION_ASK, NULL, part, "%s", why) >= 0);
}

/* The text may be put together elsewhere in the script, as in x='pip install a'; eval "$x". */
static bool unread_may_be_denied(struct judge *judge, const char *part)
{
	const struct sources *sources = judge->policy->sources;
	const struct subject *subject = judge->subject;
	bool is_first = !judge->has_unread;

	judge->has_unread = true;
	judge->searched += strlen(part);
	return judge->searched > SEARCH_BUDGET ||
	       sources_may_deny_text(sources, subject, part, judge->judgement) ||
	       (is_first && sources_forbid_words(sources, subject->command, subject->command_size));
}

/* sources.json alone asks only about text that names what it may deny. */
void judge_ask_unread(struct judge *judge, const char *part, const char *why)
{
	if (judge_has_rules(judge) || !judge->policy->sources || judge_is_over(judge))
		judge_ask(judge, part, why);
	else if (unread_may_be_denied(judge, part))
		judge_check_memory(judge, judgement_raise(judge->judgement, DECISION_ASK, NULL, part,
							  "%s, so it can't be checked against sources.json",
							  why) >= 0);
	else
		judge_check_memory(judge, judgement_note(judge->judgement, NOTE_UNREAD, part) >= 0);
}

bool judge_spend(struct judge *judge, const struct command *cmd, size_t size)
{
	if (judge_is_over(judge))
		return false;
	if (size > judge->budget || judge->depth >= JUDGE_DEPTH_MAX) {
		judge_ask_unread(judge, cmd->part, "it is too long or too deeply nested to be judged");
		return false;
	}
	judge->budget -= size;
	return true;
}
