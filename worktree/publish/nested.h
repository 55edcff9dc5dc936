/* Finds the repositories that a job has made, by what they hold. Follows no link, and opens no file. */
#pragma once

#include "worktree/common/git.h"

/*
 * Returns an array of the paths of the git folders beneath dir_fd, those of their submodules included. The
 * paths need not be UTF-8. -E2BIG: there are too many entries or repositories.
 */
int nested_find(int dir_fd, json_t **ret, struct fault *fault);
