/* The config of the private copy. */
#pragma once

#include "worktree/common/worktree.h"

/* Writes a new one under that name, for a seed or a repair. */
int private_write_config(const struct worktree *worktree, const char *name, struct fault *fault);

/* Loads a config file by way of a copy, less what it includes. -ENOENT: there is none; -EBADMSG: it is
 * damaged. */
int private_read_config(const struct worktree *worktree, const char *path, git_config **ret,
			struct fault *fault);
