/* One request: the library's callbacks, and the steps that its exchange takes outside them. */
#include <string.h>

#include "api/http/internal.h"

#define HELD_BODIES 16       /* of the largest size, at once */
#define SMALL_BODY_SHARE 128 /* of that size. Such a body always has room. */
/* Nodes would forward a larger one through the volume. */
#define PROXY_PIECE_BYTES (64 << 10)

static bool reads_whole_body(const struct exchange *exchange)
{
	return exchange->route->body != HTTP_BODY_STREAM;
}

/* Once a reply has begun, the rest of the body is dropped, unless that reply goes past the library. */
static bool takes_body(const struct exchange *exchange)
{
	return !exchange->status || exchange->conn->is_direct;
}

static bool body_parse(struct exchange *exchange)
{
	struct buffer *in = &exchange->in;
	json_error_t error;

	if (buffer_size(in) >= 3 && !memcmp(buffer_front(in), "\xef\xbb\xbf", 3))
		buffer_consume(in, 3);
	if (buffer_size(in) == 0)
		return true;
	exchange->json = json_loadb(buffer_front(in), buffer_size(in),
				    JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &error);
	buffer_clear(in);
	if (!exchange->json)
		exchange_refuse(exchange, 400, "the body is not valid JSON: line %d, column %d: %s",
				error.line, error.column,
				json_error_code(&error) == json_error_null_character
					? "a string holds \\u0000"
					: error.text);
	return exchange->json;
}

static void step_to_handler(struct exchange *exchange)
{
	if (exchange->server->is_stopping && !exchange->adapter->ignores_load) {
		exchange_refuse(exchange, 503, "the daemon is stopping");
	} else if (reads_whole_body(exchange) && !exchange->is_received) {
		exchange->wants_body = true;
		conn_resume(exchange->conn);
	} else if (exchange->route->body != HTTP_BODY_JSON || body_parse(exchange)) {
		if (!exchange->has_place && !exchange->adapter->ignores_load &&
		    !capacity_take_place(exchange))
			return;
		exchange->stage = STAGE_HANDLING;
		exchange->server->held_bytes -= exchange->held_bytes;
		exchange->held_bytes = 0;
		exchange->route->handle(exchange);
	}
}

static void step_input(struct exchange *exchange)
{
	size_t size = buffer_size(&exchange->in);

	if (size == 0 && (!exchange->is_received || exchange->told_end))
		return;
	exchange->wants_input = false;
	exchange->told_end = size == 0;
	if (exchange->hooks->input)
		exchange->hooks->input(exchange->hook_data, buffer_front(&exchange->in), size);
	buffer_consume(&exchange->in, size);
	if (!exchange->is_received)
		conn_resume(exchange->conn);
}

static void step_hooks(struct exchange *exchange)
{
	if (exchange->has_left) {
		if (!exchange->told_left && exchange->hooks->left) {
			exchange->told_left = true;
			exchange->hooks->left(exchange->hook_data);
		}
		return;
	}
	if (exchange->wants_input)
		step_input(exchange);
	if (exchange->stage == STAGE_HANDLING && exchange->owes_drained && exchange_backlog(exchange) == 0) {
		exchange->owes_drained = false;
		if (exchange->hooks->drained)
			exchange->hooks->drained(exchange->hook_data);
	}
}

static void exchange_step(void *data)
{
	struct exchange *exchange = data;

	direct_flush(exchange);
	if (exchange->stage < STAGE_HANDLING && exchange->has_left)
		exchange->stage = STAGE_ENDED;
	if (exchange->stage == STAGE_NEW)
		admission_start(exchange);
	if (exchange->stage == STAGE_ADMITTED)
		step_to_handler(exchange);
	else if (exchange->stage == STAGE_HANDLING && exchange->hooks)
		step_hooks(exchange);
	if (exchange->stage != STAGE_ENDED)
		return;
	token_check_stop(&exchange->token_check);
	if (!bridge_detach(exchange) && !exchange->conn)
		exchange_free(exchange);
	else if (!exchange->has_left && !exchange->is_stream && exchange->is_receiving &&
		 !exchange->is_received)
		reply_cut_in(exchange);
}

void *request_begin(void *data, const char *target, struct MHD_Connection *connection)
{
	struct conn *conn = conn_of(connection);

	(void)data;
	if (conn && !conn->is_dropped) {
		free(conn->target);
		conn->target = target ? strdup(target) : NULL;
		conn_await(conn, CONN_HEADERS);
	}
	return NULL;
}

static enum MHD_Result header_copy(void *data, enum MHD_ValueKind kind, const char *name, const char *value)
{
	struct exchange *exchange = data;
	struct buffer *headers = &exchange->request_headers;
	size_t size = value ? strlen(value) : 0;

