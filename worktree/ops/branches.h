#pragma once

#include "worktree/common/worktree.h"

/*
 * [{"name", "commit", "ref", "ref_commit"}...] for the branches that a context has made, moved or checked
 * out, and its own. ref is where the base has one, or null. ref_commit differs from commit until a publish.
 */
int branches_describe(struct worktree *worktree, json_t **ret, struct fault *fault);
