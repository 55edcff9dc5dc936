#include "sched/policy/sources-declared.h"

#include <string.h>

int sources_judge(const struct sources *sources, const struct invocation *invocation,
		  struct judgement *judgement, struct fault *fault)
{
	const char *name = sources_manager_of(basename(invocation->words[0]));
	const struct manager *manager = name && sources ? sources_find_manager(sources, name) : NULL;

	if (!name || !sources || !sources->has_managers || (manager && manager->is_enabled))
		return 0;
	if (judgement_raise(judgement, DECISION_DENY, "package_managers", invocation->part,
			    SOURCES_FILE " does not enable %s", name) < 0)
		return fault_set(fault, -ENOMEM, "judge a command");
	return 0;
}
