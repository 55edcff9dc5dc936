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

static void on_page(struct exchange *exchange, void *data, const json_t *page)
{
	(void)data;
	rest_reply_page(exchange, "jobs", json_object_get(page, "jobs"), json_object_get(page, "next"));
}

const struct bridge_hooks rest_job_page_hooks = { .succeeded = on_page };
