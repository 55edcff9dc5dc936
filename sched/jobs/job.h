/*
 * One job. Each concern has its own part of it, and a file of that name. machine.h says what happens when.
 *
 * While its task is pending, the loop leaves its receipt alone.
 */
#pragma once

#include "sched/context/active-context.h"
#include "sched/jobs/callers.h"
#include "sched/jobs/checkout.h"
#include "sched/jobs/checkpoint.h"
#include "sched/jobs/egress.h"
#include "sched/jobs/job-grants.h"
#include "sched/jobs/judge.h"
#include "sched/jobs/limits.h"
#include "sched/jobs/machine.h"
#include "sched/jobs/queue.h"
#include "sched/jobs/sandbox.h"
#include "sched/jobs/undo.h"
#include "sched/jobs/view.h"

/* What its step does in the context's lane. */
struct job_task {
	struct task run;
	int (*work)(struct job *job, struct fault *fault);
	enum job_event (*done)(struct job *job);
	unsigned pending; /* this one, and any that the step runs beside it */

	/* From work. At the job's end, its callers get the fault if status is negative. */
	int status;
	struct fault fault;
};

/* For the steps before the queue. */
struct job_admission {
	struct lease_wait wait;
	bool is_retry;        /* of a request that may have been carried out */
	bool was_pending;     /* an approval has brought it here */
	bool has_own_timeout; /* its caller named one */
	bool starts_at_once;  /* as far as is known, and its caller waits for its end */
	bool is_stored;
	unsigned open_flags;
	int64_t checked_us;      /* steady: when the context was found to be the one on the volume */
	struct receipt *earlier; /* that has the same key */
	struct holder holder;    /* after -EREMOTE */
};

struct job {
	struct node *node;
	struct active_context *active; /* held */
	char id[JOB_ID_SIZE];
	bool detach;
	struct receipt *receipt;

	struct job_machine machine;
	struct job_task task;
	struct lease_user lease; /* listed from when it is being admitted */
	struct job_admission admission;
	struct job_callers callers;
	struct job_slot slot;
	struct job_ruling ruling;
	struct job_grants grants;
	struct job_view view;
	struct job_sandbox sandbox;
	struct job_limit_watch limits;
	struct job_egress egress;
	struct job_undo undo;
	struct job_checkout *checkout; /* NULL unless it is one */
	struct job_checkpoint checkpoint;
};

/* Runs work in the lane, and then advances the job by what done returns. Returns EVENT_NONE. */
enum job_event job_run_task(struct job *job, int (*work)(struct job *job, struct fault *fault),
			    enum job_event (*done)(struct job *job));

/* For the lane, once the job has ended. */
bool job_may_have_moved_refs(const struct job *job);
