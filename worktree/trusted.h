/* The trusted HEAD and index of a worktree, which follow the job's HEAD. */
#pragma once

#include "worktree/exchange.h"

/* Before exchange_pin: if a trusted user has committed on a detached HEAD that is to move, wants that pinned.
 */
int trusted_prepare(struct exchange *exchange, struct fault *fault);

/* After the base's refs have moved. Does nothing unless the job's HEAD has, or can be attached again. */
int trusted_follow(struct exchange *exchange, struct fault *fault);
