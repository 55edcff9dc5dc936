/*
 * How a lease passes between nodes that both have work for a context.
 *
 * The node that wants it says so to the holder, and keeps trying the lock. The holder takes no further job,
 * finishes those that it has accepted, releases the lease, and leaves it alone until someone else has had
 * it. So no accepted job ever changes nodes, and neither node starves.
 */
#pragma once

#include "sched/core/node.h"

struct active_context;
struct active_contexts;

/* Embed it. Whoever waits holds the active context. */
struct lease_wait {
	struct list link;
	struct caller *caller; /* optional: the wait ends if it leaves */
	unsigned open_flags;
	bool if_idle; /* rather be refused than wait for the holder's jobs */
	/* Unless it is 0, the wait also ends once another node has the lease under any other generation. */
	int64_t generation;
	/* Without a fault, the lease was ours a moment ago, or has that new holder. */
	void (*resume)(struct lease_wait *wait, const struct fault *fault);
};

/* An active context's share of this. */
struct handover {
	struct list waits;     /* for the lease, in order of arrival */
	struct list held_back; /* jobs that came after we were asked for it */
	struct loop_timer timer;
	bool is_trying, is_asking;
	int64_t asked_us, asked_generation, silent_since_us;
	bool is_yielding;
	bool is_marked; /* see lease_mark_live */
};

void handover_wait(struct active_context *active, struct lease_wait *wait);

/* Takes a wait out of either list, without resuming it. */
void handover_cancel(struct active_context *active, struct lease_wait *wait);

/* Ends every wait with the fault. */
void handover_fail(struct active_context *active, const struct fault *fault);

/* Call when one of the lease's users has left, or a mount has come: releases the lease if that is now due. */
void handover_settle(struct active_context *active);

/* The first job that has a receipt and has not ended here, or NULL. It looks only at memory. */
const char *handover_live_job(const struct active_contexts *contexts, const char *context);

/* Begins to hand the lease to another node, unless it must stay. See if_idle above. */
int handover_grant(struct active_context *active, bool if_idle, struct fault *fault);

/*
 * Answers another node's request for a lease. A node of another version can't have its call served here, so
 * any other message is taken as a request for the lease if that is idle.
 */
void handover_answer(struct active_contexts *contexts, const json_t *request, struct caller *caller);
