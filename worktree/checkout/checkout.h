/*
 * Real git writes a worktree's files, by checkout.sh, in the context's sandbox. These make the ORDERs
 * (helper.h) by which the daemon runs it.
 */
#pragma once

#include "fs/view/common/rules.h"
#include "worktree/common/worktree.h"

#define CHECKOUT_ENTRIES_MAX 5000000
#define CHECKOUT_DEPTH_MAX 512
#define SPARSE_FOLDERS_MAX 1000
#define EXEMPT_PATHS_MAX 100000

/*
 * For a new worktree whose private HEAD is at commit, by the request's "sparse" and "carry". Refuses a tree
 * that is not safe, or is past the limits.
 */
int order_add(const struct worktree *worktree, const json_t *request, const git_oid *commit, json_t **ret,
	      struct fault *fault);

/* Returns an array of those that fast-forward the branch that is checked out. rules may be NULL. */
int orders_forward(const struct worktree *worktree, const struct rules *rules, const char *branch,
		   const char *from, const char *to, json_t **ret, struct fault *fault);

/* What the rules, which may be NULL, deny at a path within the worktree. */
unsigned worktree_path_denied(const struct worktree *worktree, const struct rules *rules, const char *path);
