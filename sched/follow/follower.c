#include "sched/follow/follower.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "sched/jobs/job.h"
#include "sched/jobs/output-buffer.h"
#include "sched/ops/job-query.h"
#include "sched/peers/peer-forward.h"

#define SPAN_MAX (512 * 1024)
#define REPLAY_BYTES 65536

/* kept is what the receipt has, or will have. */
static int finding_add(struct finding *finding, struct follower *follower, int stream, struct span kept,
		       int64_t total)
{
	int64_t offset = follower->offsets[stream];
	struct span recent =
		finding->recent ? output_buffer_span(finding->recent, stream, offset) : (struct span){ 0 };
	struct span *span = &finding->spans[stream];

	/* It may have read what a crash has lost. */
	if (finding->state == JOB_UNCERTAIN && offset > total)
		total = -1;
	if (total >= 0 && offset > total)
		return fault_say(&follower->task.fault, -ERANGE,
				 "%s_offset is %" PRId64 ", but job %s has written only %" PRId64
				 " bytes there",
				 stream == STREAM_OUT ? "stdout" : "stderr", offset, follower->job_id, total);
	finding->totals[stream] = total < 0 ? offset : total;
	*span = recent.size > 0 && (kept.size == 0 || recent.offset <= kept.offset) ? recent : kept;
	if (span->size == 0)
		span->offset = finding->totals[stream];
	if (span->size > SPAN_MAX)
		span->size = SPAN_MAX;
	return 0;
}

void follower_wait(struct follower *follower, int64_t wait_ms)
{
	follower->task.holds++;
	watch_start(&follower->watch, follower->task.active, wait_ms);
}

/* It begins at a line, and so not within a character or an escape sequence. */
static void replay_begin(struct follower *follower, int stream, int64_t total, struct span last)
{
	const char *newline = last.offset > 0 && last.size > 0 ? memchr(last.data, '\n', last.size) : NULL;

	follower->offsets[stream] =
		last.size == 0 ? MAX(total, 0) : last.offset + (newline ? newline + 1 - last.data : 0);
}

static void follower_look_live(struct follower *follower, struct job *job)
{
	struct finding finding = { .state = job->machine.may_have_run ? JOB_WORKING : JOB_SUBMITTED,
				   .job = job,
				   .has_terminal = job->sandbox.terminal.rows > 0,
				   .longest_ms = FOLLOW_WAIT_MAX_MS };

	/* Its receipt is on the way to the store, and its end will wake us. */
	if (job_is_at(job, STEP_ASK)) {
		follower_wait(follower, FOLLOW_WAIT_MAX_MS);
		return;
	}
	finding.recent = output_buffer_of(job);
	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct capture *capture = &job->callers.relay.streams[i].capture;

		if (follower->replays)
			replay_begin(follower, i, capture->total,
				     capture_span(capture, capture->total - REPLAY_BYTES));
		if (finding_add(&finding, follower, i, capture_span(capture, follower->offsets[i]),
				capture->total) < 0) {
			caller_fail(follower->task.caller, &follower->task.fault);
			return;
		}
	}
	follower->replays = false;
	follower->settle(follower, &finding);
}

static int follower_look_stored(struct follower *follower)
{
	const struct receipt *receipt = follower->receipt;
	struct finding finding = { .state = receipt->state,
				   .receipt = receipt,
				   .has_terminal = receipt->has_terminal,
				   .recent = output_buffer_find(follower->task.active, follower->job_id) };

	if (!job_state_is_final(receipt->state) && receipt->state != JOB_INPUT_REQUIRED)
		return context_state_explain_unsaved(receipt->id, &follower->task.fault);
	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct output *output = &receipt->output[i];

		if (follower->replays)
			replay_begin(follower, i, output->total,
				     output_span(output, output->total - REPLAY_BYTES));
		if (finding_add(&finding, follower, i, output_span(output, follower->offsets[i]),
				output->total) < 0)
			return follower->task.fault.code;
	}
	follower->replays = false;
	finding.longest_ms =
		job_state_is_final(receipt->state) ? FOLLOW_WAIT_MAX_MS : job_query_pending_ms(receipt);
	follower->settle(follower, &finding);
	return 0;
}

static int lookup_work(struct volume_task *task)
{
	struct follower *follower = CONTAINER_OF(task, struct follower, task);
	struct context_state *state = &task->active->state;
	int r = volume_task_open(task, STATE_OPEN_READ);

	return r < 0 ? r : job_query_look_up(state, follower->job_id, &follower->receipt, &task->fault);
}

static void lookup_done(struct volume_task *task)
{
	struct follower *follower = CONTAINER_OF(task, struct follower, task);
	struct job *job = job_find(task->active, follower->job_id);

	/* The streams can't be taken up anew where they are. */
	if (task->status == -EREMOTE && follower->has_streamed)
		task->status =
			fault_say(&task->fault, -ECONNABORTED, "another node has taken the context over");
	if (task->status == -EREMOTE)
		peer_forward(task->active->contexts->peers, &task->holder, FORWARD_QUERY, task->caller);
	else if (task->status >= 0 && job)
		follower_look_live(follower, job);
	else if (task->status >= 0 && task->node->stopping && !job_state_is_final(follower->receipt->state))
		forward_fail_stopped(task->caller);
	else if (task->status < 0 || follower_look_stored(follower) < 0)
		caller_fail(task->caller, &task->fault);
	auto_receipt_free(&follower->receipt);
	follower->receipt = NULL;
}

void follower_look(struct follower *follower)
{
	struct volume_task *task = &follower->task;
	struct job *job = job_find(task->active, follower->job_id);

	if (job)
		follower_look_live(follower, job);
	else
		volume_task_run(task, lookup_work, lookup_done);
	volume_task_release(task);
}

static void follower_on_woken(struct watch *watch)
{
	follower_look(CONTAINER_OF(watch, struct follower, watch));
}

void *follower_new(size_t size, struct scheduler *scheduler, const char *context, const char *job_id,
		   struct caller *caller, struct fault *fault)
{
	struct follower *follower;

	if (context_check_id(context, fault) < 0)
		return NULL;
	if (strlen(job_id) >= JOB_ID_SIZE) {
		receipt_explain_missing(context, job_id, fault);
		return NULL;
	}
	follower = volume_task_new_in_lane(size, &scheduler->contexts, caller, context, fault);
	if (!follower)
		return NULL;
	snprintf(follower->job_id, sizeof(follower->job_id), "%s", job_id);
	follower->task.is_query = true;
	follower->watch = (struct watch){ .job_id = follower->job_id,
					  .wants_output = true,
					  .callback = follower_on_woken };
	return follower;
}
