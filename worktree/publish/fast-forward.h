/* Fast-forwards the branch that a job has checked out, with its index and files. */
#pragma once

#include "worktree/publish/exchange.h"

/*
 * Checks everything under git's locks before it changes anything, and follows no link. A fault says why it
 * was not safe. Files move first, then the index, then the ref, so a second try finishes an interrupted one.
 */
int fast_forward_checkout(struct exchange *exchange, const char *commit, struct fault *fault);

/* The same without the files, for a commit that trusted git has made from them. -EBUSY: it is not one. */
int fast_forward_index(struct exchange *exchange, const char *commit, struct fault *fault);
