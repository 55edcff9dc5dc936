/* Finding work that removing a worktree would lose. In doubt, it says that there is some. */
#pragma once

#include "worktree/worktree.h"

/*
 * After a publish, whose account is published. files_fd is the worktree's folder, or -1 if it is gone.
 * -ENOTEMPTY names the first thing that it finds.
 */
int unsaved_check(struct worktree *worktree, int files_fd, const json_t *published, struct fault *fault);
