/* Jobs are submitted detached, so that the node with the lease runs them, and waited for apart. */
#include <string.h>

#include "api/common/text.h"
#include "api/rest/rest.h"
#include "base/jsonx.h"
#include "sched/receipts/receipt.h"

struct submission {
	bool waits, is_replayed;
};

static void on_receipt(struct exchange *exchange, void *data, const json_t *receipt);

static const struct bridge_hooks submission_hooks = { .succeeded = on_receipt };

/* If the wait fails, Location still tells which job was made. */
static void on_receipt(struct exchange *exchange, void *data, const json_t *receipt)
{
	const char *context = exchange_value(exchange, "id"), *id = string_at(receipt, "id");
	struct submission *submission = data;
	bool is_active;
	json_t *reply;

	is_active = !receipt_json_is_final(receipt) &&
		    strcmp(string_at(receipt, "state"), job_state_name(JOB_INPUT_REQUIRED)) != 0;
	submission->is_replayed |= json_is_true(json_object_get(receipt, "replayed"));
	exchange_set_header(exchange, "Location", "/v1/contexts/%s/jobs/%s", context, id);
	if (is_active && submission->waits) {
		submission->waits = false;
		bridge_call(exchange, "job.wait", json_pack("{s:s, s:s}", "context", context, "job", id),
			    &submission_hooks, submission);
		return;
	}
	reply = json_copy((json_t *)receipt);
	if (submission->is_replayed)
		json_object_set_new(reply, "replayed", json_true());
	exchange_reply_json(exchange, is_active ? 202 : 200, reply);
}

static void submission_send(struct exchange *exchange, json_t *params, const char *key)
{
	struct submission *submission = exchange_alloc(exchange, sizeof(*submission), NULL);
	bool is_whole = json_object_set_new(params, "detach", json_true()) == 0 &&
			(!key || json_object_set_new(params, "key", jsonx_bytes(key)) == 0);

	if (!submission)
		return;
	submission->waits = rest_param_take(params, "wait") == json_true();
	bridge_call(exchange, rest_action(exchange)->operation, is_whole ? json_incref(params) : NULL,
		    &submission_hooks, submission);
}

void rest_submit_job(struct exchange *exchange)
{
	AUTO(json_decref) json_t *params = rest_params(exchange);
	const json_t *command = json_object_get(params, "command");

	if (!params)
		return;
	if (!command == !json_object_get(params, "argv")) {
		exchange_refuse(exchange, 400, "the body must have either \"command\" or \"argv\"");
	} else if (command && !json_is_string(command)) {
		exchange_refuse(exchange, 400, "command must be text; a list of words goes in \"argv\"");
	} else {
		rest_param_rename(params, "command", "script");
		if (json_is_true(json_object_get(params, "background")))
			json_object_set_new(params, "stdin", json_true());
		submission_send(exchange, params, exchange_header(exchange, "Idempotency-Key"));
	}
}

void rest_approve_job(struct exchange *exchange)
{
	AUTO(json_decref) json_t *params = rest_params(exchange);

	if (params)
		submission_send(exchange, params, NULL);
}

static void on_approvals(struct exchange *exchange, void *data, const json_t *approvals)
{
	(void)data;
	rest_reply_page(exchange, "approvals", (json_t *)approvals, NULL);
}

const struct bridge_hooks rest_approval_page_hooks = { .succeeded = on_approvals };

void rest_show_job(struct exchange *exchange)
{
	json_t *params = rest_params(exchange);

	if (params)
		bridge_call(exchange,
			    rest_param_take(params, "wait") == json_true() ? "job.wait" : "job.show", params,
			    NULL, NULL);
}

struct reading {
	struct buffer outputs[STREAM_COUNT];
	json_t *params;
	json_t *first; /* the answer, once a second read has begun */
};

static const struct {
	const char *text, *offset, *skipped;
} read_keys[] = { { "stdout", "stdout_offset", "stdout_skipped" },
		  { "stderr", "stderr_offset", "stderr_skipped" } };

static void reading_clear(void *memory)
{
	struct reading *reading = memory;

	for (int i = 0; i < STREAM_COUNT; i++)
		buffer_clear(&reading->outputs[i]);
	json_decref(reading->params);
	json_decref(reading->first);
}

static void on_output(struct exchange *exchange, void *data, int stream, const char *bytes, size_t size)
{
	struct reading *reading = data;

	if (buffer_append(&reading->outputs[stream], bytes, size) < 0)
		exchange_reply_json(exchange, 200, NULL);
}

static void on_read(struct exchange *exchange, void *data, const json_t *answer);
static const struct bridge_hooks read_hooks = { .output = on_output, .succeeded = on_read };

/* If all that a stream has given is the start of a character, asks for the rest. Returns whether it has. */
static bool reading_go_on(struct exchange *exchange, struct reading *reading, const json_t *answer)
{
	bool has_start = false, has_text = false;

	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct buffer *output = &reading->outputs[i];
		size_t whole = text_whole_size(buffer_front(output), buffer_size(output));

		has_start |= whole == 0 && buffer_size(output) > 0;
		has_text |= whole > 0;
	}
	if (!has_start || reading->first || json_object_get(answer, "receipt"))
		return false;
	reading->first = json_incref((json_t *)answer);
	for (int i = 0; i < STREAM_COUNT; i++)
		json_object_set(reading->params, read_keys[i].offset,
				json_object_get(answer, read_keys[i].offset));
	if (has_text)
		json_object_set_new(reading->params, "state", json_string(""));
	bridge_call(exchange, "job.read", json_incref(reading->params), &read_hooks, reading);
	return true;
}

/* A character that is not whole yet is left for the next read. */
static void on_read(struct exchange *exchange, void *data, const json_t *answer)
{
	struct reading *reading = data;
	AUTO(json_decref) json_t *reply = json_copy((json_t *)answer);

	if (reading_go_on(exchange, reading, answer))
		return;
	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct buffer *output = &reading->outputs[i];
		size_t size = buffer_size(output);
		size_t whole = json_object_get(answer, "receipt")
				       ? size
				       : text_whole_size(buffer_front(output), size);
		json_int_t offset = number_at(answer, read_keys[i].offset) - (json_int_t)(size - whole);
		json_int_t skipped = number_at(answer, read_keys[i].skipped) +
				     number_at(reading->first, read_keys[i].skipped);

		if (json_object_update_new(reply, json_pack("{s:o, s:I, s:I}", read_keys[i].text,
							    jsonx_text(buffer_front(output), whole),
							    read_keys[i].offset, offset, read_keys[i].skipped,
							    skipped)) < 0)
			json_decref(TAKE(reply));
	}
	exchange_reply_json(exchange, 200, TAKE(reply));
}

void rest_read_output(struct exchange *exchange)
{
	AUTO(json_decref) json_t *params = rest_params(exchange);
	struct reading *reading = params ? exchange_alloc(exchange, sizeof(*reading), reading_clear) : NULL;

	if (!reading)
		return;
	if (number_at(params, "timeout_seconds") == 0)
		json_object_set_new(params, "timeout_seconds", json_real(0.001));
	reading->params = json_copy(params);
	bridge_call(exchange, "job.read", TAKE(params), &read_hooks, reading);
}

static void on_page(struct exchange *exchange, void *data, const json_t *page)
{
	(void)data;
	rest_reply_page(exchange, "jobs", json_object_get(page, "jobs"), json_object_get(page, "next"));
}

const struct bridge_hooks rest_job_page_hooks = { .succeeded = on_page };
