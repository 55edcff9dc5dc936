/* What a private copy takes from its base, found by looking at the copy itself. */
#pragma once

#include "worktree/common/worktree.h"

/*
 * The objects at which the private copy's refs, reflogs, index and operations in progress leave its own
 * objects: {ID: true if it is surely needed, false if it only looks like an id}. The base may lack them.
 */
int borrowed_list(const struct worktree *worktree, json_t **ret, struct fault *fault);

/* The same without ORIG_HEAD, which names what the last reset dropped. git gc doesn't keep that either. */
int borrowed_list_lasting(const struct worktree *worktree, json_t **ret, struct fault *fault);
