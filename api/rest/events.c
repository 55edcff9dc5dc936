/*
 * A job as server-sent events, made of one job.read after another. An event's id is a pair of offsets into
 * the job's output, so any node can go on from it.
 */
#include <stdio.h>
#include <string.h>

#include "api/common/text.h"
#include "api/rest/headers.h"
#include "api/rest/rest.h"
#include "base/jsonx.h"
#include "sched/receipts/receipt.h"

#define KEEP_ALIVE_MS 10000
#define EVENT_BYTES_MAX 16384

static const char *const stream_names[STREAM_COUNT] = { "stdout", "stderr" };
static const char *const skipped_names[STREAM_COUNT] = { "stdout_skipped", "stderr_skipped" };

struct follower {
	struct exchange *exchange;
	struct event_id sent;
	struct buffer held[STREAM_COUNT];  /* follows what was sent: the start of a character */
	struct buffer fresh[STREAM_COUNT]; /* from the running read, perhaps after a gap */
	char state[24];
	struct loop_timer keep_alive;
	bool lacks_memory;
};

static void follower_clear(void *memory)
{
	struct follower *follower = memory;

	loop_timer_stop(&follower->keep_alive);
	for (int i = 0; i < STREAM_COUNT; i++) {
		buffer_clear(&follower->held[i]);
		buffer_clear(&follower->fresh[i]);
	}
}

static void on_silence(void *data);

static void follower_write(struct follower *follower, const char *text)
{
	exchange_stream_write(follower->exchange, text, strlen(text));
	loop_timer_start(&follower->keep_alive, exchange_loop(follower->exchange), KEEP_ALIVE_MS, on_silence,
			 follower);
}

static void on_silence(void *data)
{
	struct follower *follower = data;

	if (exchange_backlog(follower->exchange) == 0)
		follower_write(follower, ": keep-alive\n\n");
}

static void follower_end(struct follower *follower, bool is_whole)
{
	loop_timer_stop(&follower->keep_alive);
	exchange_stream_end(follower->exchange, is_whole);
}

/* Takes over data. After one event is lost none is sent, because its id would pass over the loss. */
static void event_send(struct follower *follower, const char *name, json_t *data)
{
	AUTO(free) char *json = json_dumps(data, JSON_COMPACT);
	char id[EVENT_ID_SIZE], head[EVENT_ID_SIZE + 32];

	json_decref(data);
	follower->lacks_memory |= !json;
	if (follower->lacks_memory)
		return;
	snprintf(head, sizeof(head), "id: %s\nevent: %s\ndata: ", event_id_format(&follower->sent, id), name);
	follower_write(follower, head);
	follower_write(follower, json);
	follower_write(follower, "\n\n");
}

static json_t *hex_string(const char *bytes, size_t size)
{
	AUTO(free) char *hex = malloc(2 * size);

	for (size_t i = 0; hex && i < size; i++) {
		hex[2 * i] = "0123456789abcdef"[(unsigned char)bytes[i] >> 4];
		hex[2 * i + 1] = "0123456789abcdef"[bytes[i] & 15];
	}
	return hex ? json_stringn_nocheck(hex, 2 * size) : NULL;
}

/* is_last: no byte will follow on from these. */
static void send_held(struct follower *follower, int stream, bool is_last)
{
	struct buffer *held = &follower->held[stream];

	while (buffer_size(held) > 0) {
		const char *bytes = buffer_front(held);
		size_t size = buffer_size(held) < EVENT_BYTES_MAX ? buffer_size(held) : EVENT_BYTES_MAX;
		json_t *data;

		if (!is_last || size < buffer_size(held))
			size = text_whole_size(bytes, size);
		if (size == 0)
			return;
		data = json_pack("{s:I, s:o}", "offset", (json_int_t)follower->sent.offsets[stream], "text",
				 jsonx_text(bytes, size));
		if (!jsonx_is_utf8(bytes, size) &&
		    json_object_set_new(data, "hex", hex_string(bytes, size)) < 0)
			follower->lacks_memory = true;
		follower->sent.offsets[stream] += (int64_t)size;
		event_send(follower, stream_names[stream], data);
		buffer_consume(held, size);
	}
	buffer_clear(held);
}

