/* Keeps jobs' git from tripping over tracked files that jobs may not read: see worktree/checkout/shield.h. */
#pragma once

#include "sched/context/context-state.h"

/*
 * For the lane. Calls the git helper for each worktree whose index or rules have changed, if a rule denies
 * reading or once did. It logs a failure. Returns whether an index may have been replaced.
 */
bool shields_follow(struct context_state *state, const struct policy *policy);
