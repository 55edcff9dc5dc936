/* The reply's side of exchange.h. A reply that is given whole is a stream that has ended. */
#include <assert.h>
#include <string.h>

#include "api/http/internal.h"
#include "sched/core/counters.h"

#define BLOCK_BYTES (128 << 10)

static const struct target_pair default_headers[] = {
	{ "X-Content-Type-Options", "nosniff" },
	{ "Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'; sandbox" },
	{ "Cache-Control", "no-store" },
};

static struct reply_header *header_find(struct exchange *exchange, const char *name)
{
	LIST_EACH (header, &exchange->reply_headers, struct reply_header, link) {
		if (!strcasecmp(header->name, name))
			return header;
	}
	return NULL;
}

void exchange_add_header(struct exchange *exchange, const char *name, const char *value)
{
	struct reply_header *header = malloc(sizeof(*header) + strlen(name) + 3 * strlen(value) + 2);
	char *out;

	if (!header) {
		exchange->is_broken = true;
		return;
	}
	header->value = out = stpcpy(header->name, name) + 1;
	for (const unsigned char *at = (const unsigned char *)value; *at; at++) {
		if (*at < ' ' || *at > '~')
			out += snprintf(out, 4, "%%%02X", *at);
		else
			*out++ = (char)*at;
	}
	*out = 0;
	list_append(&exchange->reply_headers, &header->link);
}

static void header_set(struct exchange *exchange, const char *name, const char *value)
{
	LIST_EACH (old, &exchange->reply_headers, struct reply_header, link) {
		if (!strcasecmp(old->name, name)) {
			list_remove(&old->link);
			free(old);
		}
	}
	exchange_add_header(exchange, name, value);
}

void exchange_set_header(struct exchange *exchange, const char *name, const char *format, ...)
{
	va_list arguments;
	char *value;
	int r;

	if (exchange->status)
		return;
	va_start(arguments, format);
	r = vasprintf(&value, format, arguments);
	va_end(arguments);
	if (r < 0) {
		exchange->is_broken = true;
		return;
	}
	header_set(exchange, name, value);
	free(value);
}

void reply_clear(struct exchange *exchange)
{
	LIST_EACH (header, &exchange->reply_headers, struct reply_header, link)
		free(header);
	list_init(&exchange->reply_headers);
	buffer_clear(&exchange->out);
}

static void headers_complete(struct exchange *exchange, int status, const char *type)
{
	for (size_t i = 0; i < COUNT_OF(default_headers); i++) {
		if (!header_find(exchange, default_headers[i].name))
			header_set(exchange, default_headers[i].name, default_headers[i].value);
	}
	if (type)
		header_set(exchange, "Content-Type", type);
	if (status == 401 && !header_find(exchange, "WWW-Authenticate"))
		header_set(exchange, "WWW-Authenticate", "Bearer realm=\"workfs\"");
	if ((status == 429 || status == 503) && !header_find(exchange, "Retry-After"))
		header_set(exchange, "Retry-After", "1");
}

/* For a reply that the library does not send. */
static int head_write(struct exchange *exchange, int status, int64_t length, struct buffer *out)
{
	char text[160];
	int r = snprintf(text, sizeof(text), "HTTP/1.1 %d %s\r\n", status, MHD_get_reason_phrase_for(status));

	counters_note_http(status);
	r = buffer_append(out, text, r);
	header_set(exchange, "Connection", status == 101 ? "Upgrade" : "close");
	snprintf(text, sizeof(text), "%lld", (long long)length);
	header_set(exchange, "Content-Length", length < 0 ? "" : text);
	LIST_EACH (header, &exchange->reply_headers, struct reply_header, link) {
		const char *parts[] = { header->name, ": ", header->value, "\r\n" };

		for (size_t i = 0; i < COUNT_OF(parts) && r == 0 && header->value[0]; i++)
			r = buffer_append(out, parts[i], strlen(parts[i]));
	}
	return r < 0 ? r : buffer_append(out, "\r\n", 2);
}

