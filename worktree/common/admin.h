/* A worktree's folder in its base, GITDIR/worktrees/ADMIN. Git ignores it until it has a gitdir file. */
#pragma once

#include "worktree/common/base.h"

/* Whether a worktree that is not ours has the folder's name. */
bool admin_is_foreign(const struct base *base, const char *context_id);

/* Refuses if a worktree that is not ours has the folder's name, or has the context's branch checked out. */
int admin_check_free(const struct base *base, const char *context_id, struct fault *fault);

/* Makes or completes the folder, locked and on the context's branch, and opens it. It writes no index. */
int admin_make(const struct base *base, const char *context_id, struct fault *fault);

/* Has trusted git ignore the git folders of nested repositories, which git clean would delete and git add
 * stage. */
void admin_exclude_nested(const struct base *base);

/* Removes the folder, unless it is someone else's. */
int admin_clear(const struct base *base, const char *context_id, struct fault *fault);
