#include "api/http/terminal.h"

#include "api/http/bridge.h"
#include "base/buffer.h"

#define INPUT_PIECE_BYTES (64 << 10)
#define INPUT_HELD_BYTES (256 << 10) /* besides the message that passes it */
#define INPUT_GRACE_MS 5000 /* for the operation to take more of what a client sent before it closed */

struct terminal {
	struct exchange *exchange;
	const struct terminal_dialect *dialect;
	void *data;
	json_t *params;
	struct websocket *websocket; /* NULL until the operation has accepted */
	struct loop_timer timer, grace_timer;
	struct buffer input;
	bool wants_input, has_input_ended, told_end, is_calling;
	bool is_passing; /* the operation has yet to ask for more since its last piece */
};

static void terminal_pass_input(struct terminal *terminal)
{
	struct buffer *input = &terminal->input;

	while (terminal->wants_input && !terminal->told_end &&
	       (buffer_size(input) > 0 || terminal->has_input_ended)) {
		size_t size = buffer_size(input) < INPUT_PIECE_BYTES ? buffer_size(input) : INPUT_PIECE_BYTES;

		terminal->wants_input = false;
		terminal->told_end = size == 0;
		terminal->is_passing = size > 0;
		bridge_input(terminal->exchange, buffer_front(input), size);
		buffer_consume(input, size);
	}
}

static void terminal_leave(void *data)
{
	struct terminal *terminal = data;

	websocket_close(terminal->websocket, WEBSOCKET_NORMAL, "");
}

static void terminal_step(void *data)
{
	struct terminal *terminal = data;
	struct websocket_message message;

	if (!terminal->websocket)
		return;
	terminal_pass_input(terminal);
	while (!terminal->is_calling && buffer_size(&terminal->input) < INPUT_HELD_BYTES &&
	       websocket_next(terminal->websocket, &message)) {
		terminal->dialect->message(terminal, terminal->websocket, terminal->data, &message);
		terminal_pass_input(terminal);
	}
	if (websocket_has_closed(terminal->websocket)) {
		bool is_busy =
			terminal->is_calling || terminal->is_passing || buffer_size(&terminal->input) > 0;

		loop_timer_start(&terminal->grace_timer, exchange_loop(terminal->exchange),
				 is_busy ? INPUT_GRACE_MS : 0, terminal_leave, terminal);
	}
}

/* For within a caller's method. */
static void terminal_kick(struct terminal *terminal)
{
	loop_timer_start(&terminal->timer, exchange_loop(terminal->exchange), 0, terminal_step, terminal);
}

void terminal_input(struct terminal *terminal, const char *bytes, size_t size)
{
	if (!terminal->has_input_ended && buffer_append(&terminal->input, bytes, size) < 0)
		websocket_close(terminal->websocket, WEBSOCKET_FAILED, "there is no memory for the input");
}

void terminal_end_input(struct terminal *terminal)
{
	terminal->has_input_ended = true;
}

static void on_answer(struct exchange *exchange, void *data, const json_t *result, const struct fault *fault)
{
	struct terminal *terminal = data;

	(void)exchange, (void)result;
	terminal->is_calling = false;
	if (fault)
		terminal->dialect->refused(terminal->websocket, terminal->data, fault);
	terminal_step(terminal);
}

void terminal_call(struct terminal *terminal, const char *operation, json_t *params)
{
	static const struct bridge_hooks hooks = { .finish = on_answer };

	/* Without memory they are missing, and the operation says so. */
	json_object_set(params, "context", json_object_get(terminal->params, "context"));
	json_object_set(params, "job", json_object_get(terminal->params, "job"));
	terminal->is_calling = true;
	bridge_call_aside(terminal->exchange, operation, params, &hooks, terminal);
}

static void on_accepted(struct exchange *exchange, void *data, const char *job_id)
{
	struct terminal *terminal = data;

	(void)job_id;
	if (terminal->websocket)
		return;
	terminal->websocket = websocket_accept(exchange, terminal->dialect->protocol);
	if (terminal->websocket && terminal->dialect->opened)
		terminal->dialect->opened(terminal->websocket, terminal->data);
	terminal_kick(terminal);
}

static void on_progress(struct exchange *exchange, void *data, const json_t *progress)
{
	struct terminal *terminal = data;

	on_accepted(exchange, terminal, NULL);
	if (terminal->websocket && terminal->dialect->progress)
		terminal->dialect->progress(terminal->websocket, terminal->data, progress);
}

static void on_output(struct exchange *exchange, void *data, int stream, const char *bytes, size_t size)
{
	struct terminal *terminal = data;

	on_accepted(exchange, terminal, NULL);
	if (terminal->websocket && size > 0)
		terminal->dialect->output(terminal->websocket, terminal->data, stream, bytes, size);
}

static void on_want_input(struct exchange *exchange, void *data)
{
	struct terminal *terminal = data;

	(void)exchange;
	terminal->wants_input = true;
	terminal->is_passing = false;
	terminal_kick(terminal);
}

static void on_input(struct exchange *exchange, void *data, const char *bytes, size_t size)
{
	struct terminal *terminal = data;

	(void)exchange;
	websocket_feed(terminal->websocket, bytes, size);
	terminal_step(terminal);
}

static void on_finish(struct exchange *exchange, void *data, const json_t *result, const struct fault *fault)
{
	struct terminal *terminal = data;
	int code = WEBSOCKET_NORMAL;

	if (result)
		on_accepted(exchange, terminal, NULL);
	if (!terminal->websocket) {
		bridge_answer_as_gateway(exchange, data, result, fault);
		return;
	}
	terminal->dialect->ended(terminal->websocket, terminal->data, result, fault);
	if (fault)
		code = http_status_of(fault) == 503 ? WEBSOCKET_GOING_AWAY : WEBSOCKET_FAILED;
	websocket_close(terminal->websocket, code, "");
}

static void terminal_clear(void *memory)
{
	struct terminal *terminal = memory;

	loop_timer_stop(&terminal->timer);
	loop_timer_stop(&terminal->grace_timer);
	buffer_clear(&terminal->input);
	json_decref(terminal->params);
}

void terminal_start(struct exchange *exchange, const char *operation, json_t *params,
		    const struct terminal_dialect *dialect, void *data)
{
	static const struct bridge_hooks hooks = { .accepted = on_accepted,
						   .progress = on_progress,
						   .output = on_output,
						   .want_input = on_want_input,
						   .input = on_input,
						   .finish = on_finish };
	struct terminal *terminal = websocket_check(exchange)
					    ? exchange_alloc(exchange, sizeof(*terminal), terminal_clear)
					    : NULL;

	if (!terminal) {
		json_decref(params);
		return;
	}
	*terminal =
		(struct terminal){ .exchange = exchange, .dialect = dialect, .data = data, .params = params };
	bridge_call(exchange, operation, json_incref(params), &hooks, terminal);
}
