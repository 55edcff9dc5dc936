/* The operations on standing approvals (standing.h). Each finishes its caller unless it returns a fault. */
#pragma once

#include "sched/ops/scheduler.h"

int approvals_list(struct scheduler *scheduler, const char *context, struct caller *caller,
		   struct fault *fault);

/* Jobs that have started go on. One that is queued is judged again when its turn comes. */
int approvals_revoke(struct scheduler *scheduler, const char *context, const char *id, struct caller *caller,
		     struct fault *fault);
