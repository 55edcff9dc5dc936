/* Everything that workfs can be asked to do, each written once. Adapters only translate. */
#pragma once

#include "sched/jobs/scheduler.h"

/* What operations act on. */
struct service {
	struct scheduler *scheduler;
	struct tokens *tokens;
	/* Stops the daemon, and finishes the caller when nothing of it is left. */
	void (*stop)(struct service *service, struct caller *caller);
};

/* Refuses what the caller's principal may not do (access.h). Finishes the caller, at once or later. */
void operation_call(struct service *service, const char *name, const json_t *params, struct caller *caller);
