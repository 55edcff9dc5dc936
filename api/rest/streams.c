/* The routes that stay open both ways: a job's terminal, and the ports of a context's loopback. */
#include <string.h>

#include "api/common/text.h"
#include "api/http/port-route.h"
#include "api/http/terminal.h"
#include "api/rest/rest.h"
#include "base/jsonx.h"

#define PROTOCOL "workfs"
#define CONTROL_MAX_BYTES 1024

static void on_refused(struct websocket *websocket, void *data, const struct fault *fault)
{
	json_t *message = json_pack("{s:s}", "type", "error");

	(void)data;
	json_object_update_new(message, http_error_json(http_status_of(fault), fault));
	websocket_send_json(websocket, message);
}

static void on_output(struct websocket *websocket, void *data, int stream, const char *bytes, size_t size)
{
	(void)data, (void)stream;
	websocket_send(websocket, bytes, size);
}

/* The operations check the members. */
static int control_run(struct terminal *terminal, bool has_job, const struct websocket_message *message,
		       struct fault *fault)
{
	AUTO(json_decref) json_t *control = NULL, *type = NULL;
	const char *name;

	if (message->size > CONTROL_MAX_BYTES)
		return fault_say(fault, -E2BIG,
				 "a text message has at most %d bytes; input goes in binary ones",
				 CONTROL_MAX_BYTES);
	control = json_loadb(message->bytes, message->size, JSON_REJECT_DUPLICATES, NULL);
	type = rest_param_take(control, "type");
	name = json_string_value(type);
	if (!name)
		return fault_say(
			fault, -EINVAL,
			"a text message must be a JSON object with a \"type\"; input goes in binary ones");
	if (strcmp(name, "end") == 0)
		terminal_end_input(terminal);
	else if (has_job && strcmp(name, "resize") == 0)
		terminal_call(terminal, "job.resize", TAKE(control));
	else if (has_job && strcmp(name, "signal") == 0)
		terminal_call(terminal, "job.signal", TAKE(control));
	else
		return fault_say(fault, -EINVAL, "this WebSocket has no message of the type \"%.64s\"", name);
	return 0;
}

static void on_message(struct terminal *terminal, struct websocket *websocket, void *data,
		       const struct websocket_message *message)
{
	const struct exchange *exchange = data;
	struct fault fault;

	if (!message->is_text)
		terminal_input(terminal, message->bytes, message->size);
	else if (control_run(terminal, exchange_value(exchange, "job"), message, &fault) < 0)
		on_refused(websocket, data, &fault);
}

static void on_ended(struct websocket *websocket, void *data, const json_t *result, const struct fault *fault)
{
	if (fault)
		on_refused(websocket, data, fault);
	else if (exchange_value(data, "job"))
		websocket_send_json(websocket, json_pack("{s:s, s:O}", "type", "exit", "receipt", result));
}

static const struct terminal_dialect dialect = { .protocol = PROTOCOL,
						 .output = on_output,
						 .message = on_message,
						 .refused = on_refused,
						 .ended = on_ended };

void rest_open_terminal(struct exchange *exchange)
{
	json_t *params = rest_params(exchange);

	if (!params)
		return;
	/* The input ends only if the client says so: one that closes the WebSocket has just left. */
	json_object_set_new(params, "end", json_true());
	terminal_start(exchange, "job.attach", params, &dialect, exchange);
}

static void on_connected(struct exchange *exchange, void *data, const char *job_id)
{
	(void)data, (void)job_id;
	exchange_upgrade(exchange, "tcp");
}

void rest_open_stream(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .accepted = on_connected,
						   .finish = bridge_answer_as_gateway };
	int port = port_route_parse(exchange, exchange_value(exchange, "port"));
	json_t *params = port < 0 ? NULL : rest_params(exchange);

	if (!params)
		return;
	json_object_set_new(params, "port", json_integer(port));
	if (exchange_asks_upgrade(exchange, "tcp"))
		bridge_call(exchange, "port.connect", params, &hooks, NULL);
	else
		terminal_start(exchange, "port.connect", params, &dialect, exchange);
}

void rest_pass_request(struct exchange *exchange)
{
	int port = port_route_parse(exchange, exchange_value(exchange, "port"));

	if (port > 0)
		port_route_start(exchange, exchange_value(exchange, "id"), port);
}
