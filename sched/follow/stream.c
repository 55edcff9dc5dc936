#include "sched/follow/stream.h"

#include <string.h>
#include <sys/param.h>

#include "sched/follow/control.h"
#include "sched/follow/follower.h"
#include "sched/jobs/job.h"
#include "sched/jobs/output-buffer.h"

#define BACKLOG_MAX ((size_t)256 * 1024)

struct stream {
	struct follower follower;
	bool attaches, is_accepted, is_behind;
	bool ends_input, input_asked, input_ended, input_failed;
	bool is_sole, takes_over, has_claimed;
	int64_t skipped;
};

/* A daemon that stops can't wait for a slow caller, and what is left of the output is bounded by then. */
static bool stream_has_room(const struct stream *stream, const struct finding *finding)
{
	const struct volume_task *task = &stream->follower.task;

	return (task->node->stopping && !finding->job) ||
	       task->caller->methods->backlog(task->caller) < BACKLOG_MAX;
}

/* Returns whether more is there. */
static bool stream_send(struct stream *stream, const struct finding *finding)
{
	struct follower *follower = &stream->follower;
	struct caller *caller = follower->task.caller;
	int64_t before[STREAM_COUNT];
	bool has_more = false;

	memcpy(before, follower->offsets, sizeof(before));
	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct span *span = &finding->spans[i];

		if (stream_has_room(stream, finding)) {
			stream->skipped += span->offset - follower->offsets[i];
			follower->offsets[i] = span->offset + (int64_t)span->size;
			follower->has_streamed |= span->size > 0;
			if (span->size > 0)
				caller->methods->output(caller, i, span->data, span->size);
		}
		has_more |= follower->offsets[i] < finding->totals[i];
	}
	if (finding->recent)
		output_buffer_move_mark(finding->recent, before, follower->offsets, FOLLOW_WAIT_MAX_MS);
	return has_more;
}

/* A client looks for its detach key only in what it is asked for. So a terminal's is read, if only to be
 * dropped. */
static bool stream_always_reads(const struct stream *stream, const struct job *job)
{
	return stream->attaches && job && job->sandbox.terminal.rows > 0;
}

/* Input is asked for only once the job runs, so that until then a terminal's Ctrl-C can cancel it. */
static void stream_ask_input(struct stream *stream, const struct job *job)
{
	const struct relay *relay = &job->callers.relay;
	struct caller *caller = stream->follower.task.caller;

	if (stream->input_asked || stream->input_ended || !job->machine.may_have_run ||
	    !relay->shares_input || buffer_size(&relay->input) > 0)
		return;
	if (!relay->input_open && !stream_always_reads(stream, job))
		return;
	stream->input_asked = stream->follower.has_streamed = true;
	caller->methods->want_input(caller);
}

/* Returns 1 if it has finished the call. */
static int stream_settle_input(struct stream *stream, const struct finding *finding)
{
	struct volume_task *task = &stream->follower.task;

	if (stream->input_ended && !stream->input_failed) {
		caller_reply(task->caller, json_pack("{s:s}", "job", stream->follower.job_id));
		return 1;
	}
	/* What it has sent may have been all, and have ended the job. */
	if (stream->input_asked && !task->node->stopping)
		return 0;
	if (!finding->job)
		return job_explain_not_live(finding->receipt, &task->fault);
	if (job_check_input(finding->job, &task->fault) < 0)
		return task->fault.code;
	return stream->input_failed ? fault_set(&task->fault, -ENOMEM, "send the input") : 0;
}

/* Likewise. */
static int stream_settle_output(struct stream *stream, const struct finding *finding)
{
	json_t *result;

	stream->is_behind = stream_send(stream, finding);
	if (stream->is_behind || !job_state_is_final(finding->state))
		return 0;
	result = receipt_to_json(finding->receipt, false);
	if (stream->skipped > 0)
		json_object_set_new(result, "skipped_bytes", json_integer(stream->skipped));
	caller_reply(stream->follower.task.caller, result);
	return 1;
}

