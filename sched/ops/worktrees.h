/* Operations on base repositories and worktrees. */
#pragma once

#include "sched/ops/scheduler.h"

/* Those that an operation doesn't take are NULL. worktree/helper.h gives their meaning, and the results. */
struct git_request {
	const char *op;
	const char *context, *name, *source, *from, *branch, *filter;
	const json_t *sparse;
	int64_t depth; /* or -1 */
	bool force, carry;
};

/* For an operation that changes no context's routes, and so needs no lease. */
int worktrees_call(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		   struct fault *fault);

/* Creates the context on first use. Its jobs may be running, and it may be mounted on any node. */
int worktrees_add(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		  struct fault *fault);

/* It takes the lease in exclusive sharing, and otherwise only if it has files to write. */
int worktrees_sync(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		   struct fault *fault);

/* Refuses while the context has a job. */
int worktrees_remove(struct scheduler *scheduler, const struct git_request *request, struct caller *caller,
		     struct fault *fault);

/* Whether one is being added or removed, or waits to be. */
bool worktrees_are_edited(const struct active_context *active);