static bool reply_begin(struct exchange *exchange, int status, const char *type, int64_t length,
			bool is_direct)
{
	if (exchange->status || exchange->stage == STAGE_ENDED)
		return false;
	headers_complete(exchange, status, type);
	exchange->status = status;
	exchange->length = length;
	if (is_direct && !exchange->has_left) {
		exchange->is_broken |= head_write(exchange, status, length, &exchange->out) < 0;
		exchange->owes_drained = true;
		direct_start(exchange, status == 101);
	}
	conn_resume(exchange->conn);
	return true;
}

void exchange_stream_begin(struct exchange *exchange, int status, const char *type, int64_t length)
{
	bool is_early = exchange->route->is_proxy && exchange->body_length != 0 && !exchange->is_received;

	if (reply_begin(exchange, status, type, length, is_early))
		exchange->is_stream = true;
}

void exchange_upgrade(struct exchange *exchange, const char *protocol)
{
	assert(exchange->has_left || exchange->status || exchange->conn->is_suspended);
	exchange_set_header(exchange, "Upgrade", "%s", protocol);
	if (reply_begin(exchange, 101, NULL, -1, true))
		exchange->is_stream = true;
}

void exchange_events_begin(struct exchange *exchange)
{
	exchange_set_header(exchange, "X-Accel-Buffering", "no");
	exchange_stream_begin(exchange, 200, "text/event-stream", -1);
}

bool exchange_is_streaming(const struct exchange *exchange)
{
	return exchange->is_stream;
}

void exchange_stream_write(struct exchange *exchange, const void *bytes, size_t size)
{
	if (size == 0 || exchange->has_left || exchange->is_broken || exchange->stage == STAGE_ENDED)
		return;
	if (buffer_append(&exchange->out, bytes, size) < 0)
		exchange->is_broken = true;
	exchange->owes_drained = true;
	conn_resume(exchange->conn);
}

size_t exchange_backlog(const struct exchange *exchange)
{
	return buffer_size(&exchange->out);
}

void exchange_stream_end(struct exchange *exchange, bool is_whole)
{
	if (exchange->stage == STAGE_ENDED)
		return;
	reply_begin(exchange, 500, NULL, 0, false);
	exchange->stage = STAGE_ENDED;
	exchange->is_broken |= !is_whole;
	conn_resume(exchange->conn);
	exchange_kick(exchange);
}

void exchange_reply(struct exchange *exchange, int status, const char *type, const void *bytes, size_t size)
{
	bool is_first = reply_begin(exchange, status, type, (int64_t)size, false);

	if (is_first)
		exchange_stream_write(exchange, bytes, size);
	exchange_stream_end(exchange, is_first);
}

