/* A live job is read from memory, so that a busy lane delays no output. Any other is looked up in the store.
 */
#include "sched/ops/job-follow.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "sched/context/volume-task.h"
#include "sched/context/watch.h"
#include "sched/jobs/job.h"
#include "sched/jobs/output-buffer.h"
#include "sched/ops/job-attach.h"
#include "sched/ops/job-query.h"
#include "sched/peers/peer-forward.h"

#define ANSWER_MAX (512 * 1024) /* for each stream */
#define WAIT_DEFAULT_MS 15000
#define WAIT_MAX_MS 60000
#define REPLAY_BYTES 65536
#define BACKLOG_MAX ((size_t)256 * 1024)
#define READER_MAX 64
#define BOOKMARKS_MAX 256

struct follower {
	struct volume_task task;
	struct watch watch;
	char job_id[JOB_ID_SIZE];
	int64_t offsets[STREAM_COUNT];
	bool knows_state;
	char state[24];
	int64_t deadline_us;
	struct receipt *receipt;
	char bookmark[JOB_ID_SIZE + READER_MAX + 1]; /* its key, or "" */

	/* For the modes that stream. */
	enum follow_mode mode;
	bool replays; /* so its offsets are not known yet */
	bool is_accepted, ends_input, input_asked, input_ended, input_failed;
	bool is_behind, has_streamed;
	bool is_sole, takes_over, has_claimed;
	int64_t skipped;
};

/* What a look at the job has found. A span without bytes lies where the stream ends. */
struct finding {
	enum job_state state;
	struct span spans[STREAM_COUNT];
	int64_t totals[STREAM_COUNT];
	struct output_buffer *recent;
	struct job *job; /* if it is live */
	bool has_terminal;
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
	if (span->size > ANSWER_MAX)
		span->size = ANSWER_MAX;
	return 0;
}

static void bookmark_read(struct follower *follower)
{
	const json_t *offsets = json_object_get(follower->task.active->bookmarks, follower->bookmark);

	for (int i = 0; i < STREAM_COUNT; i++)
		follower->offsets[i] = json_integer_value(json_array_get(offsets, i));
}

/* The one that has lain longest makes room. */
static void bookmark_write(const struct follower *follower, const int64_t offsets[STREAM_COUNT])
{
	json_t **bookmarks = &follower->task.active->bookmarks;

	*bookmarks = *bookmarks ?: json_object();
	json_object_del(*bookmarks, follower->bookmark);
	if (json_object_size(*bookmarks) >= BOOKMARKS_MAX)
		json_object_del(*bookmarks, json_object_iter_key(json_object_iter(*bookmarks)));
	json_object_set_new(
		*bookmarks, follower->bookmark,
		json_pack("[I, I]", (json_int_t)offsets[STREAM_OUT], (json_int_t)offsets[STREAM_ERR]));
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
	if (follower->bookmark[0] && !caller->left)
		bookmark_write(follower, next);
	result = json_pack("{s:s, s:b, s:I, s:I, s:I, s:I}", "state", job_state_name(finding->state), "tty",
			   finding->has_terminal, "stdout_offset", (json_int_t)next[STREAM_OUT],
			   "stderr_offset", (json_int_t)next[STREAM_ERR], "stdout_skipped",
			   skipped[STREAM_OUT], "stderr_skipped", skipped[STREAM_ERR]);
	if (is_done && json_object_set_new(result, "receipt", receipt_to_json(follower->receipt, false)) < 0)
		json_decref(TAKE(result));
	caller_reply(caller, result);
}

static void follower_wait(struct follower *follower, int64_t wait_ms)
{
	follower->task.holds++;
	watch_start(&follower->watch, follower->task.active, wait_ms);
}

/* Returns whether more is there. */
static bool stream_send(struct follower *follower, const struct finding *finding)
{
	struct caller *caller = follower->task.caller;
	int64_t before[STREAM_COUNT];
	bool has_more = false;

	memcpy(before, follower->offsets, sizeof(before));
	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct span *span = &finding->spans[i];

		if (caller->methods->backlog(caller) < BACKLOG_MAX) {
			follower->skipped += span->offset - follower->offsets[i];
			follower->offsets[i] = span->offset + (int64_t)span->size;
			follower->has_streamed |= span->size > 0;
			if (span->size > 0)
				caller->methods->output(caller, i, span->data, span->size);
		}
		has_more |= follower->offsets[i] < finding->totals[i];
	}
	if (finding->recent)
		output_buffer_move_mark(finding->recent, before, follower->offsets, WAIT_MAX_MS);
	return has_more;
}

