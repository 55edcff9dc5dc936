#include "sched/jobs/replay.h"

#include "sched/jobs/relay.h"

/* The answer to a repeated key, held back until the caller's input has proved to be the job's. */
struct replay {
	json_t *result;
	struct buffer output[STREAM_COUNT];
	json_t *input; /* the job's digest */
	struct input_digest digest;
};

static void replay_free(struct caller *caller)
{
	struct replay *replay = caller->operation;

	json_decref(replay->result);
	json_decref(replay->input);
	for (int i = 0; i < STREAM_COUNT; i++)
		buffer_clear(&replay->output[i]);
	input_digest_clear(&replay->digest);
	free(replay);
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
	struct replay *replay = caller->operation;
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
	const struct replay *replay = caller->operation;

	if (replay->digest.has_ended || replay_bytes_wanted(replay) <= 0)
		replay_finish(caller);
	else
		caller->methods->want_input(caller);
}

static void replay_take_input(struct caller *caller, const char *data, size_t size)
{
	struct replay *replay = caller->operation;
	size_t wanted = (size_t)replay_bytes_wanted(replay);

	if (input_digest_add(&replay->digest, data, size < wanted ? size : wanted) < 0)
		replay_fail(caller, -ENOMEM);
	else
		replay_continue(caller);
}

static void replay_end(struct caller *caller)
{
	replay_fail(caller, caller->left ? -ECONNRESET : -ECANCELED);
}

/* It holds neither the job nor the context, so a caller whose input stalls keeps nobody waiting. */
static int replay_start(struct caller *caller, const struct receipt *receipt)
{
	static const struct caller_handler handler = {
		.input = replay_take_input,
		.cancel = replay_end,
		.leave = replay_end,
		.detach = replay_free,
	};
	struct replay *replay = calloc(1, sizeof(*replay));

	if (!replay)
		return -ENOMEM;
	caller_attach(caller, &handler, replay);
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
