/* One context's worktree of one base, open and locked against other calls on any node. */
#pragma once

#include "worktree/common/base.h"

#define REPAIR_MARK "repairing" /* in the records, while a repair is open */

struct worktree {
	struct context *context; /* borrowed */
	struct base *base;
	const char *name;
	char *admin;      /* its name in GITDIR/worktrees, in the base and in the private copy alike */
	char *branch;     /* refs/heads/workfs/ID */
	int admin_fd;     /* the base's GITDIR/worktrees/ADMIN */
	int private_fd;   /* STATE/git/NAME. A job may have put anything there, and may still be at it. */
	int records_fd;   /* STATE/worktrees/NAME */
	int lock_fd;      /* covers all of the context's worktrees */
	json_t *manifest; /* read under the lock */
	struct charges *charges; /* while a publish runs: what the base gets is entered there */
	bool is_in_repair;       /* the open repair (wreckage.h), if there is one, is this call's */
};

/* Opens one that is "ready". -ENOENT, with the remedy, if the context has none of that name. */
int worktree_open(struct context *context, const char *name, struct worktree **ret, struct fault *fault);
void worktree_close(struct worktree *worktree);
DEFINE_AUTO(worktree, worktree_close)

/* The two halves of worktree_open, for a worktree in any state or none. The first only locks, or gives NULL.
 */
struct worktree *worktree_lock(struct context *context, const char *name, struct fault *fault);
int worktree_attach(struct worktree *worktree, struct fault *fault);

/* Calls visit for each in the manifest, locked but not attached, and stops at its first error. */
int worktrees_each(struct context *context,
		   int (*visit)(struct worktree *worktree, void *data, struct fault *fault), void *data,
		   struct fault *fault);

/* Its entry in the manifest, or NULL. */
json_t *worktree_entry(const struct worktree *worktree);
bool worktree_is(const struct worktree *worktree, const char *state);
bool worktree_has_open_repair(const struct worktree *worktree);
int worktree_check_ready(const struct worktree *worktree, struct fault *fault);

/* Writes the manifest. A NULL state drops the entry. */
int worktree_set_state(struct worktree *worktree, const char *state, struct fault *fault);

/* Opens the private copy and the records, made if need be. */
int worktree_open_state(struct worktree *worktree, struct fault *fault);

/* Opens the folder of its files. */
int worktree_open_files(const struct worktree *worktree);

/* The absolute path of a file in its records. */
char *worktree_record_path(const struct worktree *worktree, const char *name, char path[PATH_MAX]);

/* The path of an entry of its admin folder, from either side's git folder. Valid until the end of the block.
 */
#define ADMIN_PATH(worktree, name) worktree_admin_path((worktree), (name), (char[PATH_MAX]){ 0 })
const char *worktree_admin_path(const struct worktree *worktree, const char *name, char path[PATH_MAX]);
