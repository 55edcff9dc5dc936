#include "sched/core/caller.h"

#include "sched/files/files.h"
#include "sched/jobs/job.h"
#include "sched/ops/contexts.h"

/* Another node may pack the context again between its unpacking and the retry, but not again and again. */
#define RETRIES_MAX 3

/* The answer to a repeated key, held back until the caller's input has proved to be the job's. */
struct replay {
	json_t *result;
	struct buffer output[STREAM_COUNT];
	json_t *input; /* the job's digest */
	struct input_digest digest;
};

void caller_clear(struct caller *caller)
{
	struct replay *replay = TAKE(caller->replay);

	json_decref(caller->retry.params);
	caller->retry = (struct caller_retry){ 0 };
	if (!replay)
		return;
	json_decref(replay->result);
	json_decref(replay->input);
	for (int i = 0; i < STREAM_COUNT; i++)
		buffer_clear(&replay->output[i]);
	input_digest_clear(&replay->digest);
	free(replay);
}

static bool caller_owns_job(const struct caller *caller)
{
	return caller->job && caller->job->relay.caller == caller;
}

static void caller_detach(struct caller *caller)
{
	if (caller_owns_job(caller))
		relay_forget_caller(&caller->job->relay);
	list_remove(&caller->link);
	caller->job = NULL;
}

static void caller_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	caller_detach(caller);
	caller_clear(caller);
	caller->methods->finish(caller, result, fault);
}

void caller_fail(struct caller *caller, const struct fault *fault)
{
	struct fault failure;

	if (fault->code != CONTEXT_PACKED || !caller->retry.run || caller->retry.count++ == RETRIES_MAX) {
		caller_finish(caller, NULL, fault);
		return;
	}
	caller_detach(caller);
	if (contexts_unpack(caller, &failure) < 0)
		caller_finish(caller, NULL, &failure);
}

void caller_reply(struct caller *caller, json_t *result)
{
	struct fault fault;

	if (!result) {
		fault_set(&fault, -ENOMEM, "make the reply");
		caller_fail(caller, &fault);
		return;
	}
	caller_finish(caller, result, NULL);
	json_decref(result);
}

int key_explain_taken(const char *key, const char *job_id, const char *difference, struct fault *fault)
{
	fault_say(fault, -EEXIST, "key \"%s\" belongs to job %s, which %s", key, job_id, difference);
	return fault_remedy(fault, "use a new key for a new job");
}

static json_t *ignored_to_json(unsigned ignored)
{
	return json_pack("[s*, s*, s*]", ignored & IGNORED_TIMEOUT ? "timeout_seconds" : NULL,
			 ignored & IGNORED_PARALLEL ? "parallel" : NULL,
			 ignored & IGNORED_STDIN ? "stdin" : NULL);
}

static json_t *caller_print_receipt(const struct caller *caller, const struct receipt *receipt)
{
	json_t *result = receipt_to_json(receipt, caller->delivery == DELIVER_IN_RECEIPT);

	if (caller->replayed)
		json_object_set_new(result, "replayed", json_true());
	if (caller->ignored)
		json_object_set_new(result, "ignored", ignored_to_json(caller->ignored));
	return result;
}

static void caller_send_stored(struct caller *caller, int stream, const char *data, size_t size)
{
	if (caller->delivery == DELIVER_STORED && size > 0)
		caller->methods->output(caller, stream, data, size);
}

static void replay_fail(struct caller *caller, int code)
{
	struct fault fault;

	fault_set(&fault, code, "compare standard input with that of the job that has this key");
	caller_fail(caller, &fault);
}

static void replay_finish(struct caller *caller)
{
	struct replay *replay = caller->replay;
	AUTO(json_decref) json_t *input = input_digest_finish(&replay->digest);
	struct fault fault;

	if (!input) {
		replay_fail(caller, -ENOMEM);
	} else if (!json_equal(input, replay->input)) {
		key_explain_taken(json_string_value(json_object_get(replay->result, "key")),
				  json_string_value(json_object_get(replay->result, "id")),
				  "had other standard input", &fault);
		caller_fail(caller, &fault);
	} else {
		for (int i = 0; i < STREAM_COUNT; i++)
			caller_send_stored(caller, i, buffer_front(&replay->output[i]),
					   buffer_size(&replay->output[i]));
		caller_reply(caller, TAKE(replay->result));
	}
}

