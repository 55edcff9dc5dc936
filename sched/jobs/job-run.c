/*
 * The order here is what makes receipts true:
 *
 *   - The command is sent to process 1 only after "working", the nonce and the
 *     processes' identity are durable. So a job that is not working never ran.
 *   - A final state is stored only after the kernel has said that the PID
 *     namespace is gone, and the view that the job's files are closed. Where
 *     either is missing, the job is uncertain.
 */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "fs/context/expiry.h"
#include "sched/context/prune.h"
#include "sched/context/publishing.h"
#include "sched/jobs/job.h"
#include "sched/jobs/output-buffer.h"
#include "sched/jobs/sandbox-cleanup.h"
#include "sched/jobs/spare.h"
#include "sched/store/process-identity.h"

/* The view and the sandbox get the job's own timeout to start, within these bounds. */
#define START_WAIT_MIN_MS 10000
#define START_WAIT_MAX_MS 60000
#define CLOSE_WAIT_MS 30000

/* The steps taken when processes won't die: kill process 1, kill the view server, give up. */
#define STOP_WAIT_MS 1000
#define RUNTIME_STOP_WAIT_MS 5000 /* gVisor is slow to end processes */
#define KILL_WAIT_MS 5000
#define ABORT_WAIT_MS 5000

static const struct scheduler_options *job_node(const struct job *job)
{
	return &job->active->scheduler->options;
}

static void job_set_timer(struct job *job, int64_t delay_ms, void (*callback)(void *data))
{
	loop_timer_start(&job->timer, job_node(job)->loop, delay_ms, callback, job);
}

static bool job_is_decided(const struct job *job)
{
	return job->outcome != JOB_SUBMITTED;
}

static void job_overrule(struct job *job, enum job_state outcome, const char *reason)
{
	job->outcome = outcome;
	free(job->reason);
	job->reason = reason ? strdup(reason) : NULL;
}

static void job_decide(struct job *job, enum job_state outcome, const char *reason)
{
	if (!job_is_decided(job))
		job_overrule(job, outcome, reason);
}

/* Ending */

static void finish_work(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, task);
	struct context_state *state = &job->active->state;
	struct receipt *receipt = job->receipt;
	struct fault doubt;

	if (job->needs_proof && receipt->identity &&
	    context_state_prove(state, receipt->identity, 0, &doubt) < 0) {
		fault_wrap(&doubt, "%s, but it could not be ended",
			   receipt->reason ? receipt->reason : "it exited");
		receipt->state = JOB_UNCERTAIN;
		free(receipt->reason);
		receipt->reason = strdup(doubt.text);
	} else {
		json_decref(TAKE(receipt->identity));
	}
	if (job->limit_group)
		job_limits_settle(job);
	if (job->may_have_run && !state->is_lost) {
		/* The view knows nothing of a worktree that came while the job ran. */
		bool is_known = json_equal(state->manifest, job->manifest);

		receipt->published = context_state_publish(state, is_known ? job->touched : NULL);
	}
	if (state->lease && !state->is_lost)
		context_note_use(state->context, &state->scheduler->context_defaults);
	job->task_status = context_state_save_final(state, &job->receipt, &job->fault);
}

static void finish_done(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, task);
	struct active_context *active = job->active;

	if (job->task_status < 0)
		log_fault(&job->fault);
	if (job->task_status == -ENOLINK)
		fence_drop(job->active, &job->fault);
	job->active->others_wrote |= job->receipt && publishing_repaired(job->receipt->published);
	active_context_hold(active);
	job_end(job, job->task_status < 0 ? &job->fault : NULL);
	prune_receipts(active);
	active_context_release(active);
}

