/* Bringing a worktree's charges (objects/charges.h) in line with what the base and the private copy have. */
#pragma once

#include "worktree/objects/charges.h"

/*
 * Ends the charge for each object that has left the base, or that one of the base's own branches or tags has.
 * Notes which of the rest are shared, and saves. What can't be read stays charged.
 */
int review_run(struct charges *charges, struct fault *fault);

/*
 * Whether there are signs that a review would find something: the job has collected garbage, or with
 * looks_at_base, the base's branches have moved. It takes a few system calls, and can miss a change.
 */
bool review_is_due(const struct charges *charges, bool looks_at_base);

/* Takes the present state for reviewed, as it is while nothing is charged yet. */
void review_stamp(struct charges *charges);
