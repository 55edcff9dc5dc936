#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "sched/jobs/job.h"

static const struct step *job_step(const struct job *job)
{
	return &job->machine.steps[job->machine.step];
}

static void job_on_deadline(void *data)
{
	struct job *job = data;

	if (job_step(job)->overdue)
		job_step(job)->overdue(job);
	else
		job_advance(job, EVENT_DEADLINE);
}

static uint64_t job_sending_progress(void *data)
{
	return view_link_sending_progress(((struct job *)data)->view.link);
}

/* A step's start may advance the job itself, or free it. It then returns EVENT_NONE. */
void job_advance(struct job *job, enum job_event event)
{
	while (event != EVENT_NONE && job_step(job)->on[event] != STEP_NONE) {
		struct job_machine *machine = &job->machine;
		int64_t deadline_ms;

		assert(job->task.pending == 0);
		machine->step = job_step(job)->on[event];
		if (job_is_decided(job) && job_step(job)->instead)
			machine->step = job_step(job)->instead;
		deadline_ms = job_step(job)->deadline_ms ? job_step(job)->deadline_ms(job) : -1;
		if (deadline_ms < 0)
			loop_timer_stop(&machine->deadline.timer);
		else
			stall_timer_start(&machine->deadline, job->node->loop, deadline_ms,
					  job_step(job)->awaits_sending ? job_sending_progress : NULL,
					  job_on_deadline, job);
		event = job_step(job)->start(job);
	}
}

void job_start(struct job *job, const struct step *steps)
{
	job->machine = (struct job_machine){ .steps = steps, .outcome = JOB_SUBMITTED };
	job_advance(job, EVENT_DONE);
}

bool job_is_decided(const struct job *job)
{
	return job->machine.outcome != JOB_SUBMITTED;
}

bool job_is_at(const struct job *job, enum job_step step)
{
	return job->machine.step == step;
}

void job_overrule(struct job *job, enum job_state outcome, const char *reason)
{
	assert(job_state_is_final(outcome));
	job->machine.outcome = outcome;
	free(job->machine.reason);
	job->machine.reason = reason ? strdup(reason) : NULL;
}

void job_decide(struct job *job, enum job_state outcome, const char *reason)
{
	if (!job_is_decided(job))
		job_overrule(job, outcome, reason);
}

enum job_event job_fail(struct job *job, const struct fault *fault)
{
	job_decide(job, JOB_FAILED, FAULT_MESSAGE(fault));
	return EVENT_FAILED;
}

static bool job_was_stopped(const struct job *job)
{
	return job->machine.outcome == JOB_TIMED_OUT || job->machine.outcome == JOB_CANCELED;
}

void job_lose_writes(struct job *job, const struct fault *cause)
{
	struct fault fault = *cause;

	if (job_was_stopped(job))
		fault_wrap(&fault, "%s, and what it wrote is incomplete", job->machine.reason ?: "stopped");
	else
		fault_wrap(&fault, "what it wrote is incomplete");
	job_overrule(job, JOB_UNCERTAIN, fault.text);
}

/* With a backlog, even files that the job had closed may be missing. */
void job_doubt_writes(struct job *job, const struct fault *cause)
{
	const struct job_machine *machine = &job->machine;
	struct fault fault = *cause;

	if (!job_was_stopped(job)) {
		fault_wrap(&fault, "what it wrote may be incomplete");
		job_overrule(job, JOB_UNCERTAIN, fault.text);
	} else if (view_link_has_backlog(job->view.link)) {
		fault_wrap(&fault, "%s, and what it wrote may be incomplete", machine->reason ?: "stopped");
		job_overrule(job, JOB_UNCERTAIN, fault.text);
	} else {
		fault_wrap(&fault, "%s, and its last writes may be lost", machine->reason ?: "stopped");
		job_overrule(job, machine->outcome, fault.text);
	}
}

void job_interrupt(struct job *job, enum job_state outcome, const char *reason)
{
	if (outcome == JOB_CANCELED && !job->task.run.hurried_us)
		job->task.run.hurried_us = clock_steady_us();
	if (job_step(job)->interrupted)
		job_step(job)->interrupted(job);
	job_decide(job, outcome, reason);
	job_advance(job, EVENT_CANCEL);
}

void job_decide_timeout(struct job *job)
{
	char reason[64];

	snprintf(reason, sizeof(reason), "timed out after %g s", (double)job->receipt->timeout_ms / 1000);
	job_decide(job, JOB_TIMED_OUT, reason);
}

void job_time_out(struct job *job)
{
	if (job_step(job)->interrupted)
		job_step(job)->interrupted(job);
	job_decide_timeout(job);
	job_advance(job, EVENT_CANCEL);
}

void job_lose_view(struct job *job, const struct fault *cause, bool may_retry)
{
	struct job_machine *machine = &job->machine;

	if (may_retry && !machine->view_was_retried && job_step(job)->on[EVENT_VIEW_STALE]) {
		job->view.link = NULL;
		machine->view_was_retried = true;
		job_advance(job, EVENT_VIEW_STALE);
		return;
	}
	if (machine->may_have_run) {
		machine->needs_proof = true;
		job_doubt_writes(job, cause);
	} else {
		job_fail(job, cause);
	}
	job->view.link = NULL;
	job_advance(job, EVENT_VIEW_LOST);
}
