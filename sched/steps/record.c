/* Stores the job as working. A spare is confirmed while that commit waits for the disk. */
#include "base/clock.h"
#include "base/io.h"
#include "sched/cluster/cluster.h"
#include "sched/jobs/spare.h"
#include "sched/steps/steps.h"
#include "sched/store/process-identity.h"

static void sandbox_pause(struct job_sandbox *sandbox, bool is_paused)
{
	sandbox->is_paused = is_paused;
	loop_watch_change(&sandbox->channel_watch, is_paused ? 0 : POLLIN);
	loop_watch_change(&sandbox->exit_watch, is_paused ? 0 : POLLIN);
}

static int record_work(struct job *job, struct fault *fault)
{
	if (job_limits_note(job, fault) < 0)
		return fault->code;
	return job->checkout ? 0 : context_state_update(&job->active->state, job->receipt, fault);
}

static enum job_event record_done(struct job *job)
{
	if (job->task.pending > 0)
		return EVENT_NONE;
	sandbox_pause(&job->sandbox, false);
	if (job->task.status < 0)
		return job_fail(job, &job->task.fault);
	return job->sandbox.spare && job->sandbox.spare_is_stale ? job_drop_spare(job) : EVENT_DONE;
}

static void confirm_work(struct task *task)
{
	struct job_sandbox *sandbox = CONTAINER_OF(task, struct job_sandbox, confirm_task);

	sandbox->spare_is_stale = !spare_confirm(sandbox->spare, sandbox->mounts_fd);
}

static void confirm_done(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, sandbox.confirm_task);

	loop_timer_stop(&job->machine.deadline.timer);
	job->task.pending--;
	job_advance(job, record_done(job));
}

enum job_event step_record(struct job *job)
{
	struct job_sandbox *sandbox = &job->sandbox;
	struct receipt *receipt = job->receipt;
	pid_t pids[] = { sandbox->process->pid, job->view.link->pid };

	receipt->identity = process_identity_new(pids, COUNT_OF(pids), job->node->volume->is_local);
	process_identity_name_thread(receipt->identity, job->view.thread);
	cluster_sign(job->node->cluster, receipt->identity);
	if (!receipt->identity ||
	    (!receipt->nonce[0] && io_random_hex(receipt->nonce, sizeof(receipt->nonce)) < 0)) {
		job_decide(job, JOB_FAILED, "its processes could not be identified in /proc");
		return EVENT_FAILED;
	}
	receipt->state = JOB_WORKING;
	receipt->started_us = clock_wall_us();
	sandbox_pause(sandbox, true);
	job_hold_mounts(job);
	if (sandbox->spare) {
		job->task.pending++;
		sandbox->confirm_task = (struct task){ .work = confirm_work, .done = confirm_done };
		task_submit(job->node->workers, NULL, &sandbox->confirm_task);
	}
	return job_run_task(job, record_work, record_done);
}
