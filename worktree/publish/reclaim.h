/* Giving a context back the room that its dropped commits take in the base. */
#pragma once

#include "worktree/common/worktree.h"

/*
 * After a publish. Pins only what the context can still reach, so that the base's git gc may remove the rest,
 * and reviews the charges. While the context has a step that could be undone, the pins stay as they are.
 */
int reclaim_run(struct worktree *worktree, struct fault *fault);
