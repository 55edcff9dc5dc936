/* Sends the command, and ends its processes by ever stronger means. */
#include <assert.h>

#include "sched/jobs/output-buffer.h"
#include "sched/jobs/spare.h"
#include "sched/steps/steps.h"

enum job_event step_run(struct job *job)
{
	struct fault fault;

	assert(job->receipt->state == JOB_WORKING && job->task.status >= 0 && !job->machine.may_have_run);
	job_egress_open(job);
	if (job_send_command(job, &fault) < 0)
		return job_fail(job, &fault);
	job->machine.may_have_run = true;
	watches_wake(job->active, job->id);
	if (job->detach)
		output_buffer_expect_reader(job);
	job_limits_watch(job);
	job_checkpoint_start(job);
	if (job->sandbox.spare)
		spare_prepare(job);
	return EVENT_NONE;
}

void job_cut_network(struct job *job)
{
	proxy_link_end(&job->egress.proxy);
}

void job_look_and_cut_network(struct job *job)
{
	job_read_events(job);
	job_cut_network(job);
}

enum job_event step_stop(struct job *job)
{
	sandbox_stop(job->sandbox.process);
	return EVENT_DONE;
}

enum job_event step_grace(struct job *job)
{
	relay_hurry(&job->callers.relay);
	return EVENT_NONE;
}

/* There is nothing to kill if the sandbox could not be started. */
enum job_event step_kill(struct job *job)
{
	if (!job->sandbox.process)
		return EVENT_DONE;
	job_cut_network(job);
	sandbox_kill(job->sandbox.process);
	return EVENT_NONE;
}

enum job_event step_abort_view(struct job *job)
{
	job_give_up_view(job);
	return EVENT_NONE;
}

enum job_event step_abandon(struct job *job)
{
	job->machine.needs_proof = true;
	job_drop_sandbox(job);
	return EVENT_DONE;
}
