/* The config and hooks of the private copy, and of the submodules' repositories in it. */
#pragma once

#include "worktree/common/worktree.h"

/* Writes a new one under that name, for a seed or a repair. */
int private_write_config(const struct worktree *worktree, const char *name, struct fault *fault);

/* Loads a config file by way of a copy, less what it includes. -ENOENT: there is none; -EBADMSG: it is
 * damaged. */
int private_read_config(const struct worktree *worktree, const char *path, git_config **ret,
			struct fault *fault);

/* The same for a text, which it changes. */
int private_parse_config(const struct worktree *worktree, char *text, git_config **ret, struct fault *fault);

/* For a submodule, whose repository is the private_fd. lender is the path of the base's; it and url may be
 * NULL. */
int private_write_module_config(const struct worktree *module, const char *lender, const char *url,
				struct fault *fault);

/* The URL that a new config has for "origin". It is malloc'd, or NULL. */
char *private_origin_url(const struct worktree *worktree);

/* The settings of the LFS filter that suits this node. */
const char *private_lfs_filter(void);

/* Adds what is missing of git lfs install: the filter, and the hook that sends the content with a push. */
int private_add_lfs(const struct worktree *worktree, struct fault *fault);

/* If the base's core.hooksPath is a folder of the tree, as husky's is, adds hooks that run the ones there. */
int private_add_tree_hooks(const struct worktree *worktree, struct fault *fault);
