/* A live job is read from memory, so that a busy lane delays no output. Any other is looked up in the store.
 */
#include "sched/jobs/reading.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "sched/jobs/approvals.h"
#include "sched/jobs/errand.h"
#include "sched/jobs/feed.h"
#include "sched/jobs/forward.h"
#include "sched/jobs/history.h"
#include "sched/jobs/job.h"
#include "sched/jobs/watch.h"

#define ANSWER_MAX (512 * 1024) /* for each stream */
#define WAIT_DEFAULT_MS 15000
#define WAIT_MAX_MS 60000

struct reading {
	struct errand errand;
	struct watch watch;
	char job_id[JOB_ID_SIZE];
	int64_t offsets[STREAM_COUNT];
	bool knows_state;
	char state[24];
	int64_t deadline_us;
	unsigned open_flags;
	struct receipt *receipt;
};

/* What a look at the job has found. A span without bytes lies where the stream ends. */
struct finding {
	enum job_state state;
	struct span spans[STREAM_COUNT];
	int64_t totals[STREAM_COUNT];
	struct feed *feed;
};

static int64_t reading_left_ms(const struct reading *reading)
{
	int64_t left_us = reading->deadline_us - clock_steady_us();

	return left_us > 0 ? (left_us + 999) / 1000 : 0;
}

/* kept is what the receipt has, or will have. */
static int finding_add(struct finding *finding, struct reading *reading, int stream, struct span kept,
		       int64_t total)
{
	int64_t offset = reading->offsets[stream];
	struct span recent = finding->feed ? feed_span(finding->feed, stream, offset) : (struct span){ 0 };
	struct span *span = &finding->spans[stream];

	if (total >= 0 && offset > total)
		return fault_say(&reading->errand.fault, -ERANGE,
				 "%s_offset is %" PRId64 ", but job %s has written only %" PRId64
				 " bytes there",
				 stream == STREAM_OUT ? "stdout" : "stderr", offset, reading->job_id, total);
	finding->totals[stream] = total < 0 ? offset : total;
	*span = recent.size > 0 && (kept.size == 0 || recent.offset <= kept.offset) ? recent : kept;
	if (span->size == 0)
		span->offset = finding->totals[stream];
	if (span->size > ANSWER_MAX)
		span->size = ANSWER_MAX;
	return 0;
}

static void reading_answer(struct reading *reading, const struct finding *finding)
{
	struct caller *caller = reading->errand.caller;
	bool is_done = job_state_is_final(finding->state);
	json_int_t skipped[STREAM_COUNT];
	int64_t next[STREAM_COUNT];
	json_t *result;

	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct span *span = &finding->spans[i];

		skipped[i] = span->offset - reading->offsets[i];
		next[i] = span->offset + (int64_t)span->size;
		is_done &= next[i] == finding->totals[i];
		if (span->size > 0)
			caller->methods->output(caller, i, span->data, span->size);
	}
	if (finding->feed && !caller->left)
		feed_move_mark(finding->feed, reading->offsets, next, 0);
	result = json_pack("{s:s, s:I, s:I, s:I, s:I}", "state", job_state_name(finding->state),
			   "stdout_offset", (json_int_t)next[STREAM_OUT], "stderr_offset",
			   (json_int_t)next[STREAM_ERR], "stdout_skipped", skipped[STREAM_OUT],
			   "stderr_skipped", skipped[STREAM_ERR]);
	if (is_done && json_object_set_new(result, "receipt", receipt_to_json(reading->receipt, false)) < 0)
		json_decref(TAKE(result));
	caller_reply(caller, result);
}

static void reading_wait(struct reading *reading, int64_t wait_ms)
{
	reading->errand.holds++;
	watch_start(&reading->watch, reading->errand.seat, wait_ms);
}

static void reading_settle(struct reading *reading, const struct finding *finding, int64_t longest_ms)
{
	const char *state = job_state_name(finding->state);
	int64_t left_ms = reading_left_ms(reading);
	bool has_news = job_state_is_final(finding->state) ||
			(reading->knows_state && strcmp(reading->state, state) != 0);

	for (int i = 0; i < STREAM_COUNT; i++)
		has_news |= finding->totals[i] > reading->offsets[i];
	if (has_news || left_ms == 0 || reading->errand.caller->left) {
		reading_answer(reading, finding);
		return;
	}
	reading->knows_state = true;
	snprintf(reading->state, sizeof(reading->state), "%s", state);
	if (finding->feed)
		feed_move_mark(finding->feed, reading->offsets, reading->offsets, left_ms);
	reading_wait(reading, left_ms < longest_ms ? left_ms : longest_ms);
}

static void reading_look_live(struct reading *reading, struct job *job)
{
	struct finding finding = { .state = job->may_have_run ? JOB_WORKING : JOB_SUBMITTED };

	/* Its output is on the way to the store, and its end will wake us. */
	if (job->phase == PHASE_FINISHING) {
		reading_wait(reading, WAIT_MAX_MS);
		return;
	}
	finding.feed = feed_of(job);
	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct capture *capture = &job->relay.streams[i].capture;

		if (finding_add(&finding, reading, i, capture_span(capture, reading->offsets[i]),
				capture->total) < 0) {
			caller_fail(reading->errand.caller, &reading->errand.fault);
			return;
		}
	}
	reading_settle(reading, &finding, WAIT_MAX_MS);
}

