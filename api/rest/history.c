/* A context's steps, and their undoing. */
#include "api/common/text.h"
#include "api/rest/rest.h"
#include "base/jsonx.h"

static void on_page(struct exchange *exchange, void *data, const json_t *page)
{
	(void)data;
	rest_reply_page(exchange, "steps", json_object_get(page, "steps"), json_object_get(page, "next"));
}

const struct bridge_hooks rest_step_page_hooks = { .succeeded = on_page };

/* An undo that was not done has a receipt too, but a client must not take it for a success. */
static void undo_refuse(struct exchange *exchange, const json_t *receipt)
{
	static const char *const copied[] = { "conflicts", "conflict_count" };
	const json_t *history = json_object_get(receipt, "history");
	int code = (int)number_at(history, "errno")
			   ?: string_is(receipt, "state", "canceled") ? ECANCELED
								      : EIO;
	struct fault fault;
	json_t *body, *error;
	int status;

	fault_say(&fault, -code, "%s", string_at(receipt, "reason"));
	status = code == EDQUOT || code == ECANCELED ? 409 : http_status_of(&fault);
	body = http_error_json(status, &fault);
	error = json_object_get(body, "error");
	json_object_set(error, "job", json_object_get(receipt, "id"));
	for (size_t i = 0; i < COUNT_OF(copied); i++)
		json_object_set(error, copied[i], json_object_get(history, copied[i]));
	exchange_reply_json(exchange, status, body);
}

static void on_undone(struct exchange *exchange, void *data, const json_t *receipt)
{
	(void)data;
	exchange_set_header(exchange, "Location", "/v1/contexts/%s/jobs/%s", exchange_value(exchange, "id"),
			    string_at(receipt, "id"));
	if (string_is(receipt, "state", "completed"))
		bridge_answer(exchange, receipt, NULL);
	else
		undo_refuse(exchange, receipt);
}

void rest_undo(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .succeeded = on_undone };
	AUTO(json_decref) json_t *params = rest_params(exchange);
	const char *key = exchange_header(exchange, "Idempotency-Key");

	if (!params)
		return;
	if (key && json_object_set_new(params, "key", jsonx_bytes(key)) < 0)
		json_decref(TAKE(params));
	bridge_call(exchange, "history.undo", TAKE(params), &hooks, NULL);
}
