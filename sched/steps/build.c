/* Starts process 1, and turns what it reports, and its end, into events. */
#include <string.h>

#include "base/clock.h"
#include "sched/helpers/sandbox-cleanup.h"
#include "sched/jobs/spare.h"
#include "sched/steps/steps.h"

void job_drop_sandbox(struct job *job)
{
	job_cut_network(job);
	job_egress_close(job);
	relay_finish(&job->callers.relay);
	loop_timer_stop(&job->limits.timer);
	loop_watch_stop(&job->sandbox.channel_watch);
	loop_watch_stop(&job->sandbox.exit_watch);
	sandbox_free(TAKE(job->sandbox.process));
}

enum job_event job_drop_spare(struct job *job)
{
	struct job_sandbox *sandbox = &job->sandbox;

	loop_watch_stop(&sandbox->channel_watch);
	loop_watch_stop(&sandbox->exit_watch);
	spare_free(TAKE(sandbox->spare));
	sandbox_cleanup_start(job->node, TAKE(sandbox->process), TAKE(job->limits.limit_group),
			      fd_take(&sandbox->mounts_fd));
	json_decref(TAKE(job->receipt->identity));
	json_decref(TAKE(job->receipt->layers));
	json_decref(TAKE(job->receipt->limits));
	return EVENT_NO_SPARE;
}

/* A spare that is broken has run nothing, and is no reason for this job to fail. */
static bool job_may_replace_spare(const struct job *job)
{
	return job->sandbox.spare && job_is_at(job, STEP_BUILD);
}

static enum job_event job_take_report(struct job *job, const struct sandbox_event *report)
{
	struct receipt *receipt = job->receipt;

	if (report->kind == SANDBOX_READY) {
		job_note_layers(job, report->layers);
		return EVENT_SANDBOX_READY;
	}
	if (report->kind == SANDBOX_FAILED) {
		job->machine.may_have_run = false;
		return job_fail(job, &report->fault);
	}
	if (!job->machine.may_have_run || strcmp(report->nonce, receipt->nonce) != 0) {
		job_decide(job, JOB_UNCERTAIN, "process 1 sent a report without the job's nonce");
		return EVENT_FAILED;
	}
	job_limits_note_report(job, report);
	if (report->kind == SANDBOX_EXITED) {
		receipt->exit_code = report->exit_code;
		receipt->signal = report->signal ?: -1;
		job_decide(job, JOB_COMPLETED, NULL);
		return EVENT_COMMAND_EXITED;
	}
	receipt->stragglers = report->stragglers;
	receipt->user_cpu_us = report->user_cpu_us;
	receipt->system_cpu_us = report->system_cpu_us;
	receipt->max_rss_bytes = report->max_rss_bytes;
	return EVENT_NONE;
}

void job_read_events(struct job *job)
{
	struct sandbox_event report;
	int r = 0;

	while (!job->sandbox.is_paused && (r = sandbox_next_event(job->sandbox.process, &report)) > 0) {
		if (report.kind == SANDBOX_FAILED && job_may_replace_spare(job)) {
			job_advance(job, job_drop_spare(job));
			return;
		}
		job_advance(job, job_take_report(job, &report));
	}
	if (r < 0)
		loop_watch_change(&job->sandbox.channel_watch, 0);
}

static void job_on_channel(void *data, unsigned ready)
{
	(void)ready;
	job_read_events(data);
}

static void job_on_exit(void *data, unsigned ready)
{
	struct job *job = data;
	struct pollfd gone = { .fd = job->sandbox.process->pid_fd, .events = POLLIN };

	(void)ready;
	if (poll(&gone, 1, 0) > 0)
		job_advance(job, job_may_replace_spare(job) ? job_drop_spare(job) : EVENT_SANDBOX_GONE);
}

static int enclose_work(struct job *job, struct fault *fault)
{
	if (system_copy_refresh(job->node->system, NULL, fault) < 0)
		return fault->code;
	return job_limits_enclose(job->node, job->ruling.policy, &job->limits.limit_group, fault);
}

static enum job_event enclose_done(struct job *job)
{
	return job->task.status < 0 ? job_fail(job, &job->task.fault) : EVENT_DONE;
}

enum job_event step_enclose(struct job *job)
{
	return job_run_task(job, enclose_work, enclose_done);
}

enum job_event step_build(struct job *job)
{
	struct job_sandbox *sandbox = &job->sandbox;
	struct loop *loop = job->node->loop;
	bool is_enclosed = job->limits.limit_group != NULL;
	struct fault fault;
	int r;

	if (!is_enclosed && !spare_take(job))
		return EVENT_NO_SPARE;
	if (is_enclosed &&
	    job_sandbox_start(job->slot.queue, job->ruling.config, job->ruling.policy, &job->grants.access,
			      job->limits.limit_group, job->checkout, NULL, &sandbox->process, &fault) < 0)
		return job_fail(job, &fault);
	r = loop_watch_start(&sandbox->channel_watch, loop, sandbox->process->channel_fd, POLLIN,
			     job_on_channel, job);
	if (r >= 0)
		r = loop_watch_start(&sandbox->exit_watch, loop, sandbox->process->pid_fd, POLLIN,
				     job_on_exit, job);
	if (r >= 0) {
		job_attach_view(job);
		return EVENT_NONE;
	}
	job_drop_sandbox(job);
	fault_set(&fault, r, "watch the sandbox");
	return job_fail(job, &fault);
}

enum job_event step_reap(struct job *job)
{
	job_read_events(job);
	if (!job->machine.may_have_run)
		job_decide(job, JOB_FAILED, "process 1 ended before the command started");
	else if (!job_is_decided(job) && job_limits_ended_kernel(job))
		job_decide(job, JOB_COMPLETED, NULL);
	else
		job_decide(job, JOB_UNCERTAIN, "process 1 was killed from outside before it could report");
	job->receipt->ended_us = clock_wall_us();
	job_egress_flush(job);
	job_drop_sandbox(job);
	return EVENT_DONE;
}
