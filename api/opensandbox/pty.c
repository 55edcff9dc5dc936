/*
 * A terminal is a session whose one job starts with the first WebSocket. The job's key is made of the
 * session's id, so every node finds the same job, and none starts a second.
 */
#include <endian.h>
#include <sys/param.h>

#include "api/http/terminal.h"
#include "api/opensandbox/adapter.h"
#include "base/buffer.h"
#include "sched/receipts/receipt.h"

#define SHELL_COMMAND "exec bash --norc --noprofile"
#define REPLAY_MAX ((int64_t)256 << 10)
#define CLOSE_TAKEN_OVER 4001

/* The first byte of a binary message. */
enum {
	CHANNEL_STDIN,
	CHANNEL_STDOUT,
	CHANNEL_STDERR,
	CHANNEL_REPLAY
};

struct pty {
	const char *id;
	const json_t *sandbox, *state;
	json_t *receipt;
	int64_t since; /* where the replay begins, once it has been read */
	struct buffer replay;
	bool has_failed;
};

static bool query_is(const struct exchange *exchange, const char *name, const char *value)
{
	return strcmp(exchange_query(exchange, name) ?: "", value) == 0;
}

static json_t *job_key(const char *id)
{
	return json_sprintf("opensandbox-pty-%s", id);
}

static void send_bytes(struct websocket *websocket, const char *head, size_t head_size, const char *bytes,
		       size_t size)
{
	AUTO(buffer_clear) struct buffer message = { 0 };

	if (buffer_append(&message, head, head_size) < 0 || buffer_append(&message, bytes, size) < 0)
		websocket_close(websocket, WEBSOCKET_FAILED, "there is no memory for the output");
	else
		websocket_send(websocket, buffer_front(&message), buffer_size(&message));
}

/* Takes over text. */
static void send_error(struct websocket *websocket, const char *code, json_t *text)
{
	websocket_send_json(websocket,
			    json_pack("{s:s, s:s, s:o}", "type", "error", "code", code, "error", text));
}

static void on_opened(struct websocket *websocket, void *data)
{
	struct pty *pty = data;
	uint64_t offset = htobe64((uint64_t)pty->since);
	char head[1 + sizeof(offset)] = { CHANNEL_REPLAY };

	memcpy(head + 1, &offset, sizeof(offset));
	if (buffer_size(&pty->replay) > 0)
		send_bytes(websocket, head, sizeof(head), buffer_front(&pty->replay),
			   buffer_size(&pty->replay));
	buffer_clear(&pty->replay);
	websocket_send_json(websocket,
			    json_pack("{s:s, s:s, s:s, s:s, s:s}", "type", "connected", "session_id", pty->id,
				      "mode", member_is_set(pty->receipt, "tty") ? "pty" : "pipe", "job",
				      string_at(pty->receipt, "id"), "state",
				      string_at(pty->receipt, "state")));
	json_decref(TAKE(pty->receipt));
}

static void on_output(struct websocket *websocket, void *data, int stream, const char *bytes, size_t size)
{
	const char channel = stream == STREAM_OUT ? CHANNEL_STDOUT : CHANNEL_STDERR;

	(void)data;
	send_bytes(websocket, &channel, 1, bytes, size);
}

static void on_refused(struct websocket *websocket, void *data, const struct fault *fault)
{
	(void)data;
	send_error(websocket, fault->code == -EINVAL ? "INVALID_FRAME" : "RUNTIME_ERROR",
		   jsonx_string(FAULT_MESSAGE(fault)));
}

static void on_text(struct terminal *terminal, struct websocket *websocket, const json_t *frame)
{
	const json_t *text = json_object_get(frame, "data");

	if (string_is(frame, "type", "stdin") && json_is_string(text))
		terminal_input(terminal, json_string_value(text), json_string_length(text));
	else if (string_is(frame, "type", "signal"))
		terminal_call(terminal, "job.signal",
			      json_pack("{s:s}", "signal", string_at(frame, "signal")));
	else if (string_is(frame, "type", "resize"))
		terminal_call(terminal, "job.resize",
			      json_pack("{s:I, s:I}", "rows", number_at(frame, "rows"), "columns",
					number_at(frame, "cols")));
	else if (string_is(frame, "type", "ping"))
		websocket_send_json(websocket, json_pack("{s:s}", "type", "pong"));
	else
		send_error(
			websocket, "INVALID_FRAME",
			json_string(
				"a text message must be a JSON object of the type stdin (with data), signal, "
				"resize or ping"));
}

static void on_message(struct terminal *terminal, struct websocket *websocket, void *data,
		       const struct websocket_message *message)
{
	AUTO(json_decref) json_t *frame = NULL;

	(void)data;
	if (message->is_text) {
		frame = json_loadb(message->bytes, message->size, JSON_ALLOW_NUL, NULL);
		on_text(terminal, websocket, frame);
	} else if (message->size > 0 && message->bytes[0] == CHANNEL_STDIN) {
		terminal_input(terminal, message->bytes + 1, message->size - 1);
	} else {
		send_error(websocket, "INVALID_FRAME",
			   json_string("a binary message must begin with a zero byte"));
	}
}

static void on_ended(struct websocket *websocket, void *data, const json_t *receipt,
		     const struct fault *fault)
{
	if (fault && fault->code == -EBUSY) {
		websocket_close(websocket, CLOSE_TAKEN_OVER, "TAKEN_OVER");
	} else if (fault) {
		on_refused(websocket, data, fault);
	} else {
		if (receipt_status(receipt) < 0)
			send_error(websocket,
				   member_is_set(receipt, "started_at") ? "RUNTIME_ERROR" : "START_FAILED",
				   receipt_error_text(receipt));
		websocket_send_json(websocket, json_pack("{s:s, s:I}", "type", "exit", "exit_code",
							 (json_int_t)receipt_status(receipt)));
	}
}