static void job_finish(struct job *job)
{
	struct receipt *receipt = job->receipt;

	loop_timer_stop(&job->timer);
	if (proxy_link_end(&job->proxy)) {
		job->phase = PHASE_PARTING;
		return;
	}
	receipt->network = TAKE(job->network);
	receipt->state = job->outcome;
	free(receipt->reason);
	receipt->reason = TAKE(job->reason);
	receipt->expires_us = -1;
	if (receipt->ended_us < 0 && !job->needs_proof)
		receipt->ended_us = clock_wall_us();
	if (!job->may_have_run) {
		receipt->started_us = -1;
		job->needs_proof = false;
	} else if (job->relay.digests_input) {
		receipt->input = input_digest_finish(&job->relay.digest);
	}
	for (int i = 0; i < STREAM_COUNT; i++)
		capture_take(&job->relay.streams[i].capture, &receipt->output[i]);
	job_run_task(job, PHASE_FINISHING, finish_work, finish_done);
}

/* The command's own result stands in the receipt, but what became of its writes is not known. */
static void job_doubt_writes(struct job *job, const struct fault *cause)
{
	struct fault fault = *cause;

	if (job->outcome == JOB_TIMED_OUT || job->outcome == JOB_CANCELED) {
		fault_wrap(&fault, "%s, and its last writes may be lost",
			   job->reason ? job->reason : "stopped");
		job_overrule(job, job->outcome, fault.text);
	} else {
		fault_wrap(&fault, "what it wrote may be incomplete");
		job_overrule(job, JOB_UNCERTAIN, fault.text);
	}
}

static void job_on_view_closed(void *data, const json_t *reply, const struct fault *fault)
{
	struct job *job = data;

	job->view = NULL;
	job->touched = json_deep_copy(json_object_get(reply, "touched"));
	job_limits_note_view(job, reply);
	if (job->may_have_run && reply)
		job->receipt->changes = json_deep_copy(json_object_get(reply, "changes"));
	else if (job->may_have_run)
		job_doubt_writes(job, fault);
	job_finish(job);
}

static void job_on_view_stuck(void *data)
{
	struct job *job = data;

	job->view_retried = true;
	active_context_abort_view(job->active);
}

static void job_limit_start(struct job *job)
{
	int64_t wait_ms = job->receipt->timeout_ms;

	if (wait_ms < START_WAIT_MIN_MS)
		wait_ms = START_WAIT_MIN_MS;
	job_set_timer(job, wait_ms > START_WAIT_MAX_MS ? START_WAIT_MAX_MS : wait_ms, job_on_view_stuck);
}

void job_close(struct job *job)
{
	if (!job->view) {
		job_finish(job);
		return;
	}
	job->phase = PHASE_CLOSING;
	job_set_timer(job, job->outcome == JOB_COMPLETED ? CLOSE_WAIT_MS : KILL_WAIT_MS, job_on_view_stuck);
	view_link_send(job->view, &job->view_request, json_pack("{s:s, s:s}", "op", "end", "job", job->id),
		       job_on_view_closed, job);
}

static void job_drop_sandbox(struct job *job)
{
	proxy_link_end(&job->proxy);
	relay_finish(&job->relay);
	loop_timer_stop(&job->limits_timer);
	loop_watch_stop(&job->channel_watch);
	loop_watch_stop(&job->exit_watch);
	sandbox_free(TAKE(job->sandbox));
}

static void job_on_abort_ignored(void *data)
{
	struct job *job = data;

	job->needs_proof = true;
	job_drop_sandbox(job);
	job_close(job);
}

/* SIGKILL waits for a request that the view server has read, so the server has to go. */
static void job_on_kill_ignored(void *data)
{
	struct job *job = data;

	job_set_timer(job, ABORT_WAIT_MS, job_on_abort_ignored);
	if (job->view)
		active_context_abort_view(job->active);
}

static void job_kill(void *data)
{
	struct job *job = data;

	job->phase = PHASE_DYING;
	proxy_link_end(&job->proxy);
	sandbox_kill(job->sandbox);
	job_set_timer(job, KILL_WAIT_MS, job_on_kill_ignored);
}

static void job_await_death(struct job *job)
{
	int64_t wait_ms = job_has_runtime(job) ? RUNTIME_STOP_WAIT_MS : STOP_WAIT_MS;

	job->phase = PHASE_DYING;
	relay_hurry(&job->relay);
	job_set_timer(job, job_node(job)->config->straggler_grace_ms + wait_ms, job_kill);
}

