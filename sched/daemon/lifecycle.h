/* Starts and stops a scheduler. */
#pragma once

#include "sched/ops/scheduler.h"

/* Of given, it takes the members that whoever starts a daemon sets. */
int scheduler_new(const struct node *given, struct scheduler **ret, struct fault *fault);

/* Only once it has stopped. */
void scheduler_free(struct scheduler *scheduler);

/*
 * Cancels all jobs, with this reason in their receipts, ends all views and releases all leases, then calls
 * back. Send no operation after it. With keeps_mounts, the mounts and their servers go on.
 */
void scheduler_stop(struct scheduler *scheduler, const char *reason, bool keeps_mounts,
		    void (*on_stopped)(void *data), void *data);

/* For how long it has had no job, no mount and no work. */
int64_t scheduler_idle_ms(const struct scheduler *scheduler);
