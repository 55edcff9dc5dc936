/*
 * Trusted git and a job's git share a worktree's files, but not its index. So what a person has committed
 * there would look to a job like uncommitted work, which its git clean or git reset --hard would remove.
 */
#pragma once

#include "sched/context/context-state.h"

/* Before a job starts or an export: has the job's git take in such commits. It blocks. A failure is logged,
 * and tried again. */
void trusted_commits_take_in(struct context_state *state);

/* The same for a context that is not active, such as a fork's source. */
void trusted_commits_take_in_unleased(const struct node *node, const struct context *context);
