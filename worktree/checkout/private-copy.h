/* Building the private copy of the common directory. */
#pragma once

#include "worktree/checkout/checkout.h"
#include "worktree/checkout/private-config.h"
#include "worktree/common/worktree.h"

/* For a new worktree, after its seed (publish.h) and its checkout: writes its HEAD and both sides' indexes.
 */
int private_finish(struct worktree *worktree, struct checkout *checkout, struct fault *fault);

/* Single steps, for a seed or a repair. What is in the place of a folder stays. */
int private_make_folders(const struct worktree *worktree, struct fault *fault);
int private_write_index(const struct worktree *worktree, struct checkout *checkout, struct fault *fault);

/* Undoes each chmod that keeps the owner out, as far as it can. */
void private_grant_access(const struct worktree *worktree);
