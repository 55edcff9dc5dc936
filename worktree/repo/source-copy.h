/* Taking objects from a repository on this machine by copying its files, which needs no walk of history. */
#pragma once

#include "worktree/common/git.h"

/*
 * Gives to every object file that from has or borrows, and marks where the new history is cut short.
 * No inode is shared. Unless is_durable, the caller must flush the files.
 */
int source_copy_objects(git_repository *from, git_repository *to, bool is_durable, struct fault *fault);
