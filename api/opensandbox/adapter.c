#include "api/opensandbox/adapter.h"

#include <inttypes.h>
#include <string.h>

bool member_is_set(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);

	return json_is_true(value) || json_is_number(value) || json_string_length(value) ||
	       json_array_size(value) || json_object_size(value);
}

const char *adapter_sandbox(const struct exchange *exchange)
{
	return exchange_value(exchange, "id");
}

void adapter_call(struct exchange *exchange, const char *operation, json_t *params,
		  const struct bridge_hooks *hooks, void *data)
{
	if (json_object_set_new(params, "context", jsonx_bytes(adapter_sandbox(exchange))) < 0)
		json_decref(TAKE(params));
	bridge_call(exchange, operation, params, hooks, data);
}

void adapter_reply_empty(struct exchange *exchange)
{
	exchange_reply(exchange, 200, NULL, NULL, 0);
}

bool adapter_query_count(struct exchange *exchange, const char *name, int64_t least, int64_t *value)
{
	const char *text = exchange_query(exchange, name);
	size_t digits = text ? strspn(text, "0123456789") : 0;

	if (!text)
		return true;
	if (digits == 0 || digits > 18 || text[digits] || strtoll(text, NULL, 10) < least) {
		exchange_refuse(exchange, 400, "%s must be a whole number, at least %" PRId64, name, least);
		return false;
	}
	*value = strtoll(text, NULL, 10);
	return true;
}

bool adapter_is_live(struct exchange *exchange, const json_t *sandbox, const struct fault *fault)
{
	if (fault)
		exchange_fail(exchange, fault);
	else if (member_is_set(json_object_get(sandbox, "profile"), "killed"))
		exchange_refuse(exchange, 404, "sandbox \"%s\" has been killed; its files are kept",
				adapter_sandbox(exchange));
	else
		return true;
	return false;
}
