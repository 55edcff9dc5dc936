/* Building the private copy of the common directory, and reading its config and index. */
#pragma once

#include "worktree/checkout/checkout.h"
#include "worktree/common/worktree.h"

/* In the private copy: a folder for each repair, with whatever it replaced. */
#define WRECKAGE_DIR "wreckage"

/*
 * Writes all but the worktree's HEAD and index. ret is where the context has its branch, which is not where
 * the base has it if the two have diverged.
 */
int private_seed(struct worktree *worktree, git_oid *ret, struct fault *fault);

/* For a new worktree, after its checkout: writes those two, and the trusted index. */
int private_finish(struct worktree *worktree, struct checkout *checkout, struct fault *fault);

/* Single steps of those two, for a repair. What is in the place of a folder stays. */
int private_make_folders(const struct worktree *worktree, struct fault *fault);
int private_write_config(const struct worktree *worktree, const char *name, struct fault *fault);
int private_write_index(const struct worktree *worktree, struct checkout *checkout, struct fault *fault);

/* Undoes each chmod that keeps the owner out, as far as it can. */
void private_grant_access(const struct worktree *worktree);

/* Loads the job's index by way of a copy. -EBADMSG: it is damaged; -ENOTSUP: libgit2 may not know its form.
 */
int private_read_index(const struct worktree *worktree, git_index **ret, struct fault *fault);

/* The same for a config file, less what it includes. -ENOENT: there is none. */
int private_read_config(const struct worktree *worktree, const char *path, git_config **ret,
			struct fault *fault);
