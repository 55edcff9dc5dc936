#include "sched/core/helper-wait.h"

#include "base/clock.h"

#define HURRIED_WORK_US 10000000

int helper_wait_check(struct helper_wait *wait, const struct stall *stall, struct fault *fault)
{
	int64_t timeout_ms = wait->node->config->helper_timeout_ms, now_us = clock_steady_us();
	const struct task *task = task_current();

	task_let_pass();
	if (stall->still_us > timeout_ms * 1000) {
		fault_say(fault, -ETIMEDOUT, "%s made no progress for %g s", wait->program,
			  (double)timeout_ms / 1000);
		return fault_remedy(fault, "try again, or raise helper_timeout_seconds");
	}
	if (!wait->hurried_us && (wait->node->stopping || (wait->can_be_put_off && task && task->hurried_us)))
		wait->hurried_us = now_us;
	if (!wait->hurried_us ||
	    (stall->still_us < HELPER_GRACE_US && now_us - wait->hurried_us < HURRIED_WORK_US))
		return 0;
	return fault_say(fault, -ETIMEDOUT, "%s was given up, because %s", wait->program,
			 wait->node->stopping ? "the daemon is stopping"
					      : "a cancel or a query was waiting for it");
}
