/*
 * Lends a context the LFS objects and submodules that its base has, so that plain git needs no network.
 *
 * A submodule gets the repository that git submodule update would clone, with the base's pool (pool.h) as an
 * alternate. An LFS object gets a hard link in the trusted admin folder, which git lfs prune leaves alone,
 * and a symbolic link to that where git-lfs looks for it. Git LFS would copy from an alternate, and doesn't
 * push from one. All these paths lead through BORROWED_LINK in the private copy.
 */
#pragma once

#include "base/buffer.h"
#include "worktree/common/worktree.h"
#include "worktree/objects/charges.h"
#include "worktree/objects/pool.h"

/* After the private copy has got its refs. It only adds, as far as the quota has room, and can be repeated
 * beside a running job. */
int lend_all(struct worktree *worktree, struct fault *fault);

/* Only puts all that contexts have published of submodules in the pool, and among the lent LFS objects. */
int lend_stores(struct worktree *worktree, struct fault *fault);

/* Keeps for it the LFS objects that another context has been lent, if that has a worktree of the base. */
int lend_as_to(const struct worktree *worktree, const char *other_id, struct fault *fault);

/* The rest is for its own files. */

struct lending {
	struct worktree *worktree;
	struct base pool;
	json_t *stored;     /* from each commit of a store with LFS objects to a map of those (lfs_list) */
	struct amount room; /* in the quota */
	int module_count;
	struct buffer clones; /* the text of CLONES_CONFIG */
};

/* The private copy, or a submodule's repository in it. */
struct borrower {
	struct worktree worktree; /* its private_fd is that repository, and its base has the objects */
	const char *path;         /* from the private copy: "", or with a final slash */
	int lender_fd;            /* the base's git folder for it, or negative */
	const char *lender_path;  /* from the base's, in the form of path */
	char *url;                /* of its remote, or NULL */
	json_t *tips;             /* its keys are the commits that it may check out, the likeliest first */
	int depth, number;        /* both are 0 for the private copy */
};

/* Takes the cost from the room, if it fits. */
bool lend_spend(struct lending *lending, struct amount cost);

/* Writes the way from a folder of the borrower, which has so many names, to BORROWED_LINK. */
void borrower_way(const struct borrower *borrower, int names, char way[PATH_MAX]);

/* Lends it its lender's LFS objects, and those in more, which have been kept. */
int lend_lfs(struct lending *lending, const struct borrower *borrower, json_t *more, struct fault *fault);

/* Lends it the submodules of its tips, at any depth. */
int lend_modules(struct lending *lending, const struct borrower *borrower, struct fault *fault);
