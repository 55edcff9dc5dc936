/* Finding work that removing a worktree would lose. In doubt, it says that there is some. */
#pragma once

#include "base/buffer.h"
#include "worktree/common/worktree.h"

/*
 * After a publish, whose report is published. files_fd is the worktree's folder, or -1 if it is gone.
 * -ENOTEMPTY names the first thing that it finds. Either way it appends to ignored the path of each ignored
 * file, with a NUL. A folder that is ignored as a whole stands for its files.
 */
int unsaved_check(struct worktree *worktree, int files_fd, const json_t *published, struct buffer *ignored,
		  struct fault *fault);

/* For a diff, one at a time: whether a submodule's folder is at that commit, with nothing changed or added.
 */
bool submodule_is_clean(const struct worktree *worktree, int dir_fd, const char *name, const git_oid *commit);
