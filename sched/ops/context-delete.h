/* The steps of deleting a context that expiry, export and import take too. */
#pragma once

#include "sched/context/volume-task.h"

/*
 * volume_task_send, for a task in a lane whose work needs the lease, and closes the state. It is refused if
 * the context has a job or is being changed.
 */
void delete_send(struct volume_task *task, int (*work)(struct volume_task *),
		 void (*done)(struct volume_task *), bool allows_mounts);

/* These block. */

/* Publishes every worktree. -EBUSY if commits would be left behind. kept is publishing_keep's. */
int delete_publish(const struct node *node, const struct context *context, json_t *kept, struct fault *fault);

/* Repeats a step for a while if it gives -EBUSY: another node's file tools keep a context for a moment. */
int delete_retry(struct volume_task *task, int (*step)(struct volume *, const char *id, struct fault *));

/* Clears a context that is gone from the bases. Its published branches stay. kept is publishing_prune's. */
void delete_traces(const struct volume_task *task, json_t *kept);