/* Running */

static void job_take_report(struct job *job, const struct sandbox_event *event)
{
	struct receipt *receipt = job->receipt;

	if (!job->may_have_run || strcmp(event->nonce, receipt->nonce) != 0) {
		job_decide(job, JOB_UNCERTAIN, "process 1 sent a report without the job's nonce");
		job_kill(job);
	} else if (event->kind == SANDBOX_EXITED) {
		receipt->exit_code = event->exit_code;
		receipt->signal = event->signal ? event->signal : -1;
		job_decide(job, JOB_COMPLETED, NULL);
		if (job->phase == PHASE_RUNNING)
			job_await_death(job);
	} else {
		receipt->stragglers = event->stragglers;
		receipt->user_cpu_us = event->user_cpu_us;
		receipt->system_cpu_us = event->system_cpu_us;
		receipt->max_rss_bytes = event->max_rss_bytes;
	}
}

static void job_record(struct job *job);
static void job_build(struct job *job);

/* A spare that is broken or out of date has run nothing, and is no reason for this job to fail. */
static void job_replace_spare(struct job *job)
{
	loop_watch_stop(&job->channel_watch);
	loop_watch_stop(&job->exit_watch);
	spare_free(TAKE(job->spare));
	sandbox_cleanup_start(job->active->scheduler, TAKE(job->sandbox), TAKE(job->limit_group),
			      fd_take(&job->mounts_fd));
	json_decref(TAKE(job->receipt->identity));
	json_decref(TAKE(job->receipt->layers));
	json_decref(TAKE(job->receipt->limits));
	job_limit_start(job);
	job_build(job);
}

static void job_read_events(struct job *job)
{
	struct sandbox_event event;
	int r = 0;

	while (job->phase != PHASE_RECORDING && (r = sandbox_next_event(job->sandbox, &event)) > 0) {
		if (event.kind == SANDBOX_READY) {
			job_note_layers(job, event.layers);
			if (job->phase == PHASE_BUILDING)
				job_record(job);
		} else if (event.kind == SANDBOX_FAILED && job->spare && job->phase == PHASE_BUILDING) {
			job_replace_spare(job);
			return;
		} else if (event.kind == SANDBOX_FAILED) {
			job->may_have_run = false;
			job_decide(job, JOB_FAILED, FAULT_MESSAGE(&event.fault));
			job_kill(job);
		} else {
			job_take_report(job, &event);
		}
	}
	if (r < 0)
		loop_watch_change(&job->channel_watch, 0);
}

static void job_on_channel(void *data, unsigned ready)
{
	(void)ready;
	job_read_events(data);
}

static void job_on_exit(void *data, unsigned ready)
{
	struct job *job = data;
	struct pollfd gone = { .fd = job->sandbox->pid_fd, .events = POLLIN };

	(void)ready;
	if (poll(&gone, 1, 0) <= 0)
		return;
	if (job->spare && job->phase == PHASE_BUILDING) {
		job_replace_spare(job);
		return;
	}
	job->phase = PHASE_DYING;
	job_read_events(job);
	if (job->may_have_run && !job_is_decided(job) && job_limits_ended_kernel(job))
		job_decide(job, JOB_COMPLETED, NULL);
	else if (job->may_have_run)
		job_decide(job, JOB_UNCERTAIN, "process 1 was killed from outside before it could report");
	else
		job_decide(job, JOB_FAILED, "process 1 ended before the command started");
	job->receipt->ended_us = clock_wall_us();
	job_drop_sandbox(job);
	job_close(job);
}

static void job_on_timeout(void *data)
{
	struct job *job = data;
	char reason[64];

	snprintf(reason, sizeof(reason), "timed out after %g s", (double)job->receipt->timeout_ms / 1000);
	job_interrupt(job, JOB_TIMED_OUT, reason);
}

