/* GET /metrics. */
#include "api/http/bridge.h"

static void metrics_reply(struct exchange *exchange, void *data, const json_t *result)
{
	const json_t *text = json_object_get(result, "text");

	(void)data;
	exchange_reply(exchange, 200, "text/plain; version=0.0.4; charset=utf-8", json_string_value(text),
		       json_string_length(text));
}

static void metrics_get(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .succeeded = metrics_reply };

	bridge_call(exchange, "metrics.read", json_object(), &hooks, NULL);
}

static const struct http_route routes[] = {
	{ .method = "GET", .pattern = "/metrics", .handle = metrics_get },
	{ 0 },
};

const struct http_adapter metrics_adapter = { .routes = routes };
