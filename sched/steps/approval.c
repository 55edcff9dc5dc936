/*
 * A job that awaits approval is only its receipt. An approval enters as a job with no command, and waits for
 * the lease like any other. In the lane it takes over that receipt, and from then on it is an ordinary job.
 */
#include "sched/jobs/approvals.h"
#include "sched/steps/steps.h"

static int ask_work(struct job *job, struct fault *fault)
{
	return context_state_update(&job->active->state, job->receipt, fault);
}

static enum job_event ask_done(struct job *job)
{
	if (job->task.status < 0)
		return job_fail(job, &job->task.fault);
	LIST_EACH (caller, &job->callers.all, struct caller, link) {
		if (caller->submitted)
			continue;
		caller_detach(caller);
		job->callers.wait_stored(job, caller);
	}
	return EVENT_ANSWERED;
}

enum job_event step_ask(struct job *job)
{
	return job_run_task(job, ask_work, ask_done);
}

static int pending_check_input(const struct receipt *pending, bool with_stdin, struct fault *fault)
{
	if (!pending->with_stdin || with_stdin || pending->is_background)
		return 0;
	fault_say(fault, -EINVAL, "job %s was submitted with --stdin, and its input is not stored",
		  pending->id);
	return fault_remedy(fault, "approve it with: workfs job approve %s %s --stdin < FILE",
			    pending->context, pending->id);
}

int job_claim_pending(struct job *job, struct fault *fault)
{
	struct context_state *state = &job->active->state;
	AUTO(receipt_free) struct receipt *pending = NULL;
	struct receipt *own = job->receipt;
	int r = store_find(state->store, job->id, &pending, fault);

	if (r < 0)
		return r == -ENOENT ? receipt_explain_missing(state->id, job->id, fault) : r;
	/* Another node has repeated its request. */
	if (job->detach && json_equal(pending->approval, own->approval)) {
		job->admission.earlier = TAKE(pending);
		return 1;
	}
	approval_expire(state, pending);
	if (approval_check_pending(pending, fault) < 0 ||
	    pending_check_input(pending, own->with_stdin, fault) < 0)
		return fault->code;
	pending->state = JOB_SUBMITTED;
	pending->expires_us = -1;
	pending->approval = TAKE(own->approval);
	free(TAKE(pending->reason));
	free(pending->node);
	pending->node = TAKE(own->node);
	receipt_free(own);
	job->receipt = TAKE(pending);
	return 0;
}