/* The cursor counts only standard output. So a client that resumes gets no standard error that it may have.
 */
static void replay_on_read(struct exchange *exchange, void *data, const json_t *result)
{
	static const struct terminal_dialect dialect = { .opened = on_opened,
							 .output = on_output,
							 .message = on_message,
							 .refused = on_refused,
							 .ended = on_ended };
	struct pty *pty = data;
	json_int_t errors_from = number_at(pty->receipt, "stderr_bytes");

	if (pty->since == 0)
		errors_from = MAX(errors_from - REPLAY_MAX, 0);
	pty->since = number_at(result, "stdout_offset") - (int64_t)buffer_size(&pty->replay);
	if (pty->has_failed)
		exchange_reply_json(exchange, 500, NULL);
	else
		terminal_start(exchange, "job.attach",
			       json_pack("{s:o, s:s, s:I, s:I, s:b, s:b}", "context",
					 jsonx_bytes(adapter_sandbox(exchange)), "job",
					 string_at(pty->receipt, "id"), "stdout_offset",
					 number_at(result, "stdout_offset"), "stderr_offset", errors_from,
					 "sole", true, "force", query_is(exchange, "takeover", "1")),
			       &dialect, pty);
}

static void replay_on_output(struct exchange *exchange, void *data, int stream, const char *bytes,
			     size_t size)
{
	struct pty *pty = data;

	(void)exchange;
	if (stream == STREAM_OUT)
		pty->has_failed |= buffer_append(&pty->replay, bytes, size) < 0;
}

static void connect_on_started(struct exchange *exchange, void *data, const json_t *receipt)
{
	struct pty *pty = data;

	pty->receipt = json_incref((json_t *)receipt);
	replay_on_read(exchange, pty, NULL);
}

static void connect_start_job(struct exchange *exchange, struct pty *pty)
{
	static const struct bridge_hooks hooks = { .succeeded = connect_on_started };
	bool is_pipe = query_is(exchange, "pty", "0");

	pty->since = 0;
	adapter_call(exchange, "job.run",
		     json_pack("{s:o, s:o, s:O*, s:o, s:s, s:b, s:b, s:b}", "script",
			       jsonx_bytes(string_or_null(pty->state, SESSION_COMMAND) ?: SHELL_COMMAND),
			       "cwd", jsonx_bytes(string_at(pty->state, "PWD")), "env",
			       json_object_get(json_object_get(pty->sandbox, "profile"), "env"), "key",
			       job_key(pty->id), "session", pty->id, "background", true, "tty", !is_pipe,
			       "stdin", is_pipe),
		     &hooks, pty);
}

static void connect_on_found(struct exchange *exchange, void *data, const json_t *receipt)
{
	static const struct bridge_hooks hooks = { .output = replay_on_output, .succeeded = replay_on_read };
	int64_t total = number_at(receipt, "stdout_bytes");
	struct pty *pty = data;

	if (!receipt) {
		connect_start_job(exchange, pty);
		return;
	}
	pty->receipt = json_incref((json_t *)receipt);
	adapter_call(exchange, "job.read",
		     json_pack("{s:s, s:s, s:I, s:I}", "job", string_at(receipt, "id"), "state", "",
			       "stdout_offset", (json_int_t)MAX(MIN(pty->since, total), total - REPLAY_MAX),
			       "stderr_offset", number_at(receipt, "stderr_bytes")),
		     &hooks, pty);
}

static void status_on_found(struct exchange *exchange, void *data, const json_t *receipt)
{
	const struct pty *pty = data;

	exchange_reply_json(exchange, 200,
			    json_pack("{s:s, s:b, s:I}", "session_id", pty->id, "running",
				      receipt && !receipt_json_is_final(receipt), "output_offset",
				      number_at(receipt, "stdout_bytes")));
}

/* Only job.show counts a running job's output. */
static void find_on_key(struct exchange *exchange, void *data, const json_t *receipt,
			const struct fault *fault)
{
	static const struct bridge_hooks connect = { .succeeded = connect_on_found },
					 status = { .succeeded = status_on_found };
	const struct bridge_hooks *hooks =
		exchange_route(exchange)->variant == PTY_CONNECT ? &connect : &status;

	if (!fault)
		adapter_call(exchange, "job.show", json_pack("{s:s}", "job", string_at(receipt, "id")), hooks,
			     data);
	else if (fault->code == -ENOENT)
		hooks->succeeded(exchange, data, NULL);
	else
		exchange_fail(exchange, fault);
}

static void pty_clear(void *memory)
{
	struct pty *pty = memory;

	json_decref(pty->receipt);
	buffer_clear(&pty->replay);
}

static void pty_find_job(struct exchange *exchange, const json_t *sandbox, const char *id, json_t *state)
{
	static const struct bridge_hooks hooks = { .finish = find_on_key };
	struct pty *pty = exchange_alloc(exchange, sizeof(*pty), pty_clear);

	if (!pty)
		return;
	*pty = (struct pty){ .id = id, .sandbox = sandbox, .state = state };
	if (adapter_query_count(exchange, "since", 0, &pty->since))
		adapter_call(exchange, "job.find", json_pack("{s:o}", "key", job_key(id)), &hooks, pty);
}

void pty_open(struct exchange *exchange, const json_t *sandbox)
{
	if (exchange_route(exchange)->variant != PTY_CONNECT || websocket_check(exchange))
		session_open(exchange, sandbox, exchange_value(exchange, "session"), pty_find_job);
}
