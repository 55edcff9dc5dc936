/* The commit at which a worktree's branch began, which is what its diff compares with. */
#pragma once

#include "worktree/common/worktree.h"

#define START_RECORD "start" /* in the records */

/* Takes a commit in hex. */
int start_record(const struct worktree *worktree, const char *commit, struct fault *fault);

/*
 * A branch that was there before its worktree has no record, and nor has an earlier version's. It began where
 * it parts from the base's HEAD, or failing that, where its reflog does.
 */
int start_find(const struct worktree *worktree, git_oid *ret, struct fault *fault);
