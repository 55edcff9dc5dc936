/*
 * Jobs that await approval. Such a job is only a row in receipts.db: no daemon holds anything for it, so
 * whoever reads the row is the one to notice that it has expired.
 *
 * Every change is made by the lease's holder, in the context's lane, which is what decides a race.
 */
#pragma once

#include "sched/context/context-state.h"

/* A receipt's "approval". A NULL via is HTTP or a command. For the loop: approval_sign completes it. */
int approval_new(const struct node *node, const struct caller *caller, bool approves, const char *via,
		 json_t **ret, struct fault *fault);

/* The rest may block. */

/* Looks up the name of a decider who has only a uid. */
void approval_sign(json_t *approval);

/* Ends a pending job whose time is up. The receipt changes even if the volume refuses the commit. */
void approval_expire(struct context_state *state, struct receipt *receipt);

/* The number of pending jobs, once those that are due have expired. */
int approvals_count(struct context_state *state, struct fault *fault);

/* Makes the receipt a pending one, without storing it. -EAGAIN: too many are pending. */
int approval_request(struct context_state *state, struct receipt *receipt, struct fault *fault);

/* -EALREADY, with what became of the job, unless it is pending. */
int approval_check_pending(const struct receipt *receipt, struct fault *fault);

/* Stores a pending job as rejected. Repeating it does nothing. */
int approval_reject(struct context_state *state, struct receipt *receipt, json_t *approval,
		    struct fault *fault);

/* Stores the job as canceled, if it is pending. */
int approval_cancel(struct context_state *state, struct receipt *receipt, struct fault *fault);
