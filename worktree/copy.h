/* Building the private copy of the common directory, and mending it after a job has wrecked it. */
#pragma once

#include "worktree/checkout.h"
#include "worktree/worktree.h"

/* In the private copy: a folder for each repair, with whatever it replaced. */
#define WRECKAGE_DIR "wreckage"

/*
 * Writes all but the worktree's HEAD and index. ret is where the context has its branch, which is not where
 * the base has it if the two have diverged.
 */
int copy_seed(struct worktree *worktree, git_oid *ret, struct fault *fault);

/* For a new worktree, after its checkout: writes those two, and the trusted index. */
int copy_finish(struct worktree *worktree, struct checkout *checkout, struct fault *fault);

/* Starts again from what was published. The job's objects stay in place if keeps_objects. */
int copy_rebuild(struct worktree *worktree, bool keeps_objects, struct fault *fault);

/*
 * After a publish, whose head is given, replaces what git needs and publishing does not, if it is damaged.
 * Returns 1 if it had to, or 0.
 */
int copy_mend(struct worktree *worktree, const char *head, struct fault *fault);

/* Undoes each chmod that keeps the owner out, as far as it can. */
void copy_grant_access(const struct worktree *worktree);

/* Loads the job's index by way of a copy. -EBADMSG: it is damaged; -ENOTSUP: libgit2 may not know its form.
 */
int copy_read_index(const struct worktree *worktree, git_index **ret, struct fault *fault);
