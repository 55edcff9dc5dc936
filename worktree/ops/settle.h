/*
 * Adding and removing are each all or nothing. The manifest records the intent, and one rename commits: of
 * the files, between the context and the staging folder, a name beside the private copy.
 *
 *     adding      committed if the records have STAGED_MARK and the staging folder is empty
 *     removing    committed if the staging folder is taken, or the records are gone
 */
#pragma once

#include "worktree/common/worktree.h"

#define STAGED_MARK "staged"

/* A key of an "adding" entry: the commit at which it creates the branch. */
#define NEW_BRANCH_KEY "new_branch"

/*
 * A key of a "removing" entry: the folder of the context that takes the worktree's ignored files from the
 * staging folder. IGNORED_LIST, in the records, has their paths, each with a NUL.
 */
#define IGNORED_TO_KEY "ignored_to"
#define IGNORED_LIST "ignored"

/* For base_lock. Keeps a prune from clearing what a new context of the same id is adding. */
#define ADMIN_LOCK "admin"

/* Leaves a locked worktree "ready" or gone, whichever its commit says. Needs only worktree_lock. */
int settle_one(struct worktree *worktree, struct fault *fault);
