/* Carries out the git helper's ORDERs (worktree/helper.h) as jobs, one after another. For the loop's thread.
 */
#pragma once

#include <stdatomic.h>

#include "sched/context/volume-task.h"
#include "sched/jobs/checkout.h"
#include "sched/jobs/queue.h"

/* Embed it. Set the first part, and zero the rest. */
struct checkout_run {
	struct jobs *jobs;
	const struct volume_task *task; /* that it is for */
	const atomic_bool *gives_up;    /* optional: cancels it */
	void (*done)(struct checkout_run *run);
	char label[2 * CONTEXT_ID_MAX + 32];

	json_t *warnings;   /* what git said, if all went well; the embedder frees it */
	struct fault fault; /* its code is 0 if all went well */

	/* Private. */
	json_t *orders;
	size_t next;
	bool is_running;
	struct caller caller;
	struct job_checkout checkout;
	struct loop_timer timer;
	char aside[NAME_MAX];
};

/* Calls done later, when no job of its own is left. */
void checkout_run_start(struct checkout_run *run, json_t *orders);
