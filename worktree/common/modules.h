/* The repositories of submodules, as git lays them out in the "modules" of a git folder. */
#pragma once

#include "worktree/common/base.h"

#define MODULES_NAME "modules"
#define MODULE_WORKTREE_SETTING "\n\tworktree = "

/* Takes core.worktree out of a config. Git then goes by the .git file that led it to the repository. */
int module_unlink(int git_fd, struct fault *fault);

/*
 * Moves the submodules that trusted git made in a context's worktree from its admin folder to a new folder in
 * MODULES_DIR, and adds {PATH: sentence} to kept, which may be NULL.
 */
int modules_set_aside(const struct base *base, const char *context_id, json_t *kept, struct fault *fault);