static int stream_claim(struct stream *stream, struct job *job)
{
	struct volume_task *task = &stream->follower.task;
	const void **sole = &job->callers.sole_follower;

	if (!stream->has_claimed && !task->caller->left && (!*sole || stream->takes_over)) {
		*sole = stream;
		stream->has_claimed = true;
		watches_wake_readers(task->active, job->id);
	}
	if (*sole != stream)
		return fault_say(&task->fault, -EBUSY, "another client is connected to job %s", job->id);
	if (task->caller->left)
		*sole = NULL;
	return 0;
}

/* Likewise. */
static int stream_move(struct stream *stream, const struct finding *finding)
{
	struct volume_task *task = &stream->follower.task;
	struct caller *caller = task->caller;

	if (stream->is_sole && finding->job && stream_claim(stream, finding->job) < 0)
		return task->fault.code;
	if (!stream->is_accepted && stream->attaches)
		caller->methods->accepted(caller, stream->follower.job_id);
	stream->is_accepted = true;
	if (caller->left || (caller->canceled && finding->state == JOB_INPUT_REQUIRED))
		return fault_say(&task->fault, -ECONNRESET, "the caller left");
	return stream->attaches ? stream_settle_output(stream, finding)
				: stream_settle_input(stream, finding);
}

static void stream_settle(struct follower *follower, const struct finding *finding)
{
	struct stream *stream = CONTAINER_OF(follower, struct stream, follower);
	bool cancels = stream->attaches && follower->task.caller->canceled;
	int r = stream_move(stream, finding);

	if (r < 0)
		caller_fail(follower->task.caller, &follower->task.fault);
	if (r == 0 && finding->job)
		stream_ask_input(stream, finding->job);
	if (r == 0)
		follower_wait(follower, stream->is_behind && stream_has_room(stream, finding)
						? 0
						: finding->longest_ms);
	/* Also if the caller has left since. It comes last, because it may end the job. */
	if (cancels && finding->job && !job_is_decided(finding->job))
		job_interrupt(finding->job, JOB_CANCELED, "canceled by its caller");
}

static void stream_wake(struct caller *caller)
{
	struct stream *stream = caller->operation;

	watch_wake(&stream->follower.watch, stream->follower.task.active);
}

static void stream_on_drained(struct caller *caller)
{
	const struct stream *stream = caller->operation;

	if (stream->is_behind)
		stream_wake(caller);
}

static void stream_on_input(struct caller *caller, const char *data, size_t size)
{
	struct stream *stream = caller->operation;
	struct job *job = job_find(stream->follower.task.active, stream->follower.job_id);

	if (!stream->input_asked)
		return;
	stream->input_asked = false;
	if (size > 0)
		stream->input_failed = !job || relay_share_input(&job->callers.relay, data, size) < 0 ||
				       !job->callers.relay.input_open;
	else if (job && stream->ends_input)
		relay_share_input(&job->callers.relay, NULL, 0);
	stream->input_ended = size == 0 || (stream->input_failed && !stream_always_reads(stream, job));
	if (job && !stream->attaches)
		stream_ask_input(stream, job);
	stream_wake(caller);
}

int job_stream(struct scheduler *scheduler, const struct stream_request *request, struct caller *caller,
	       struct fault *fault)
{
	static const struct caller_handler handler = { stream_on_input, stream_on_drained, stream_wake,
						       stream_wake, NULL };
	struct stream *stream =
		follower_new(sizeof(*stream), scheduler, request->context, request->job, caller, fault);

	if (!stream)
		return fault->code;
	stream->attaches = request->attaches;
	stream->ends_input = request->ends_input;
	stream->is_sole = request->is_sole;
	stream->takes_over = request->takes_over;
	for (int i = 0; i < STREAM_COUNT; i++)
		stream->follower.offsets[i] = MAX(request->offsets[i], 0);
	stream->follower.replays = request->offsets[STREAM_OUT] < 0 && request->offsets[STREAM_ERR] < 0;
	stream->follower.settle = stream_settle;
	caller_attach(caller, &handler, stream);
	follower_look(&stream->follower);
	return 0;
}
