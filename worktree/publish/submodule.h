/*
 * Publishing from a submodule's repository. Its commits go to a bare repository of the context's own in the
 * base, the store, with a branch for each. They are kept apart because their history may be shallow.
 *
 * A submodule is a worktree whose private copy is that repository and whose base is the store, so that the
 * same code reads, verifies and delivers its objects. Only objects and ids pass from one to the other. The
 * store borrows from the base's pool (pool.h), and adds to it what it gets.
 */
#pragma once

#include "worktree/objects/walk.h"

#define SUBMODULE_STORE_FORMAT MODULES_DIR "/%s.git" /* for a context's id */

#define ALTERNATES_FILE "objects/info/alternates"
#define NESTING_MAX 16

struct submodule {
	const struct base *pooling; /* the base; NULL for an archive, which has no pool */
	struct worktree worktree;
	struct base store;
	struct intake *intake;
	struct walk *walk;
	struct walk *upstream; /* has seen the commits that a remote on another host has */
	json_t *shallow;       /* its keys are the repository's shallow commits */
	json_t *cut;           /* and those that are copied without their parents */
};

/* Returns 1 if the store has the commit already, or 0. */
int submodule_is_published(const struct worktree *worktree, const char *commit, struct fault *fault);

/* git_fd stays the caller's. Submodules that are open at once must have different depths. */
int submodule_open(const struct worktree *worktree, int git_fd, int depth, struct submodule **ret,
		   struct fault *fault);
void submodule_close(struct submodule *submodule);
DEFINE_AUTO(submodule, submodule_close)

/* Whether a remote on another host has the commit, as far as the repository knows. */
bool submodule_is_upstream(const struct submodule *submodule, const git_oid *commit);

/* Once: durably gives the store what has been walked, and a branch for each key of commits. */
int submodule_commit(struct submodule *submodule, json_t *commits, struct fault *fault);

/* Adds each commit that has a branch in a store to a map, as a key of null. */
int submodule_list_store(int store_fd, json_t *map, struct fault *fault);

/* Has a store borrow from the pool, and the pool take its objects, unless that is so already. */
int submodule_pool_store(const struct base *base, int store_fd, struct fault *fault);

/* Gives a new git folder a store's branches for the keys of commits, and nothing else. */
int submodule_write_branches(int dir_fd, json_t *commits, struct fault *fault);

/* For reading the repository git_fd as a private copy whose base is the pool. It owns nothing. */
static inline struct worktree submodule_as_worktree(const struct worktree *worktree, struct base *pool,
						    int git_fd)
{
	struct worktree module = *worktree;

	module.base = pool;
	module.admin = NULL;
	module.private_fd = git_fd;
	return module;
}
