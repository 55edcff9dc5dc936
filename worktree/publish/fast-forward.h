/* Fast-forwards the branch that a job has checked out, where no file has to be written. */
#pragma once

#include "worktree/publish/exchange.h"

/* -EBUSY unless the commit is ahead of the job's. */
int fast_forward_check(const struct exchange *exchange, const char *commit, struct fault *fault);

/*
 * Moves the index and then the ref, under git's locks, to a commit that trusted git has made from the
 * worktree's files. -EBUSY: it is not one, or the job has staged something in its way.
 */
int fast_forward_index(struct exchange *exchange, const char *commit, struct fault *fault);