	(void)kind;
	while (size > 0 && (value[size - 1] == ' ' || value[size - 1] == '\t'))
		size--;
	if (buffer_append(headers, name, strlen(name) + 1) == 0 &&
	    buffer_append(headers, value ?: "", size) == 0 && buffer_append(headers, "", 1) == 0)
		return MHD_YES;
	buffer_clear(headers);
	exchange->has_left = true;
	return MHD_NO;
}

/* It copies what it needs, because it may outlive the connection. */
static enum MHD_Result exchange_start(struct conn *conn, const char *method, const char *version)
{
	struct exchange *exchange = calloc(1, sizeof(*exchange));

	if (!exchange)
		return MHD_NO;
	exchange->server = conn->server;
	exchange->step = exchange_step;
	exchange->server->exchange_count++;
	exchange->conn = conn;
	conn->exchange = exchange;
	list_init(&exchange->allocations);
	list_init(&exchange->reply_headers);
	exchange->method = strdup(method);
	exchange->is_http_1_0 = strcmp(version, MHD_HTTP_VERSION_1_0) == 0;
	MHD_get_connection_values(conn->connection, MHD_HEADER_KIND, header_copy, exchange);
	exchange_kick(exchange);
	if (exchange->has_left || !exchange->method || !conn->target)
		return MHD_NO;
	conn->wait = CONN_TRANSFER;
	conn_suspend(conn);
	return MHD_YES;
}

/* 0, or the status with which to cut the body off. */
static int body_append(struct exchange *exchange, const char *bytes, size_t size)
{
	struct http_server *server = exchange->server;

	exchange->received_bytes += (int64_t)size;
	if (exchange->received_bytes > admission_body_limit(exchange))
		return 413;
	if (exchange->route->body == HTTP_BODY_NONE)
		return 0;
	/* Strangers must not use up the room of those with a token. Their bodies are small. */
	if (reads_whole_body(exchange) && !exchange->route->is_open) {
		exchange->held_bytes += (int64_t)size;
		server->held_bytes += (int64_t)size;
		if (server->held_bytes > HELD_BODIES * server->config->max_body_bytes &&
		    exchange->received_bytes > server->config->max_body_bytes / SMALL_BODY_SHARE)
			return 503;
	}
	return buffer_append(&exchange->in, bytes, size) < 0 ? 503 : 0;
}

static enum MHD_Result request_receive(struct exchange *exchange, const char *bytes, size_t *size)
{
	struct conn *conn = exchange->conn;
	size_t taken = *size;
	int status = 0;

	if (takes_body(exchange) && !reads_whole_body(exchange)) {
		size_t piece = exchange->route->is_proxy ? PROXY_PIECE_BYTES : HTTP_PIECE_BYTES;
		size_t room = piece - buffer_size(&exchange->in);

		if (taken > room) {
			taken = room;
			conn_suspend(conn);
		}
		exchange_kick(exchange);
	}
	if (takes_body(exchange))
		status = body_append(exchange, bytes, taken);
	conn->moved_bytes += (int64_t)taken;
	*size -= taken;
	if (status == 413)
		reply_interrupt(conn, status, "the body is larger than the limit of %lld bytes",
				(long long)admission_body_limit(exchange));
	else if (status)
		reply_interrupt(conn, status, "too many large bodies are being received");
	return MHD_YES;
}

/* The library calls once the headers are in, until it is let go on; for each piece of the body; and after. */
enum MHD_Result request_advance(void *data, struct MHD_Connection *connection, const char *url,
				const char *method, const char *version, const char *bytes, size_t *size,
				void **context)
{
	struct conn *conn = conn_of(connection);
	struct exchange *exchange = conn ? conn->exchange : NULL;

	(void)data, (void)url, (void)context;
	if (!conn || conn->is_dropped)
		return MHD_NO;
	if (!exchange)
		return exchange_start(conn, method, version);
	if (*size > 0)
		return request_receive(exchange, bytes, size);
	/* A reply before the last call closes the connection, so one without a body always goes on. */
	if (!exchange->is_receiving &&
	    (exchange->body_length == 0 || (exchange->wants_body && takes_body(exchange)))) {
		exchange->is_receiving = true;
		return MHD_YES;
	}
	if (exchange->is_receiving && !exchange->is_received) {
		exchange->is_received = true;
		exchange_kick(exchange);
	}
	if (!takes_body(exchange))
		return reply_queue(exchange);
	conn_suspend(conn);
	return MHD_YES;
}

void request_complete(void *data, struct MHD_Connection *connection, void **context,
		      enum MHD_RequestTerminationCode code)
{
	struct conn *conn = conn_of(connection);
	struct exchange *exchange = conn ? TAKE(conn->exchange) : NULL;

	(void)data, (void)context, (void)code;
	if (conn)
		conn_end_direct(conn);
	if (conn && !conn->is_dropped)
		conn_await(conn, CONN_IDLE);
	if (!exchange)
		return;
	exchange->conn = NULL;
	exchange->has_left = true;
	exchange_kick(exchange);
}