static int reading_look_stored(struct reading *reading)
{
	const struct receipt *receipt = reading->receipt;
	struct finding finding = { .state = receipt->state,
				   .feed = feed_find(reading->errand.seat, reading->job_id) };

	if (!job_state_is_final(receipt->state) && receipt->state != JOB_INPUT_REQUIRED)
		return records_explain_unsaved(receipt->id, &reading->errand.fault);
	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct output *output = &receipt->output[i];
		int r = finding_add(&finding, reading, i, output_span(output, reading->offsets[i]),
				    output->total);

		if (r < 0)
			return r;
	}
	reading_settle(reading, &finding, history_pending_ms(receipt));
	return 0;
}

static int lookup_work(struct errand *errand)
{
	struct reading *reading = CONTAINER_OF(errand, struct reading, errand);
	struct records *records = &errand->seat->records;
	int r = records_open(records, reading->open_flags, &errand->fault);

	return r < 0 ? r : history_look_up(records, reading->job_id, &reading->receipt, &errand->fault);
}

static json_t *reading_to_json(const struct reading *reading)
{
	int64_t wait_ms = reading_left_ms(reading);

	return json_pack("{s:s, s:s, s:o, s:I, s:I, s:o, s:I}", "op", "read", "context",
			 reading->errand.context, "job", jsonx_string(reading->job_id), "stdout_offset",
			 (json_int_t)reading->offsets[STREAM_OUT], "stderr_offset",
			 (json_int_t)reading->offsets[STREAM_ERR], "state",
			 jsonx_string(reading->knows_state ? reading->state : NULL), "wait_ms",
			 (json_int_t)(wait_ms < FORWARD_HOLD_MS ? wait_ms : FORWARD_HOLD_MS));
}

static void lookup_done(struct errand *errand)
{
	struct reading *reading = CONTAINER_OF(errand, struct reading, errand);
	struct job *job = job_find(errand->seat, reading->job_id);

	if (errand->status == -EREMOTE)
		forward_send(errand->scheduler, &errand->holder, reading_to_json(reading), errand->caller);
	else if (errand->status >= 0 && job)
		reading_look_live(reading, job);
	else if (errand->status >= 0 && errand->scheduler->stopping &&
		 !job_state_is_final(reading->receipt->state))
		forward_fail_stopped(errand->caller);
	else if (errand->status < 0 || reading_look_stored(reading) < 0)
		caller_fail(errand->caller, &errand->fault);
	auto_receipt_free(&reading->receipt);
	reading->receipt = NULL;
}

/* Takes over one hold of the errand. */
static void reading_look(struct reading *reading)
{
	struct errand *errand = &reading->errand;
	struct job *job = job_find(errand->seat, reading->job_id);

	if (job) {
		reading_look_live(reading, job);
	} else {
		reading->open_flags = seat_renew_flag(errand->seat);
		errand_run(errand, lookup_work, lookup_done);
	}
	errand_release(errand);
}

static void reading_on_woken(struct watch *watch)
{
	reading_look(CONTAINER_OF(watch, struct reading, watch));
}

int reading_start(struct scheduler *scheduler, const struct read_request *request, struct caller *caller,
		  struct fault *fault)
{
	int64_t wait_ms = request->wait_ms < 0 ? WAIT_DEFAULT_MS : request->wait_ms;
	struct reading *reading;

	if (context_check_id(request->context, fault) < 0)
		return fault->code;
	if (strlen(request->job) >= JOB_ID_SIZE)
		return history_explain_no_job(request->context, request->job, fault);
	if (wait_ms > WAIT_MAX_MS)
		return fault_say(fault, -EINVAL, "a read waits for at most %d s", WAIT_MAX_MS / 1000);
	reading = errand_new_seated(sizeof(*reading), scheduler, caller, request->context, fault);
	if (!reading)
		return fault->code;
	snprintf(reading->job_id, sizeof(reading->job_id), "%s", request->job);
	snprintf(reading->state, sizeof(reading->state), "%s", request->state ? request->state : "");
	reading->knows_state = request->state;
	for (int i = 0; i < STREAM_COUNT; i++)
		reading->offsets[i] = request->offsets[i] < 0 ? 0 : request->offsets[i];
	reading->deadline_us = clock_steady_us() + wait_ms * 1000;
	reading->watch = (struct watch){ .job_id = reading->job_id,
					 .wants_output = true,
					 .callback = reading_on_woken };
	reading_look(reading);
	return 0;
}

int reading_start_json(struct scheduler *scheduler, const json_t *json, struct caller *caller,
		       struct fault *fault)
{
	struct read_request request = {
		.context = json_string_value(json_object_get(json, "context")),
		.job = json_string_value(json_object_get(json, "job")),
		.offsets = { json_integer_value(json_object_get(json, "stdout_offset")),
			     json_integer_value(json_object_get(json, "stderr_offset")) },
		.state = json_string_value(json_object_get(json, "state")),
		.wait_ms = json_integer_value(json_object_get(json, "wait_ms")),
	};

	if (!request.context || !request.job)
		return fault_say(fault, -EPROTO, "another node's request makes no sense");
	return reading_start(scheduler, &request, caller, fault);
}