void job_interrupt(struct job *job, enum job_state outcome, const char *reason)
{
	/* A command that has just ended by itself keeps its result. */
	if (job->phase == PHASE_RUNNING)
		job_read_events(job);
	proxy_link_end(&job->proxy);
	if (job->phase >= PHASE_DYING)
		return;
	job_decide(job, outcome, reason);
	if (job->phase == PHASE_WAITING) {
		job_withdraw(job);
	} else if (job->phase == PHASE_QUEUED) {
		job_close(job);
	} else if (job->phase == PHASE_BUILDING) {
		job_kill(job);
	} else if (job->phase == PHASE_RUNNING) {
		sandbox_stop(job->sandbox);
		job_await_death(job);
	}
	/* In the other phases, the step that is under way finds the outcome when it ends. */
}

/* Starting */

static void job_watch_sandbox(struct job *job, unsigned events)
{
	loop_watch_change(&job->channel_watch, events);
	loop_watch_change(&job->exit_watch, events);
}

static void record_work(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, task);

	job->task_status = job_limits_prepare(job, &job->fault);
	if (job->task_status >= 0)
		job->task_status = context_state_update(&job->active->state, job->receipt, &job->fault);
}

static void confirm_work(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, confirm_task);

	job->spare_is_stale = !spare_confirm(job->spare, job->mounts_fd);
}

static void job_on_recorded(struct job *job)
{
	if (--job->recording_tasks > 0)
		return;
	if (job->spare && job->spare_is_stale && job->task_status >= 0) {
		job_replace_spare(job);
		return;
	}
	job_watch_sandbox(job, POLLIN);
	if (job->task_status < 0 || (!job_is_decided(job) && job_send_command(job, &job->fault) < 0))
		job_decide(job, JOB_FAILED, FAULT_MESSAGE(&job->fault));
	if (job_is_decided(job)) {
		job_kill(job);
		return;
	}
	job->may_have_run = true;
	job->phase = PHASE_RUNNING;
	job_egress_open(job);
	watches_wake(job->active, job->id);
	if (job->detach)
		output_buffer_expect_reader(job);
	job_set_timer(job, job->receipt->timeout_ms, job_on_timeout);
	job_limits_watch(job);
}

static void record_done(struct task *task)
{
	job_on_recorded(CONTAINER_OF(task, struct job, task));
}

static void confirm_done(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, confirm_task);

	loop_timer_stop(&job->timer);
	job_on_recorded(job);
}

/* A spare is confirmed while the commit waits for the disk. If it is replaced, the job comes here again. */
static void job_record(struct job *job)
{
	struct receipt *receipt = job->receipt;
	pid_t pids[] = { job->sandbox->pid, job->view->pid };

	receipt->identity = process_identity_new(pids, COUNT_OF(pids), job_node(job)->volume->is_local);
	cluster_sign(job->active->scheduler->cluster, receipt->identity);
	if (!receipt->identity ||
	    (!receipt->nonce[0] && io_random_hex(receipt->nonce, sizeof(receipt->nonce)) < 0)) {
		job_decide(job, JOB_FAILED, "its processes could not be identified in /proc");
		job_kill(job);
		return;
	}
	receipt->state = JOB_WORKING;
	receipt->started_us = clock_wall_us();
	job_watch_sandbox(job, 0);
	job_hold_mounts(job);
	job->recording_tasks = job->spare ? 2 : 1;
	job->confirm_task = (struct task){ .work = confirm_work, .done = confirm_done };
	if (job->spare)
		task_submit(job->active->scheduler->workers, NULL, &job->confirm_task);
	else
		loop_timer_stop(&job->timer);
	job_run_task(job, PHASE_RECORDING, record_work, record_done);
}

