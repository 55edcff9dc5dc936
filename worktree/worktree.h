/* One context's worktree of one base, open and locked against other calls on any node. */
#pragma once

#include "worktree/base.h"

struct worktree {
	struct context *context; /* borrowed */
	struct base *base;
	const char *name;
	char *admin;    /* its name in GITDIR/worktrees, in the base and in the private copy alike */
	char *branch;   /* refs/heads/workfs/ID */
	int admin_fd;   /* the base's GITDIR/worktrees/ADMIN */
	int private_fd; /* STATE/git/NAME. A job may have put anything there, and may still be at it. */
	int records_fd; /* STATE/worktrees/NAME */
	int lock_fd;
};

/* Opens one that is "ready". -ENOENT, with the remedy, if the context has none of that name. */
int worktree_open(struct context *context, const char *name, struct worktree **ret, struct fault *fault);
void worktree_close(struct worktree *worktree);
DEFINE_AUTO(worktree, worktree_close)
