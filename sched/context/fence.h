/*
 * Stops a node's writing when it can't be sure of a lease. Network storage takes a lock away from a client
 * that it hasn't heard from, and doesn't say so. So while a context has jobs its lease is confirmed at
 * intervals, and if that fails or takes lease_timeout_seconds, its jobs are killed, and their view takes no
 * more changes from them.
 *
 * Afterwards, and after a crash, the node takes the lease once more: only it can prove that those jobs are
 * gone.
 */
#pragma once

#include "sched/core/node.h"

struct active_context;
struct active_contexts;

/* An active context's share of this. */
struct fence {
	struct loop_timer timer; /* until the next confirmation, or the deadline of the one under way */
	struct task task;
	struct fault fault;
	int status;
	bool is_confirming;
	bool is_down; /* its jobs have been killed, and the lease is not yet released */
};

/* Call when the active context gets a user of its lease. */
void fence_watch(struct active_context *active);

void fence_drop(struct active_context *active, const struct fault *cause);

/* The release of the active context's lease is on its way. */
void fence_released(struct active_context *active);

/* Settles the contexts that this runtime folder's last daemon had jobs in when it died. */
void fence_reclaim_all(struct active_contexts *contexts);
