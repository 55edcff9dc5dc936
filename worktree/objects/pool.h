/*
 * A base's pool, GITDIR/workfs-pool: the objects of its submodules, as hard links to those of its own modules
 * and of the contexts' stores (submodule.h). The stores and the contexts' submodules have it as an alternate.
 *
 * So one route lends every submodule without its config, and no git gc takes away what is lent. The pool has
 * no refs, and only grows. Its "shallow" lists the commits whose parents it lacks.
 */
#pragma once

#include "worktree/common/base.h"

/* Returns 1 and opens it as a base, or 0 if there is none. Start with POOL_NONE. */
int pool_open(const struct base *base, struct base *pool, struct fault *fault);
void auto_pool_close(struct base *pool);

#define POOL_NONE ((struct base){ .git_fd = -1 })

/* Whether a pool, which need not be open, has the object. */
bool pool_has(const struct base *pool, const char *hex);

/* Durably adds the objects of a trusted git folder, and makes the pool if need be. Takes a lock of its own.
 */
int pool_add(const struct base *base, int git_fd, struct fault *fault);

/* Gives to_fd a file of from_fd, as a hard link or else as a copy, unless it has that name. It may be gone.
 */
int pool_link(int from_fd, const char *from, int to_fd, const char *name);
