/* A git folder's file "shallow", which lists the commits whose parents it does without. */
#pragma once

#include "worktree/common/lockfile.h"

/* Makes the commits in a git folder's "shallow" keys of set. */
int shallow_read(int git_fd, json_t *set, struct fault *fault);

/* Writes the keys of set as the file of a new git folder, unless there are none. */
int shallow_write(int git_fd, json_t *set, struct fault *fault);

/* Adds them to one side's file, under git's lock. */
int shallow_add(const struct worktree *worktree, enum side side, json_t *set, struct fault *fault);
