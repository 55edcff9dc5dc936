#include "sched/policy/policy.h"

int policy_judge(const struct policy *policy, const struct subject *subject, struct judgement *ret,
		 struct fault *fault)
{
	if (policy->settings &&
	    judgement_raise(ret, DECISION_ASK, NULL, subject->command, "no rule allows it") < 0)
		return fault_set(fault, -ENOMEM, "judge the command");
	return 0;
}