/* A job may have ended before its input did. The rest then made no difference, and may never end. */
static int64_t replay_bytes_wanted(const struct replay *replay)
{
	return json_integer_value(json_object_get(replay->input, "bytes")) +
	       json_is_true(json_object_get(replay->input, "ended")) - replay->digest.bytes;
}

static void replay_continue(struct caller *caller)
{
	if (caller->replay->digest.has_ended || replay_bytes_wanted(caller->replay) <= 0)
		replay_finish(caller);
	else
		caller->methods->want_input(caller);
}

static void replay_take_input(struct caller *caller, const char *data, size_t size)
{
	size_t wanted = (size_t)replay_bytes_wanted(caller->replay);

	if (input_digest_add(&caller->replay->digest, data, size < wanted ? size : wanted) < 0)
		replay_fail(caller, -ENOMEM);
	else
		replay_continue(caller);
}

/* It holds neither the job nor the context, so a caller whose input stalls keeps nobody waiting. */
static int replay_start(struct caller *caller, const struct receipt *receipt)
{
	struct replay *replay = calloc(1, sizeof(*replay));

	if (!replay)
		return -ENOMEM;
	caller_detach(caller);
	caller->replay = replay;
	replay->result = caller_print_receipt(caller, receipt);
	replay->input = json_deep_copy(receipt->input);
	for (int i = 0; i < STREAM_COUNT && caller->delivery == DELIVER_STORED; i++) {
		if (buffer_append(&replay->output[i], receipt->output[i].data, receipt->output[i].size) < 0)
			return -ENOMEM;
	}
	return replay->result && replay->input ? 0 : -ENOMEM;
}

void caller_reply_receipt(struct caller *caller, const struct receipt *receipt)
{
	/* A caller that has canceled sends no more input, and has got what it asked for. */
	bool compares = caller->repeats_input && !(caller->canceled && receipt->state == JOB_CANCELED);

	if (compares && receipt->input) {
		int r = caller->canceled ? -ECANCELED : replay_start(caller, receipt);

		if (r < 0)
			replay_fail(caller, r);
		else
			replay_continue(caller);
		return;
	}
	if (compares && receipt->started_us >= 0)
		caller->ignored |= IGNORED_STDIN;
	for (int i = 0; i < STREAM_COUNT; i++)
		caller_send_stored(caller, i, receipt->output[i].data, receipt->output[i].size);
	caller_reply(caller, caller_print_receipt(caller, receipt));
}

void caller_input(struct caller *caller, const char *data, size_t size)
{
	if (caller->file_op)
		file_op_input(caller->file_op, data, size);
	else if (caller->stream)
		caller->stream->input(caller->stream, data, size);
	else if (caller->replay)
		replay_take_input(caller, data, size);
	else if (caller_owns_job(caller) && relay_take_input(&caller->job->relay, data, size) < 0)
		job_interrupt(caller->job, JOB_CANCELED, "its standard input could not be passed on");
}

void caller_drained(struct caller *caller)
{
	if (caller->file_op)
		file_op_drained(caller->file_op);
	else if (caller->stream)
		caller->stream->drained(caller->stream);
	else if (caller_owns_job(caller))
		relay_resume(&caller->job->relay);
}

void caller_cancel(struct caller *caller)
{
	caller->canceled = true;
	if (caller->file_op)
		file_op_cancel(caller->file_op);
	else if (caller->replay)
		replay_fail(caller, -ECANCELED);
	else if (caller->job && caller->submitted)
		job_interrupt(caller->job, JOB_CANCELED, "canceled by its caller");
}

/*
 * The job goes on without its caller, so that a retry with the same key finds
 * its result. Two can't: one that nobody could ever ask about, and one that
 * would take a cut-off input for the whole.
 */
void caller_leave(struct caller *caller)
{
	struct job *job = caller->job;
	const char *reason = NULL;
	struct fault fault;

	caller->left = true;
	if (caller->file_op) {
		file_op_leave(caller->file_op);
		return;
	}
	if (caller->replay) {
		replay_fail(caller, -ECONNRESET);
		return;
	}
	if (!job)
		return;
	if (caller_owns_job(caller) && relay_awaits_input(&job->relay))
		reason = "its caller left before the end of its standard input";
	else if (job->active->is_stateless || job->phase == PHASE_WAITING)
		reason = "its caller left";
	fault_say(&fault, -ECONNRESET, "the caller left");
	caller_fail(caller, &fault);
	if (reason)
		job_interrupt(job, JOB_CANCELED, reason);
}
