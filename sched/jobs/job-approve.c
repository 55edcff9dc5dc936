/*
 * An approval enters as a job with no command, and waits for the lease like any other. In the lane it takes
 * over the pending receipt, and from the commit of "submitted" on it is an ordinary job.
 */
#include <stdio.h>
#include <string.h>

#include "sched/jobs/approvals.h"
#include "sched/jobs/job.h"
#include "sched/ops/job-query.h"

static int pending_check_input(const struct receipt *pending, bool with_stdin, struct fault *fault)
{
	if (!pending->with_stdin || with_stdin)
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
		job->earlier = TAKE(pending);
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
