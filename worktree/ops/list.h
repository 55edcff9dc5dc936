/* worktree.list, and how the other operations describe a worktree. */
#pragma once

#include "worktree/common/worktree.h"

/* WORKTREE (helper.h). */
int worktree_describe(struct worktree *worktree, json_t **ret, struct fault *fault);
