/* Says what the policy would answer, and runs nothing. */
#pragma once

#include "sched/ops/scheduler.h"

/* With a context, which may be NULL, its requirement files are read. Nothing is made on the volume. */
int policy_check(struct scheduler *scheduler, const char *context, const char *script, struct caller *caller,
		 struct fault *fault);
