/*
 * Publishes what commits need besides their own objects: LFS objects, and the commits of submodules. What
 * the context does not have either is no error. A map of needs is as walk_needs returns it.
 */
#pragma once

#include "worktree/common/worktree.h"

#define NEEDS_BYTES_MAX ((int64_t)64 << 30)

/* One publish's. Start with NEEDS_OF(the worktree). */
struct needs {
	const struct worktree *worktree;
	json_t *repositories[2]; /* in the private copy and in the context; NULL until they are searched */
	bool is_import;
	int64_t budget; /* of bytes. -EFBIG tells that it is spent. */
};

#define NEEDS_OF(of) ((struct needs){ .worktree = (of), .budget = NEEDS_BYTES_MAX })

void auto_needs_clear(struct needs *needs);

/* Durable. A fault names the object. */
int needs_publish(struct needs *needs, json_t *map, struct fault *fault);

/* The same for commits that are in the base already, the values of a ref map. Reads all their trees. */
int needs_catch_up(struct needs *needs, json_t *tips, struct fault *fault);

/* Before a private copy goes: gives the base the sound LFS objects that git lfs prune has taken from it. */
int needs_restore_lfs(struct worktree *worktree, struct fault *fault);

/*
 * Before a context goes: publishes the branches and tags of the worktree's submodules, which no commit of its
 * own may need. Adds {"STORE:BRANCH": sentence} to kept for each.
 */
int needs_keep_modules(const struct worktree *worktree, json_t *kept, struct fault *fault);
