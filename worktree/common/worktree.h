/* One context's worktree of one base, open and locked against other calls on any node. */
#pragma once

#include "worktree/common/base.h"

struct worktree {
	struct context *context; /* borrowed */
	struct base *base;
	const char *name;
	char *admin;       /* its name in GITDIR/worktrees, in the base and in the private copy alike */
	char *branch;      /* refs/heads/workfs/ID */
	int admin_fd;      /* the base's GITDIR/worktrees/ADMIN */
	int private_fd;    /* STATE/git/NAME. A job may have put anything there, and may still be at it. */
	int records_fd;    /* STATE/worktrees/NAME */
	int lock_fd;       /* covers all of the context's worktrees */
	json_t *manifest;  /* read under the lock */
	bool is_in_repair; /* the open repair (wreckage.h), if there is one, is this call's */
};

/* Opens one that is "ready". -ENOENT, with the remedy, if the context has none of that name. */
int worktree_open(struct context *context, const char *name, struct worktree **ret, struct fault *fault);
void worktree_close(struct worktree *worktree);
DEFINE_AUTO(worktree, worktree_close)

/* The two halves of worktree_open, for a worktree in any state or none. The first only locks, or gives NULL.
 */
struct worktree *worktree_lock(struct context *context, const char *name, struct fault *fault);
int worktree_attach(struct worktree *worktree, struct fault *fault);

/* Its entry in the manifest, or NULL. */
json_t *worktree_entry(const struct worktree *worktree);
bool worktree_is(const struct worktree *worktree, const char *state);
int worktree_check_ready(const struct worktree *worktree, struct fault *fault);

/* Writes the manifest. A NULL state drops the entry. */
int worktree_set_state(struct worktree *worktree, const char *state, struct fault *fault);

/* Opens the private copy and the records, made if need be. */
int worktree_open_state(struct worktree *worktree, struct fault *fault);

/* The absolute path of a file in its records. */
char *worktree_record_path(const struct worktree *worktree, const char *name, char path[PATH_MAX]);

/* WORKTREE (helper.h). */
int worktree_describe(struct worktree *worktree, json_t **ret, struct fault *fault);

/* The commit of the trusted HEAD: the job's, as last published. Returns 1 if it is detached. */
int worktree_trusted_head(const struct worktree *worktree, git_oid *ret, struct fault *fault);
