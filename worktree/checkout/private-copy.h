/* Building the private copy of the common directory. */
#pragma once

#include "worktree/checkout/private-config.h"
#include "worktree/common/worktree.h"

#define SPARSE_FILE "info/sparse-checkout"

/* For a new worktree whose files git has written to files_fd: gives the private index any stat data that it
 * lacks, and makes the trusted one from it.
 */
int private_share_index(const struct worktree *worktree, int files_fd, struct fault *fault);

/* In a trusted index, marks the files that the job's sparse checkout lacks, which would show as deleted. */
void private_share_sparseness(const struct worktree *worktree, git_index *trusted);

/* Single steps, for a seed or a repair. What is in the place of a folder stays. */
int private_make_folders(const struct worktree *worktree, struct fault *fault);
int private_write_index(const struct worktree *worktree, const git_oid *commit, struct fault *fault);

/* Undoes each chmod that keeps the owner out, as far as it can. */
void private_grant_access(const struct worktree *worktree);
