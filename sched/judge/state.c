/* The judge's own state: its failure, its budgets, and the questions that it raises. */
#include "sched/judge/judge-private.h"
#include "sched/sources/program.h"

#define SEARCH_BUDGET (4 * JUDGE_BUDGET)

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

/* Without settings.json there is no shell rule, and so nothing to be unsure about. */
void judge_ask(struct judge *judge, const char *part, const char *why)
{
	if (judge->policy->settings)
		judge_check_memory(
			judge, judgement_raise(judge->judgement, DECISION_ASK, NULL, part, "%s", why) >= 0);
}

/* sources.json alone asks only about text that names one of its programs. */
void judge_ask_unread(struct judge *judge, const char *part, const char *why)
{
	const struct policy *policy = judge->policy;

	if (policy->settings || !policy->sources || judge->judgement->decision != DECISION_ALLOW) {
		judge_ask(judge, part, why);
		return;
	}
	judge->searched += strlen(part);
	if (judge->searched > SEARCH_BUDGET || sources_are_named_in(policy->sources, part))
		judge_check_memory(judge, judgement_raise(judge->judgement, DECISION_ASK, NULL, part,
							  "%s, so it can't be checked against sources.json",
							  why) >= 0);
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
