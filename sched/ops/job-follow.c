/* A live job is read from memory, so that a busy lane delays no output. Any other is looked up in the store.
 */
#include "sched/ops/job-follow.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "sched/context/volume-task.h"
#include "sched/context/watch.h"
#include "sched/jobs/job.h"
#include "sched/jobs/output-buffer.h"
#include "sched/ops/job-query.h"
#include "sched/peers/peer-forward.h"

#define ANSWER_MAX (512 * 1024) /* for each stream */
#define WAIT_DEFAULT_MS 15000
#define WAIT_MAX_MS 60000

struct follower {
	struct volume_task task;
	struct watch watch;
	char job_id[JOB_ID_SIZE];
	int64_t offsets[STREAM_COUNT];
	bool knows_state;
	char state[24];
	int64_t deadline_us;
	struct receipt *receipt;
};

/* What a look at the job has found. A span without bytes lies where the stream ends. */
struct finding {
	enum job_state state;
	struct span spans[STREAM_COUNT];
	int64_t totals[STREAM_COUNT];
	struct output_buffer *recent;
};

static int64_t follower_left_ms(const struct follower *follower)
{
	int64_t left_us = follower->deadline_us - clock_steady_us();

	return left_us > 0 ? (left_us + 999) / 1000 : 0;
}

/* kept is what the receipt has, or will have. */
static int finding_add(struct finding *finding, struct follower *follower, int stream, struct span kept,
		       int64_t total)
{
	int64_t offset = follower->offsets[stream];
	struct span recent =
		finding->recent ? output_buffer_span(finding->recent, stream, offset) : (struct span){ 0 };
	struct span *span = &finding->spans[stream];

	if (total >= 0 && offset > total)
		return fault_say(&follower->task.fault, -ERANGE,
				 "%s_offset is %" PRId64 ", but job %s has written only %" PRId64
				 " bytes there",
				 stream == STREAM_OUT ? "stdout" : "stderr", offset, follower->job_id, total);
	finding->totals[stream] = total < 0 ? offset : total;
	*span = recent.size > 0 && (kept.size == 0 || recent.offset <= kept.offset) ? recent : kept;
	if (span->size == 0)
		span->offset = finding->totals[stream];
	if (span->size > ANSWER_MAX)
		span->size = ANSWER_MAX;
	return 0;
}

static void follower_answer(struct follower *follower, const struct finding *finding)
{
	struct caller *caller = follower->task.caller;
	bool is_done = job_state_is_final(finding->state);
	json_int_t skipped[STREAM_COUNT];
	int64_t next[STREAM_COUNT];
	json_t *result;

	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct span *span = &finding->spans[i];

		skipped[i] = span->offset - follower->offsets[i];
		next[i] = span->offset + (int64_t)span->size;
		is_done &= next[i] == finding->totals[i];
		if (span->size > 0)
			caller->methods->output(caller, i, span->data, span->size);
	}
	if (finding->recent && !caller->left)
		output_buffer_move_mark(finding->recent, follower->offsets, next, 0);
	result = json_pack("{s:s, s:I, s:I, s:I, s:I}", "state", job_state_name(finding->state),
			   "stdout_offset", (json_int_t)next[STREAM_OUT], "stderr_offset",
			   (json_int_t)next[STREAM_ERR], "stdout_skipped", skipped[STREAM_OUT],
			   "stderr_skipped", skipped[STREAM_ERR]);
	if (is_done && json_object_set_new(result, "receipt", receipt_to_json(follower->receipt, false)) < 0)
		json_decref(TAKE(result));
	caller_reply(caller, result);
}

static void follower_wait(struct follower *follower, int64_t wait_ms)
{
	follower->task.holds++;
	watch_start(&follower->watch, follower->task.active, wait_ms);
}

static void follower_settle(struct follower *follower, const struct finding *finding, int64_t longest_ms)
{
	const char *state = job_state_name(finding->state);
	int64_t left_ms = follower_left_ms(follower);
	bool has_news = job_state_is_final(finding->state) ||
			(follower->knows_state && strcmp(follower->state, state) != 0);

	for (int i = 0; i < STREAM_COUNT; i++)
		has_news |= finding->totals[i] > follower->offsets[i];
	if (has_news || left_ms == 0 || follower->task.caller->left) {
		follower_answer(follower, finding);
		return;
	}
	follower->knows_state = true;
	snprintf(follower->state, sizeof(follower->state), "%s", state);
	if (finding->recent)
		output_buffer_move_mark(finding->recent, follower->offsets, follower->offsets, left_ms);
	follower_wait(follower, left_ms < longest_ms ? left_ms : longest_ms);
}

static void follower_look_live(struct follower *follower, struct job *job)
{
	struct finding finding = { .state = job->machine.may_have_run ? JOB_WORKING : JOB_SUBMITTED };

	/* Its receipt is on the way to the store, and its end will wake us. */
	if (job_is_at(job, STEP_ASK)) {
		follower_wait(follower, WAIT_MAX_MS);
		return;
	}
	finding.recent = output_buffer_of(job);
	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct capture *capture = &job->callers.relay.streams[i].capture;

		if (finding_add(&finding, follower, i, capture_span(capture, follower->offsets[i]),
				capture->total) < 0) {
			caller_fail(follower->task.caller, &follower->task.fault);
			return;
		}
	}
	follower_settle(follower, &finding, WAIT_MAX_MS);
}

static int follower_look_stored(struct follower *follower)
{
	const struct receipt *receipt = follower->receipt;
	struct finding finding = { .state = receipt->state,
				   .recent = output_buffer_find(follower->task.active, follower->job_id) };

	if (!job_state_is_final(receipt->state) && receipt->state != JOB_INPUT_REQUIRED)
		return context_state_explain_unsaved(receipt->id, &follower->task.fault);
	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct output *output = &receipt->output[i];
		int r = finding_add(&finding, follower, i, output_span(output, follower->offsets[i]),
				    output->total);

		if (r < 0)
			return r;
	}
	follower_settle(follower, &finding, job_query_pending_ms(receipt));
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

/* Takes over one hold of the task. */
static void follower_look(struct follower *follower)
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

int job_follow(struct scheduler *scheduler, const struct read_request *request, struct caller *caller,
	       struct fault *fault)
{
	int64_t wait_ms = request->wait_ms < 0 ? WAIT_DEFAULT_MS : request->wait_ms;
	struct follower *follower;

	if (context_check_id(request->context, fault) < 0)
		return fault->code;
	if (strlen(request->job) >= JOB_ID_SIZE)
		return receipt_explain_missing(request->context, request->job, fault);
	if (wait_ms > WAIT_MAX_MS)
		return fault_say(fault, -EINVAL, "a read waits for at most %d s", WAIT_MAX_MS / 1000);
	follower = volume_task_new_in_lane(sizeof(*follower), &scheduler->contexts, caller, request->context,
					   fault);
	if (!follower)
		return fault->code;
	snprintf(follower->job_id, sizeof(follower->job_id), "%s", request->job);
	snprintf(follower->state, sizeof(follower->state), "%s", request->state ? request->state : "");
	follower->knows_state = request->state;
	follower->task.is_query = true;
	for (int i = 0; i < STREAM_COUNT; i++)
		follower->offsets[i] = request->offsets[i] < 0 ? 0 : request->offsets[i];
	follower->deadline_us = clock_steady_us() + wait_ms * 1000;
	follower->watch = (struct watch){ .job_id = follower->job_id,
					  .wants_output = true,
					  .callback = follower_on_woken };
	follower_look(follower);
	return 0;
}
