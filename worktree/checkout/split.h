/*
 * A worktree's own files may be laid out as a git folder, as a test's fixture is. A view splits that like any
 * other (fs/view/gate/git-dir.h), so some of the files that the job's index names are stored under other
 * names.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Where the file that jobs see at path is stored. Returns 0 or -ENAMETOOLONG. */
int split_stored_path(int root_fd, const char *path, char ret[PATH_MAX]);

/* What jobs call an entry of a folder, or NULL if it is only trusted git's or the view's. */
const char *split_shown_name(int dir_fd, const char *name);

/* For such an entry: whether the view made it, so that it holds nobody's work. */
bool split_is_generated(int dir_fd, const char *name);