/* Input is asked for only once the job runs, so that until then a terminal's Ctrl-C can cancel it. */
static void stream_ask_input(struct follower *follower, const struct job *job)
{
	const struct relay *relay = &job->callers.relay;

	if (follower->input_asked || follower->input_ended || !job->machine.may_have_run ||
	    !relay->shares_input || !relay->input_open || buffer_size(&relay->input) > 0)
		return;
	follower->input_asked = follower->has_streamed = true;
	follower->task.caller->methods->want_input(follower->task.caller);
}

/* Returns 1 if it has finished the call. */
static int stream_settle_input(struct follower *follower, const struct finding *finding)
{
	struct fault *fault = &follower->task.fault;

	if (follower->input_ended && !follower->input_failed) {
		caller_reply(follower->task.caller, json_pack("{s:s}", "job", follower->job_id));
		return 1;
	}
	/* What it has sent may have been all, and have ended the job. */
	if (follower->input_asked)
		return 0;
	if (!finding->job)
		return job_explain_not_live(follower->receipt, fault);
	return job_check_input(finding->job, fault)
		       ?: follower->input_failed ? fault_set(fault, -ENOMEM, "send the input")
						 : 0;
}

/* Likewise. */
static int stream_settle_output(struct follower *follower, const struct finding *finding)
{
	json_t *result;

	follower->is_behind = stream_send(follower, finding);
	if (follower->is_behind || !job_state_is_final(finding->state))
		return 0;
	result = receipt_to_json(follower->receipt, false);
	if (follower->skipped > 0)
		json_object_set_new(result, "skipped_bytes", json_integer(follower->skipped));
	caller_reply(follower->task.caller, result);
	return 1;
}

static int stream_claim(struct follower *follower, struct job *job)
{
	const void **sole = &job->callers.sole_follower;

	if (!follower->has_claimed && !follower->task.caller->left && (!*sole || follower->takes_over)) {
		*sole = follower;
		follower->has_claimed = true;
		watches_wake_readers(follower->task.active, job->id);
	}
	if (*sole != follower)
		return fault_say(&follower->task.fault, -EBUSY, "another client is connected to job %s",
				 job->id);
	if (follower->task.caller->left)
		*sole = NULL;
	return 0;
}

static void stream_settle(struct follower *follower, const struct finding *finding, int64_t longest_ms)
{
	struct caller *caller = follower->task.caller;
	int r;

	if (follower->is_sole && finding->job && stream_claim(follower, finding->job) < 0) {
		caller_fail(caller, &follower->task.fault);
		return;
	}
	if (!follower->is_accepted && follower->mode == FOLLOW_ATTACH)
		caller->methods->accepted(caller, follower->job_id);
	follower->is_accepted = true;
	if (caller->left || (caller->canceled && (!finding->job && !job_state_is_final(finding->state))))
		r = fault_say(&follower->task.fault, -ECONNRESET, "the caller left");
	else if (follower->mode == FOLLOW_INPUT)
		r = stream_settle_input(follower, finding);
	else
		r = stream_settle_output(follower, finding);
	if (r < 0)
		caller_fail(caller, &follower->task.fault);
	if (r != 0)
		return;
	if (finding->job)
		stream_ask_input(follower, finding->job);
	follower_wait(follower,
		      follower->is_behind && caller->methods->backlog(caller) < BACKLOG_MAX ? 0 : longest_ms);
	if (finding->job && caller->canceled && follower->mode == FOLLOW_ATTACH &&
	    !job_is_decided(finding->job))
		job_interrupt(finding->job, JOB_CANCELED, "canceled by its caller");
}

static void stream_wake(struct caller *caller)
{
	struct follower *follower = caller->operation;

	watch_wake(&follower->watch, follower->task.active);
}

static void stream_on_drained(struct caller *caller)
{
	const struct follower *follower = caller->operation;

	if (follower->is_behind)
		stream_wake(caller);
}