static void send_stream(struct follower *follower, int stream, const json_t *answer)
{
	json_int_t skipped = number_at(answer, skipped_names[stream]);
	struct buffer *fresh = &follower->fresh[stream];

	if (skipped > 0) {
		send_held(follower, stream, true);
		follower->sent.offsets[stream] += skipped;
		event_send(follower, "gap",
			   json_pack("{s:s, s:I, s:I}", "stream", stream_names[stream], "offset",
				     follower->sent.offsets[stream] - skipped, "bytes", skipped));
	}
	if (buffer_append(&follower->held[stream], buffer_front(fresh), buffer_size(fresh)) < 0)
		follower->lacks_memory = true;
	buffer_clear(fresh);
	send_held(follower, stream, json_object_get(answer, "receipt"));
}

/* A final state comes only in the receipt, after the output. */
static void send_state(struct follower *follower, const json_t *answer)
{
	const char *state = json_string_value(json_object_get(answer, "state"));

	if (receipt_json_is_final(answer) || strcmp(state, follower->state) == 0)
		return;
	snprintf(follower->state, sizeof(follower->state), "%s", state);
	event_send(follower, "state", json_pack("{s:s}", "state", state));
}

static void on_output(struct exchange *exchange, void *data, int stream, const char *bytes, size_t size)
{
	struct follower *follower = data;

	(void)exchange;
	if (buffer_append(&follower->fresh[stream], bytes, size) < 0)
		follower->lacks_memory = true;
}

static void follower_read(void *data);

static void on_left(void *data)
{
	follower_end(data, false);
}

/* The next read waits until the client has taken what this one gave. */
static void follower_go_on(struct follower *follower)
{
	static const struct exchange_hooks hooks = { .drained = follower_read, .left = on_left };
	struct exchange *exchange = follower->exchange;

	if (follower->lacks_memory || exchange_has_left(exchange))
		follower_end(follower, false);
	else if (follower->sent.is_end || strcmp(exchange_method(exchange), "HEAD") == 0)
		follower_end(follower, true);
	else if (exchange_backlog(exchange) > 0)
		exchange_set_hooks(exchange, &hooks, follower);
	else
		follower_read(follower);
}

static void on_answer(struct exchange *exchange, void *data, const json_t *answer, const struct fault *fault)
{
	json_t *receipt = json_object_get(answer, "receipt");
	struct follower *follower = data;

	if (fault && !exchange_is_streaming(exchange)) {
		exchange_fail(exchange, fault);
		return;
	}
	if (fault) {
		event_send(follower, "error", http_error_json(http_status_of(fault), fault));
		follower_end(follower, true);
		return;
	}
	exchange_events_begin(exchange);
	send_state(follower, answer);
	for (int i = 0; i < STREAM_COUNT; i++)
		send_stream(follower, i, answer);
	follower->sent.is_end = receipt;
	if (receipt)
		event_send(follower, "end", json_incref(receipt));
	follower_go_on(follower);
}

/* The first read knows no state, and so is answered at once. */
static void follower_read(void *data)
{
	static const struct bridge_hooks hooks = { .output = on_output, .finish = on_answer };
	struct follower *follower = data;
	struct exchange *exchange = follower->exchange;
	json_int_t next[STREAM_COUNT];

	for (int i = 0; i < STREAM_COUNT; i++)
		next[i] = follower->sent.offsets[i] + (json_int_t)buffer_size(&follower->held[i]);
	bridge_call(exchange, "job.read",
		    json_pack("{s:o, s:o, s:I, s:I, s:s}", "context",
			      jsonx_bytes(exchange_value(exchange, "id")), "job",
			      jsonx_bytes(exchange_value(exchange, "job")), "stdout_offset", next[STREAM_OUT],
			      "stderr_offset", next[STREAM_ERR], "state", follower->state),
		    &hooks, follower);
}

void rest_follow_job(struct exchange *exchange)
{
	AUTO(json_decref) json_t *params = rest_params(exchange);
	const char *last = exchange_header(exchange, "Last-Event-ID");
	struct follower *follower;

	if (!params)
		return;
	if (!last)
		last = exchange_query(exchange, "last_event_id");
	follower = exchange_alloc(exchange, sizeof(*follower), follower_clear);
	if (!follower)
		return;
	if (last && *last && event_id_parse(last, &follower->sent) < 0) {
		exchange_refuse(exchange, 400, "Last-Event-ID must be the id of an event, such as 120-0");
	} else if (follower->sent.is_end) {
		/* This is what stops an EventSource from reconnecting. */
		exchange_reply(exchange, 204, NULL, NULL, 0);
	} else {
		follower->exchange = exchange;
		follower_read(follower);
	}
}
