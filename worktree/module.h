/*
 * Publishing from a submodule's repository. Its commits go to a bare repository of the context's own in the
 * base, the store, with a branch for each. They are kept apart because their history may be shallow.
 *
 * A module is a worktree whose private copy is that repository and whose base is the store, so that the
 * same code reads, verifies and delivers its objects. Only objects and ids pass from one to the other.
 */
#pragma once

#include "worktree/walk.h"

#define MODULE_STORE_FORMAT MODULES_DIR "/%s.git" /* for a context's id */

struct module {
	struct worktree worktree;
	struct base store;
	struct intake *intake;
	struct walk *walk;
	struct walk *upstream; /* has seen the commits that a remote on another host has */
	json_t *shallow;       /* its keys are the repository's shallow commits */
	json_t *cut;           /* and those that are copied without their parents */
};

/* Returns 1 if the store has the commit already, or 0. */
int module_is_published(const struct worktree *worktree, const char *commit, struct fault *fault);

/* git_fd stays the caller's. Modules that are open at once must have different depths. */
int module_open(const struct worktree *worktree, int git_fd, int depth, struct module **ret,
		struct fault *fault);
void module_close(struct module *module);
DEFINE_AUTO(module, module_close)

/* Whether a remote on another host has the commit, as far as the repository knows. */
bool module_is_upstream(const struct module *module, const git_oid *commit);

/* Once: durably gives the store what has been walked, and a branch for each key of commits. */
int module_commit(struct module *module, json_t *commits, struct fault *fault);
