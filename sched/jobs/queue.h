/*
 * A node's jobs, and which of them starts next.
 *
 * Within a context, ordinary jobs run one at a time, in order. A parallel job stands outside that order: it
 * waits for none of them, and none waits for it. Between contexts, a free slot goes to the one that has the
 * fewest jobs running, and among those to the one that has waited longest. The last reserved_job_slots are
 * only for contexts that have none running. A stateless job counts as the context's whose id it has.
 *
 * A background job takes no slot and never waits. It has limits of its own, past which it is refused.
 */
#pragma once

#include <sys/socket.h>

#include "sched/context/active-context.h"
#include "sched/helpers/trust.h"

#define STATELESS_ID "stateless" /* for a job that names no context */

struct job;

struct jobs {
	struct node *node;
	struct active_contexts *contexts;
	struct files *files;
	struct list busy_queues; /* those with a queued job, longest without a turn first */
	struct list running;     /* by slot.running_link */
	int64_t running_count, queued_count, background_count;
	struct list spares; /* spare.h; oldest first */
	int64_t spare_count;
	struct trust trust;
	json_t *listeners; /* as in sched/egress/protocol.h; or NULL */
};

/* One context's jobs. It lasts from the first of them for as long as the context is active. */
struct job_queue {
	struct jobs *jobs;
	struct active_context *active;
	struct list members; /* in order of submission */
	struct list busy_link;
	int64_t running_count, queued_count;
	bool serial_job_runs, has_run_job;
	struct spare *spare;        /* or NULL */
	struct loopback *loopback;  /* from its first sandbox on */
	struct list output_buffers; /* output-buffer.h */
};

struct job_slot {
	struct job_queue *queue;
	struct list link, running_link;
	struct look_wait policy_wait; /* it has its slot, and will be judged again */
	bool is_parallel, is_background, is_running;
	int64_t background_in_context, background_on_node; /* before it, when it was admitted */
	bool is_uncounted; /* it is a checkout, or the queue was full and it will be refused */
};

void jobs_init(struct jobs *jobs, struct active_contexts *contexts);
void jobs_clear(struct jobs *jobs);

/* After a reload: discards the spares, updates the networks of running jobs, and starts the jobs that now
 * have a slot. */
void jobs_follow_config(struct jobs *jobs, const struct config *old);

/* Cancels them all, with this reason in their receipts. */
void jobs_stop(struct jobs *jobs, const char *reason);

/* A context's jobs, linked by slot.link. */
const struct list *jobs_of(const struct active_context *active);

/* One whose receipt is stored, or NULL. */
struct job *job_find(const struct active_context *active, const char *id);

/* -EBUSY, with the remedy, if the context has a job. */
int jobs_check_none(const struct active_context *active, struct fault *fault);

int queue_enter(struct jobs *jobs, struct job *job);
void queue_leave(struct job *job);
bool queue_has_slot_for(const struct job *job);

/* Before, during and after its admission. Only then does an approval know what job it is for. */
void queue_note_background(struct job *job);
int queue_check_room(const struct job *job, struct fault *fault);
void queue_follow_receipt(struct job *job);

/* Advances the jobs that can have a slot, now that this queue has one more at STEP_QUEUE. */
void queue_offer(struct job_queue *queue);
