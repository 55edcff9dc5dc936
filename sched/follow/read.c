#include "sched/follow/read.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "sched/follow/follower.h"
#include "sched/jobs/output-buffer.h"

#define WAIT_DEFAULT_MS 15000
#define READER_MAX 64
#define BOOKMARKS_MAX 256

struct reading {
	struct follower follower;
	bool knows_state;
	char state[24];
	int64_t deadline_us;
	char bookmark[JOB_ID_SIZE + READER_MAX + 1]; /* the key under which to note its offsets, or "" */
};

static void bookmark_read(struct follower *follower, const char *key)
{
	const json_t *offsets = json_object_get(follower->task.active->bookmarks, key);

	for (int i = 0; i < STREAM_COUNT; i++)
		follower->offsets[i] = json_integer_value(json_array_get(offsets, i));
}

/* The one that has lain longest makes room. */
static void bookmark_write(const struct follower *follower, const char *key)
{
	json_t **bookmarks = &follower->task.active->bookmarks;

	*bookmarks = *bookmarks ?: json_object();
	json_object_del(*bookmarks, key);
	if (json_object_size(*bookmarks) >= BOOKMARKS_MAX)
		json_object_del(*bookmarks, json_object_iter_key(json_object_iter(*bookmarks)));
	json_object_set_new(*bookmarks, key,
			    json_pack("[I, I]", (json_int_t)follower->offsets[STREAM_OUT],
				      (json_int_t)follower->offsets[STREAM_ERR]));
}

static void reading_answer(const struct reading *reading, const struct finding *finding)
{
	const struct follower *follower = &reading->follower;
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
	if (reading->bookmark[0])
		bookmark_write(follower, reading->bookmark);
	result = json_pack("{s:s, s:b, s:I, s:I, s:I, s:I}", "state", job_state_name(finding->state), "tty",
			   finding->has_terminal, "stdout_offset", (json_int_t)next[STREAM_OUT],
			   "stderr_offset", (json_int_t)next[STREAM_ERR], "stdout_skipped",
			   skipped[STREAM_OUT], "stderr_skipped", skipped[STREAM_ERR]);
	if (is_done && json_object_set_new(result, "receipt", receipt_to_json(finding->receipt, false)) < 0)
		json_decref(TAKE(result));
	caller_reply(caller, result);
}

static void reading_settle(struct follower *follower, const struct finding *finding)
{
	struct reading *reading = CONTAINER_OF(follower, struct reading, follower);
	const char *state = job_state_name(finding->state);
	int64_t left_ms = (reading->deadline_us - clock_steady_us() + 999) / 1000;
	bool has_news = job_state_is_final(finding->state) ||
			(reading->knows_state && strcmp(reading->state, state) != 0);

	for (int i = 0; i < STREAM_COUNT; i++)
		has_news |= finding->totals[i] > follower->offsets[i];
	if (has_news || left_ms <= 0 || follower->task.caller->left) {
		reading_answer(reading, finding);
		return;
	}
	reading->knows_state = true;
	snprintf(reading->state, sizeof(reading->state), "%s", state);
	if (finding->recent)
		output_buffer_move_mark(finding->recent, follower->offsets, follower->offsets, left_ms);
	follower_wait(follower, MIN(left_ms, finding->longest_ms));
}

int job_read(struct scheduler *scheduler, const struct read_request *request, struct caller *caller,
	     struct fault *fault)
{
	int64_t wait_ms = request->wait_ms < 0 ? WAIT_DEFAULT_MS : request->wait_ms;
	const char *reader = request->reader;
	struct reading *reading;

	if (wait_ms > FOLLOW_WAIT_MAX_MS)
		return fault_say(fault, -EINVAL, "a read waits for at most %d s", FOLLOW_WAIT_MAX_MS / 1000);
	if (reader && (strlen(reader) > READER_MAX || !jsonx_is_utf8(reader, strlen(reader))))
		return fault_say(fault, -EINVAL, "a reader's name is at most %d bytes of UTF-8 text",
				 READER_MAX);
	reading = follower_new(sizeof(*reading), scheduler, request->context, request->job, caller, fault);
	if (!reading)
		return fault->code;
	snprintf(reading->state, sizeof(reading->state), "%s", request->state ? request->state : "");
	reading->knows_state = request->state;
	reading->deadline_us = clock_steady_us() + wait_ms * 1000;
	for (int i = 0; i < STREAM_COUNT; i++)
		reading->follower.offsets[i] = MAX(request->offsets[i], 0);
	if (reader)
		snprintf(reading->bookmark, sizeof(reading->bookmark), "%s/%s", request->job, reader);
	if (reader && request->offsets[STREAM_OUT] < 0 && request->offsets[STREAM_ERR] < 0)
		bookmark_read(&reading->follower, reading->bookmark);
	reading->follower.settle = reading_settle;
	follower_look(&reading->follower);
	return 0;
}
