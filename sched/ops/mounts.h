/* The views that "workfs mount" shows to pods and other tools. */
#pragma once

#include "sched/ops/scheduler.h"

/* Creates the context on first use, and answers once it is mounted. options->volume_path is not used. */
int mounts_add(struct scheduler *scheduler, const struct view_options *options, struct caller *caller,
	       struct fault *fault);

/* Refuses a mount that is in use, and answers once its server has ended and its commits are published. */
int mounts_remove(struct scheduler *scheduler, const char *path, struct caller *caller, struct fault *fault);

/* The context's worktrees have changed. Other nodes' mounts notice within a second. */
void mounts_refresh(struct scheduler *scheduler, const char *context);

/* Ends them all, in use or not. */
void mounts_end_all(struct scheduler *scheduler);

/* One of the places where the context is mounted, or NULL. */
const char *mounts_find_context(const struct scheduler *scheduler, const char *context);

json_t *mounts_to_json(const struct scheduler *scheduler);
