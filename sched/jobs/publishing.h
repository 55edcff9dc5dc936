/* The git helper's work that nobody asks for by name. Everything here blocks. */
#pragma once

#include "sched/jobs/scheduler.h"

/*
 * Publishes the manifest's worktrees: those that the object only has as keys, or all if it is NULL. Returns
 * an array with the helper's account of each, or with {"worktree", "errno", "error"}, which is also logged.
 */
json_t *publishing_run(const struct scheduler *scheduler, const char *context, const json_t *manifest,
		       const json_t *only);

/* The first of those accounts that tells of a failure, or NULL. A base that is gone doesn't count. */
const json_t *publishing_failure(const json_t *accounts);

/* Whether those accounts tell of private state that was rebuilt. It does not block. */
bool publishing_repaired(const json_t *accounts);

/* Calls an operation of worktree/helper.h that takes only the context. */
int publishing_call(const struct scheduler *scheduler, const char *op, const char *context,
		    struct fault *fault);

/* Whether a crash or a fault has left a worktree half added or half removed. */
bool publishing_is_unsettled(const json_t *manifest);