static void stream_on_input(struct caller *caller, const char *data, size_t size)
{
	struct follower *follower = caller->operation;
	struct job *job = job_find(follower->task.active, follower->job_id);

	if (!follower->input_asked)
		return;
	follower->input_asked = false;
	if (size > 0)
		follower->input_failed = !job || relay_share_input(&job->callers.relay, data, size) < 0 ||
					 !job->callers.relay.input_open;
	else if (job && follower->ends_input)
		relay_share_input(&job->callers.relay, NULL, 0);
	follower->input_ended = size == 0 || follower->input_failed;
	if (job && follower->mode == FOLLOW_INPUT)
		stream_ask_input(follower, job);
	stream_wake(caller);
}

/* It begins at a line, and so not within a character or an escape sequence. */
static void replay_begin(struct follower *follower, int stream, int64_t total, struct span last)
{
	const char *newline = last.offset > 0 && last.size > 0 ? memchr(last.data, '\n', last.size) : NULL;

	follower->offsets[stream] =
		last.size == 0 ? MAX(total, 0) : last.offset + (newline ? newline + 1 - last.data : 0);
}

static void follower_settle(struct follower *follower, const struct finding *finding, int64_t longest_ms)
{
	const char *state = job_state_name(finding->state);
	int64_t left_ms = follower_left_ms(follower);
	bool has_news = job_state_is_final(finding->state) ||
			(follower->knows_state && strcmp(follower->state, state) != 0);

	if (follower->mode != FOLLOW_READ) {
		stream_settle(follower, finding, longest_ms);
		return;
	}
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
	struct finding finding = { .state = job->machine.may_have_run ? JOB_WORKING : JOB_SUBMITTED,
				   .job = job,
				   .has_terminal = job->sandbox.terminal.rows > 0 };

	/* Its receipt is on the way to the store, and its end will wake us. */
	if (job_is_at(job, STEP_ASK)) {
		follower_wait(follower, WAIT_MAX_MS);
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
	follower_settle(follower, &finding, WAIT_MAX_MS);
}

static int follower_look_stored(struct follower *follower)
{
	const struct receipt *receipt = follower->receipt;
	struct finding finding = { .state = receipt->state,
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
	follower_settle(follower, &finding,
			job_state_is_final(receipt->state) ? WAIT_MAX_MS : job_query_pending_ms(receipt));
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
	static const struct caller_handler handler = { stream_on_input, stream_on_drained, stream_wake,
						       stream_wake, NULL };
	int64_t wait_ms = request->wait_ms < 0 ? WAIT_DEFAULT_MS : request->wait_ms;
	bool has_offsets = request->offsets[STREAM_OUT] >= 0 || request->offsets[STREAM_ERR] >= 0;
	const char *reader = request->reader;
	struct follower *follower;

	if (context_check_id(request->context, fault) < 0)
		return fault->code;
	if (strlen(request->job) >= JOB_ID_SIZE)
		return receipt_explain_missing(request->context, request->job, fault);
	if (wait_ms > WAIT_MAX_MS)
		return fault_say(fault, -EINVAL, "a read waits for at most %d s", WAIT_MAX_MS / 1000);
	if (reader && (strlen(reader) > READER_MAX || !jsonx_is_utf8(reader, strlen(reader))))
		return fault_say(fault, -EINVAL, "a reader's name is at most %d bytes of UTF-8 text",
				 READER_MAX);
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
	if (reader)
		snprintf(follower->bookmark, sizeof(follower->bookmark), "%s/%s", follower->job_id, reader);
	if (reader && !has_offsets)
		bookmark_read(follower);
	follower->mode = request->mode;
	follower->ends_input = request->ends_input;
	follower->is_sole = request->is_sole;
	follower->takes_over = request->takes_over;
	follower->replays = request->mode == FOLLOW_ATTACH && !has_offsets;
	if (request->mode != FOLLOW_READ)
		caller_attach(caller, &handler, follower);
	follower->deadline_us = clock_steady_us() + wait_ms * 1000;
	follower->watch = (struct watch){ .job_id = follower->job_id,
					  .wants_output = true,
					  .callback = follower_on_woken };
	follower_look(follower);
	return 0;
}