void exchange_reply_json(struct exchange *exchange, int status, json_t *body)
{
	AUTO(free) char *text = body ? json_dumps(body, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
	size_t size = text ? strlen(text) : 0;

	json_decref(body);
	if (text)
		text[size++] = '\n';
	exchange_reply(exchange, text ? status : 500, text ? "application/json" : NULL, text, size);
}

static json_t *error_word(const struct exchange *exchange, int status, const struct fault *fault)
{
	const struct http_adapter *adapter = exchange->adapter;

	return (adapter && adapter->word_error ? adapter->word_error : http_error_json)(status, fault);
}

void exchange_fail_as(struct exchange *exchange, int status, const struct fault *fault)
{
	exchange_reply_json(exchange, status, error_word(exchange, status, fault));
}

void exchange_fail(struct exchange *exchange, const struct fault *fault)
{
	exchange_fail_as(exchange, http_status_of(fault), fault);
}

void exchange_refuse(struct exchange *exchange, int status, const char *format, ...)
{
	struct fault fault = { .code = http_errno_of(status) };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(fault.text, sizeof(fault.text), format, arguments);
	va_end(arguments);
	exchange_fail_as(exchange, status, &fault);
}

static ssize_t reply_read(void *data, uint64_t position, char *bytes, size_t room)
{
	struct exchange *exchange = data;
	struct conn *conn = exchange->conn;
	size_t size = buffer_size(&exchange->out) < room ? buffer_size(&exchange->out) : room;

	(void)position;
	if (exchange->has_left || (size == 0 && exchange->is_broken))
		return MHD_CONTENT_READER_END_WITH_ERROR;
	if (size == 0 && exchange->stage == STAGE_ENDED)
		return exchange->length < 0 ? MHD_CONTENT_READER_END_OF_STREAM
					    : MHD_CONTENT_READER_END_WITH_ERROR;
	if (size == 0) {
		conn_suspend(conn);
		return 0;
	}
	memcpy(bytes, buffer_front(&exchange->out), size);
	buffer_consume(&exchange->out, size);
	conn->moved_bytes += (int64_t)size;
	if (buffer_size(&exchange->out) == 0)
		exchange_kick(exchange);
	return (ssize_t)size;
}

enum MHD_Result reply_queue(struct exchange *exchange)
{
	int64_t length = exchange->length;
	struct MHD_Response *response = MHD_create_response_from_callback(
		length < 0 ? MHD_SIZE_UNKNOWN : (uint64_t)length,
		length < 0 || length >= BLOCK_BYTES ? BLOCK_BYTES : (size_t)length + 1, reply_read, exchange,
		NULL);
	enum MHD_Result r = MHD_YES;

	if (!response)
		return MHD_NO;
	/* Otherwise the library sends the last chunk of a body that these must not have. */
	if (length < 0 && (exchange->status == 304 || !strcmp(exchange->method, "HEAD")))
		MHD_set_response_options(response, MHD_RF_HTTP_1_0_COMPATIBLE_STRICT, MHD_RO_END);
	LIST_EACH (header, &exchange->reply_headers, struct reply_header, link) {
		if (r == MHD_YES && header->value[0] && strcasecmp(header->name, "Content-Length") != 0)
			r = MHD_add_response_header(response, header->name, header->value);
	}
	if (r == MHD_YES)
		r = MHD_queue_response(exchange->conn->connection, exchange->status, response);
	MHD_destroy_response(response);
	exchange->is_queued = true;
	counters_note_http(exchange->status);
	conn_await(exchange->conn, CONN_TRANSFER);
	return r;
}

static void reply_send_last(struct conn *conn, struct exchange *exchange, int status, const char *body,
			    size_t size)
{
	AUTO(buffer_clear) struct buffer bytes = { 0 };

	if (!conn->is_direct && head_write(exchange, status, (int64_t)size, &bytes) == 0 &&
	    buffer_append(&bytes, body, size) == 0)
		conn_drop_with(conn, &bytes);
	else
		conn_drop(conn);
}

void reply_cut_in(struct exchange *exchange)
{
	reply_send_last(exchange->conn, exchange, exchange->status, buffer_front(&exchange->out),
			buffer_size(&exchange->out));
}

void reply_interrupt(struct conn *conn, int status, const char *format, ...)
{
	struct exchange blank = { 0 };
	struct exchange *exchange = conn->exchange ?: &blank;
	struct fault fault = { .code = http_errno_of(status) };
	AUTO(free) char *text = NULL;
	va_list arguments;
	json_t *error;

	va_start(arguments, format);
	vsnprintf(fault.text, sizeof(fault.text), format, arguments);
	va_end(arguments);
	error = error_word(exchange, status, &fault);
	text = error ? json_dumps(error, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
	json_decref(error);
	list_init(&blank.reply_headers);
	headers_complete(exchange, status, "application/json");
	reply_send_last(conn, exchange, status, text ?: "", text ? strlen(text) : 0);
	reply_clear(&blank);
}
