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

void rest_show_job(struct exchange *exchange)
{
	json_t *params = rest_params(exchange);

	if (params)
		bridge_call(exchange,
			    rest_param_take(params, "wait") == json_true() ? "job.wait" : "job.show", params,
			    NULL, NULL);
}

static void outputs_clear(void *memory)
{
	for (int i = 0; i < STREAM_COUNT; i++)
		buffer_clear((struct buffer *)memory + i);
}

static void on_output(struct exchange *exchange, void *data, int stream, const char *bytes, size_t size)
{
	if (buffer_append((struct buffer *)data + stream, bytes, size) < 0)
		exchange_reply_json(exchange, 200, NULL);
}

/* A character that is not whole yet is left for the next read. */
static void on_read(struct exchange *exchange, void *data, const json_t *answer)
{
	static const char *const keys[][2] = { { "stdout", "stdout_offset" }, { "stderr", "stderr_offset" } };
	AUTO(json_decref) json_t *reply = json_copy((json_t *)answer);

	for (int i = 0; i < STREAM_COUNT; i++) {
		const struct buffer *output = (struct buffer *)data + i;
		size_t size = buffer_size(output);
		size_t whole = text_whole_size(buffer_front(output), size);

		if (json_object_get(answer, "receipt") || whole == 0)
			whole = size;
		if (json_object_set_new(reply, keys[i][0], jsonx_text(buffer_front(output), whole)) < 0 ||
		    json_object_set_new(
			    reply, keys[i][1],
			    json_integer(number_at(answer, keys[i][1]) - (json_int_t)(size - whole))) < 0)
			json_decref(TAKE(reply));
	}
	exchange_reply_json(exchange, 200, TAKE(reply));
}

void rest_read_output(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .output = on_output, .succeeded = on_read };
	AUTO(json_decref) json_t *params = rest_params(exchange);
	struct buffer *outputs =
		params ? exchange_alloc(exchange, STREAM_COUNT * sizeof(*outputs), outputs_clear) : NULL;

	if (!outputs)
		return;
	if (number_at(params, "timeout_seconds") == 0)
		json_object_set_new(params, "timeout_seconds", json_real(0.001));
	bridge_call(exchange, "job.read", TAKE(params), &hooks, outputs);
}

static void on_page(struct exchange *exchange, void *data, const json_t *page)
{
	(void)data;
	rest_reply_page(exchange, "jobs", json_object_get(page, "jobs"), json_object_get(page, "next"));
}

const struct bridge_hooks rest_job_page_hooks = { .succeeded = on_page };
