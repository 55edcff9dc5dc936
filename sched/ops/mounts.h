/* The views that "workfs mount" shows to pods and other tools. */
#pragma once

#include "fs/view/common/mount.h"
#include "sched/ops/scheduler.h"

struct mount_options {
	const char *context, *path;
	struct mount_owner owner;
	bool read_only;
};

/* Takes up the mounts that an earlier daemon left in this runtime folder, and removes any of which it has no
 * record. */
void mounts_resume(struct scheduler *scheduler);

/* Creates the context on first use, and answers once it is mounted. */
int mounts_add(struct scheduler *scheduler, const struct mount_options *options, struct caller *caller,
	       struct fault *fault);

/* Refuses a mount that is in use, and answers once its files are closed and its commits are published. */
int mounts_remove(struct scheduler *scheduler, const char *path, struct caller *caller, struct fault *fault);

/* The context's worktrees have changed. Other nodes' mounts notice within a second. */
void mounts_refresh(struct scheduler *scheduler, const char *context);

/* Ends them all, in use or not. With keep, they go on, for the next daemon. */
void mounts_end_all(struct scheduler *scheduler, bool keep);

/* One of the places where the context is mounted, or NULL. */
const char *mounts_find_context(const struct scheduler *scheduler, const char *context);

json_t *mounts_to_json(const struct scheduler *scheduler);
