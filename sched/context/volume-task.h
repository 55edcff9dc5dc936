/* Work on a worker, on behalf of a caller: the usual shape of an operation that touches the volume. */
#pragma once

#include "sched/context/active-context.h"

/* Put it first in a larger struct to carry more. */
struct volume_task {
	struct task run;
	struct node *node;
	struct caller *caller;
	struct active_context *active;
	char context[CONTEXT_ID_MAX + 1];
	int (*work)(struct volume_task *task);
	void (*done)(struct volume_task *task);
	/* Optional. On the loop, before each run of work, since a job may come while it waits for the lease.
	 */
	int (*check)(struct volume_task *task);
	bool is_forwarded;  /* to the lease's holder, if work gives -EREMOTE */
	bool follows_lease; /* it needs the lease, and goes to a holder that will not give that up */
	unsigned holds, renew_flag;
	bool skips_lane;
	bool is_query;   /* it needs only the receipts, so it passes a task that waits for a helper */
	bool makes_room; /* it deletes, so on a full volume its work gets the reserve */
	struct lease_wait wait;
	json_t *(*tick)(struct volume_task *task);
	struct loop_timer ticker;

	/* From work. */
	int status;
	json_t *result;
	struct fault fault;
	struct holder holder; /* after -EREMOTE */
};

/* size bytes, zeroed, and held once. Checks the id, if there is one. NULL after a fault. */
void *volume_task_new(size_t size, struct node *node, struct caller *caller, const char *context,
		      struct fault *fault);

/* The same, to be run in the lane of the context's active context, which it holds meanwhile. */
void *volume_task_new_in_lane(size_t size, struct active_contexts *contexts, struct caller *caller,
			      const char *context, struct fault *fault);

/* For a task in a lane: whenever work gives -EREMOTE, wait for the lease (handover.h) and run it again. */
void volume_task_need_lease(struct volume_task *task, unsigned open_flags, bool if_idle);

/* Runs work on a worker, then done on the loop, and holds the task meanwhile. done may run it again. */
void volume_task_run(struct volume_task *task, int (*work)(struct volume_task *),
		     void (*done)(struct volume_task *));

/*
 * Calls tick on the loop ten times a second, until the task is answered or freed. There it can decide to give
 * up. What it returns, if anything, is progress for the caller.
 */
void volume_task_watch(struct volume_task *task, json_t *(*tick)(struct volume_task *));

/* The last release frees it. */
void volume_task_release(struct volume_task *task);

/* volume_task_run, then volume_task_release. Without done it calls volume_task_answer. */
void volume_task_send(struct volume_task *task, int (*work)(struct volume_task *),
		      void (*done)(struct volume_task *));

/* volume_task_new and volume_task_send, for work that needs nothing but the context's id, if any. */
int volume_task_start(struct node *node, struct caller *caller, const char *context,
		      int (*work)(struct volume_task *), struct fault *fault);

/* Gives the caller, if any, the result or the fault, or forwards it. */
void volume_task_answer(struct volume_task *task);

/* From work in a lane: opens the context's state, anew if it is out of date and nobody relies on it. */
int volume_task_open(struct volume_task *task, unsigned flags);