static int job_start_sandbox(struct job *job, struct fault *fault)
{
	const struct scheduler_options *node = job_node(job);
	int r = spare_take(job) ? 0
				: job_sandbox_start(job->active, job->policy, &job->access, job->limit_group,
						    &job->sandbox, fault);

	if (r < 0)
		return r;
	r = loop_watch_start(&job->channel_watch, node->loop, job->sandbox->channel_fd, POLLIN,
			     job_on_channel, job);
	if (r >= 0)
		r = loop_watch_start(&job->exit_watch, node->loop, job->sandbox->pid_fd, POLLIN, job_on_exit,
				     job);
	if (r >= 0)
		return 0;
	job_drop_sandbox(job);
	return fault_set(fault, r, "watch the sandbox");
}

static void job_build(struct job *job)
{
	if (!job_is_decided(job) && job_start_sandbox(job, &job->fault) < 0)
		job_decide(job, JOB_FAILED, FAULT_MESSAGE(&job->fault));
	if (job_is_decided(job))
		job_close(job);
	else
		job->phase = PHASE_BUILDING;
}

static void job_on_view_begun(void *data, const json_t *reply, const struct fault *fault)
{
	struct job *job = data;

	if (!reply) {
		job->view = NULL;
		job_decide(job, JOB_FAILED, FAULT_MESSAGE(fault));
	}
	job_build(job);
}

static void job_begin(struct job *job)
{
	if (!job_is_decided(job) && active_context_need_view(job->active, job->opening, &job->fault) < 0)
		job_decide(job, JOB_FAILED, FAULT_MESSAGE(&job->fault));
	if (job_is_decided(job)) {
		job_close(job);
		return;
	}
	job->phase = PHASE_BEGINNING;
	job->view = job->active->view;
	job_limit_start(job);
	view_link_send(job->view, &job->view_request, job_begin_message(job), job_on_view_begun, job);
}

void job_lose_view(struct job *job, bool view_had_started, const struct fault *fault)
{
	job->view = NULL;
	/* A view that died while idle is noticed late, and is no reason for this job to fail. */
	if (job->phase == PHASE_BEGINNING && view_had_started && !job->view_retried &&
	    !job->active->fence.is_down) {
		job->view_retried = true;
		job_begin(job);
		return;
	}
	if (job->may_have_run) {
		job->needs_proof = true;
		job_doubt_writes(job, fault);
	} else {
		job_decide(job, JOB_FAILED, FAULT_MESSAGE(fault));
	}
	if (job->phase == PHASE_BEGINNING || job->phase == PHASE_CLOSING)
		job_close(job);
	else if (job->phase == PHASE_BUILDING || job->phase == PHASE_RUNNING)
		job_kill(job);
}

static void prepare_work(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, task);
	struct context_state *state = &job->active->state;

	json_decref(job->manifest);
	job->manifest = json_deep_copy(state->manifest);
	job->task_status = context_state_check_current(state, &job->fault);
	if (job->task_status >= 0 && !job->manifest)
		job->task_status = fault_set(&job->fault, -ENOMEM, "list the context's worktrees");
	if (job->task_status >= 0)
		job->task_status = context_state_check_free(state, &job->fault);
	if (job->task_status >= 0 && !job->is_judged)
		job->task_status = job_judge(job, &job->fault);
	if (job->task_status >= 0 && job->receipt->state == JOB_SUBMITTED)
		job->task_status =
			context_prepare(state->context, &state->scheduler->context_defaults, &job->fault);
	if (job->task_status >= 0 && job->receipt->state == JOB_SUBMITTED)
		job->task_status = job_check_quota(job, &job->fault) ?: job_grants_take(job, &job->fault);
	if (job->task_status >= 0 && job->receipt->state == JOB_SUBMITTED && job_has_runtime(job))
		job->task_status = job_limits_prepare(job, &job->fault);
}

static void prepare_done(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, task);

	if (job_heed_judgement(job))
		return;
	if (job->task_status < 0 || job_grants_watch(job, &job->fault) < 0)
		job_decide(job, JOB_FAILED, FAULT_MESSAGE(&job->fault));
	if (job->manifest)
		active_context_set_manifest(job->active, job->manifest);
	job_begin(job);
}

void job_start(struct job *job)
{
	job_take_policy(job);
	job_run_task(job, PHASE_PREPARING, prepare_work, prepare_done);
}
