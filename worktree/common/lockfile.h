/*
 * Git's way to replace a file: create PATH.lock, fill it, and rename it. Follows no link.
 *
 * Each lock is first noted in the worktree's records, so that the next call can tell a lock that our own
 * crash left from one that somebody's git holds. With a records_fd of -1, none is noted.
 */
#pragma once

#include <limits.h>

#include "worktree/common/worktree.h"

enum side {
	SIDE_BASE,
	SIDE_PRIVATE,
};

/* Start with { 0 }. */
struct lockfile {
	const struct worktree *worktree; /* NULL unless it is held */
	int slot, dir_fd, fd;
	bool skips_flush; /* the holder may set it, for a file whose loss costs no work */
	char name[NAME_MAX + 1];
};

static inline int side_fd(const struct worktree *worktree, enum side side)
{
	return side == SIDE_BASE ? worktree->base->git_fd : worktree->private_fd;
}

/* path is relative to the side's git folder. -EBUSY: somebody else kept it for two seconds. */
int lockfile_take(struct lockfile *lock, const struct worktree *worktree, enum side side, const char *path,
		  struct fault *fault);

/* Durably replaces the file, and lets go. modified may be NULL. */
int lockfile_commit(struct lockfile *lock, const void *data, size_t size, const struct timespec *modified,
		    struct fault *fault);

void auto_lockfile_drop(struct lockfile *lock);

/* Removes what a crash left. Call it before taking any. */
void lockfiles_recover(const struct worktree *worktree);
