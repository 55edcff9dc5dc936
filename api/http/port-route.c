#include "api/http/port-route.h"

#include <http_parser.h>
#include <string.h>

#include "api/http/bridge.h"
#include "api/http/internal.h"
#include "api/http/port-headers.h"
#include "api/http/words.h"
#include "base/jsonx.h"

/* Without allow-same-origin, a page has an origin that equals no other. */
#define PAGE_POLICY "sandbox allow-scripts"

enum {
	PARSER_STOP = -1,
	PARSER_GO_ON,
	PARSER_SKIP_BODY,
};

struct passage {
	struct exchange *exchange;
	int port;
	const char *path; /* the server's part of the request's path, as it was sent; may be "" */
	bool asks_upgrade, is_upgraded, is_over;

	struct buffer request_head; /* until it has been sent */
	struct loop_timer timer;
	bool wants_input, is_sent;

	http_parser parser;
	struct buffer headers; /* of the reply: names and values, with a NUL after each but the last */
	bool is_in_value;
};

static int buffer_append_all(struct buffer *buffer, const char *const *texts)
{
	int r = 0;

	for (; *texts && r == 0; texts++)
		r = buffer_append(buffer, *texts, strlen(*texts));
	return r;
}

static int head_add(struct buffer *head, const char *name, const char *value)
{
	return buffer_append_all(head, (const char *[]){ name, ": ", value, "\r\n", NULL });
}

static int head_add_protocols(struct buffer *head, const struct exchange *exchange)
{
	AUTO(buffer_clear) struct buffer kept = { 0 };
	const char *header = NULL, *word;
	size_t size;

	while ((header = exchange_header_after(exchange, "Sec-WebSocket-Protocol", header))) {
		for (const char *list = header; (word = words_next(&list, &size));) {
			AUTO(free) char *protocol = strndup(word, size);

			if (!protocol)
				return -ENOMEM;
			if (!port_text_has_token(protocol) && !strpbrk(protocol, "\r\n") &&
			    buffer_append_all(&kept, (const char *[]){ ", ", protocol, NULL }) < 0)
				return -ENOMEM;
		}
	}
	if (buffer_size(&kept) == 0)
		return 0;
	if (buffer_append(&kept, "", 1) < 0)
		return -ENOMEM;
	return head_add(head, "Sec-WebSocket-Protocol", buffer_front(&kept) + strlen(", "));
}

static int head_add_passed(struct buffer *head, const struct exchange *exchange)
{
	const char *name = buffer_front(&exchange->request_headers);
	const char *end = name + buffer_size(&exchange->request_headers);
	int r = 0;

	while (name < end && r == 0) {
		const char *value = name + strlen(name) + 1;

		if (port_request_header_passes(name) && !exchange_header_has(exchange, "Connection", name) &&
		    !port_text_has_token(name) && !port_text_has_token(value) && !strpbrk(value, "\r\n"))
			r = head_add(head, name, value);
		name = value + strlen(value) + 1;
	}
	return r;
}

/* To the server it looks like a request from its own machine, which is all that most of them accept. */
static int head_build(struct passage *passage)
{
	const struct exchange *exchange = passage->exchange;
	const char *query = exchange->target.raw_query, *length = exchange_header(exchange, "Content-Length");
	const char *line[] = {
		exchange->method, " ", passage->path[0] ? passage->path : "/", query ? "?" : "", query ?: "",
		" HTTP/1.1\r\n",  NULL
	};
	struct buffer *head = &passage->request_head;
	char origin[32];

	snprintf(origin, sizeof(origin), "http://localhost:%d", passage->port);
	if (buffer_append_all(head, line) < 0 || head_add(head, "Host", origin + strlen("http://")) < 0 ||
	    (exchange_header(exchange, "Origin") && head_add(head, "Origin", origin) < 0) ||
	    (length && head_add(head, "Content-Length", length) < 0) ||
	    (exchange->body_length < 0 && head_add(head, "Transfer-Encoding", "chunked") < 0) ||
	    (passage->asks_upgrade && head_add(head, "Upgrade", "websocket") < 0) ||
	    head_add(head, "Connection", passage->asks_upgrade ? "Upgrade" : "close") < 0 ||
	    head_add_protocols(head, exchange) < 0 || head_add_passed(head, exchange) < 0)
		return -ENOMEM;
	return buffer_append(head, "\r\n", 2);
}

/* The input is never ended before an upgrade, because many servers take that for a client that has left. */
static void passage_feed(void *data)
{
	struct passage *passage = data;
	AUTO(buffer_clear) struct buffer head = passage->request_head;

	passage->request_head = (struct buffer){ 0 };
	if (buffer_size(&head) > 0) {
		passage->wants_input = false;
		bridge_input(passage->exchange, buffer_front(&head), buffer_size(&head));
	} else if (passage->wants_input && (passage->is_upgraded || !passage->is_sent)) {
		passage->wants_input = false;
		exchange_read(passage->exchange);
	}
}

static void on_want_input(struct exchange *exchange, void *data)
{
	struct passage *passage = data;

	passage->wants_input = true;
	loop_timer_start(&passage->timer, exchange_loop(exchange), 0, passage_feed, passage);
}

static void on_input(struct exchange *exchange, void *data, const char *bytes, size_t size)
{
	AUTO(buffer_clear) struct buffer chunk = { 0 };
	struct passage *passage = data;
	char line[24];

	passage->is_sent |= size == 0;
	if (exchange->body_length >= 0) {
		if (size > 0 || passage->is_upgraded)
			bridge_input(exchange, bytes, size);
	} else if (buffer_append(&chunk, line, snprintf(line, sizeof(line), "%zx\r\n", size)) < 0 ||
		   buffer_append(&chunk, bytes, size) < 0 || buffer_append(&chunk, "\r\n", 2) < 0) {
		exchange_reply_json(exchange, 500, NULL);
	} else {
		bridge_input(exchange, buffer_front(&chunk), buffer_size(&chunk));
	}
}

static int passage_refuse(struct passage *passage, const char *what)
{
	passage->is_over = true;
	exchange_refuse(passage->exchange, 502, "the server on port %d %s", passage->port, what);
	return PARSER_STOP;
}

/* A client would follow any other redirect with its token, to the API or to a stranger. */
static void location_pass(struct passage *passage, const char *location)
{
	struct exchange *exchange = passage->exchange;
	const char *whole = exchange->target.path;
	AUTO(free)
	char *path = port_location_resolve(location, passage->path[0] ? passage->path : "/", passage->port);

	if (path)
		exchange_set_header(exchange, "Location", "%.*s%s", (int)(passage->path - whole), whole,
				    path);
	else
		exchange_set_header(exchange, "X-Workfs-Location", "%s", location);
}

static void header_pass(struct passage *passage, const char *name, const char *value)
{
	struct exchange *exchange = passage->exchange;

	if (strcasecmp(name, "Location") == 0)
		location_pass(passage, value);
	/* Each part of this type has headers of its own, which some browsers obey. */
	else if (strcasecmp(name, "Content-Type") == 0 && strcasestr(value, "x-mixed-replace"))
		exchange_add_header(exchange, name, "application/octet-stream");
	else if (port_reply_header_passes(name))
		exchange_add_header(exchange, name, value);
}

static void headers_pass(struct passage *passage)
{
	struct exchange *exchange = passage->exchange;
	const char *name = buffer_front(&passage->headers), *end = name + buffer_size(&passage->headers);

	/* Empty ones take the place of the API's defaults, and are not sent. */
	exchange_set_header(exchange, "WWW-Authenticate", "%s", "");
	exchange_set_header(exchange, "Retry-After", "%s", "");
	exchange_set_header(exchange, "Content-Security-Policy", PAGE_POLICY);
	exchange_set_header(exchange, "Referrer-Policy", "no-referrer");
	exchange_set_header(exchange, "X-Accel-Buffering", "no");
	exchange_set_header(exchange, "Via", "1.1 workfs");
	while (name < end) {
		const char *value = name + strlen(name) + 1;

		if (value >= end)
			break;
		header_pass(passage, name, value);
		name = value + strlen(value) + 1;
	}
}

static int parser_gather(http_parser *parser, bool is_value, const char *bytes, size_t size)
{
	struct passage *passage = parser->data;

	if (exchange_is_streaming(passage->exchange))
		return PARSER_GO_ON; /* a trailer */
	if (memchr(bytes, 0, size))
		return PARSER_STOP;
	if ((is_value != passage->is_in_value && buffer_append(&passage->headers, "", 1) < 0) ||
	    buffer_append(&passage->headers, bytes, size) < 0)
		return PARSER_STOP;
	passage->is_in_value = is_value;
	return PARSER_GO_ON;
}

static int parser_on_name(http_parser *parser, const char *bytes, size_t size)
{
	return parser_gather(parser, false, bytes, size);
}

static int parser_on_value(http_parser *parser, const char *bytes, size_t size)
{
	return parser_gather(parser, true, bytes, size);
}

static bool parser_is_interim(const http_parser *parser)
{
	return parser->status_code / 100 == 1 && parser->status_code != 101;
}

static int parser_on_head(http_parser *parser)
{
	struct passage *passage = parser->data;
	struct exchange *exchange = passage->exchange;
	int status = (int)parser->status_code;
	int64_t length = parser->content_length > INT64_MAX ? -1 : (int64_t)parser->content_length;

	if (parser_is_interim(parser))
		return PARSER_SKIP_BODY;
	if (status < 100 || buffer_append(&passage->headers, "", 1) < 0)
		return PARSER_STOP;
	if ((int64_t)buffer_size(&passage->headers) > exchange->server->config->max_header_bytes)
		return passage_refuse(passage, "sent more headers than \"http.max_header_bytes\" allows");
	if (status == 101 && !(passage->asks_upgrade && parser->upgrade))
		return passage_refuse(passage, "changed to a protocol that was not asked for");
	headers_pass(passage);
	if (status == 101) {
		passage->is_upgraded = true;
		exchange_upgrade(exchange, "websocket");
		loop_timer_start(&passage->timer, exchange_loop(exchange), 0, passage_feed, passage);
		return PARSER_SKIP_BODY;
	}
	exchange_stream_begin(exchange, status, NULL, parser->flags & F_CHUNKED ? -1 : length);
	return status == 204 || status == 304 || strcmp(exchange->method, "HEAD") == 0 ? PARSER_SKIP_BODY
										       : PARSER_GO_ON;
}

static int parser_on_body(http_parser *parser, const char *bytes, size_t size)
{
	struct passage *passage = parser->data;

	exchange_stream_write(passage->exchange, bytes, size);
	return PARSER_GO_ON;
}

static int parser_on_end(http_parser *parser)
{
	struct passage *passage = parser->data;

	buffer_clear(&passage->headers);
	passage->is_in_value = false;
	if (parser_is_interim(parser) || passage->is_upgraded)
		return PARSER_GO_ON;
	passage->is_over = true;
	exchange_stream_end(passage->exchange, true);
	return PARSER_STOP;
}

/* Size 0 is the end of what the server sends. */
static size_t passage_parse(struct passage *passage, const char *bytes, size_t size)
{
	static const http_parser_settings settings = { .on_header_field = parser_on_name,
						       .on_header_value = parser_on_value,
						       .on_headers_complete = parser_on_head,
						       .on_body = parser_on_body,
						       .on_message_complete = parser_on_end };

	return http_parser_execute(&passage->parser, &settings, bytes, size);
}

static void on_output(struct exchange *exchange, void *data, int stream, const char *bytes, size_t size)
{
	struct passage *passage = data;
	size_t parsed = 0;

	(void)stream;
	if (passage->is_over || size == 0 || exchange_has_left(exchange))
		return;
	if (!passage->is_upgraded)
		parsed = passage_parse(passage, bytes, size);
	if (passage->is_upgraded)
		exchange_stream_write(exchange, bytes + parsed, size - parsed);
	else if (!passage->is_over && (parsed < size || passage->parser.http_errno != HPE_OK))
		passage_refuse(passage, "did not answer in HTTP");
}

static void on_finish(struct exchange *exchange, void *data, const json_t *result, const struct fault *fault)
{
	struct passage *passage = data;

	if (passage->is_over)
		return;
	if (fault || passage->is_upgraded) {
		bridge_answer_as_gateway(exchange, data, result, fault);
	} else {
		passage_parse(passage, "", 0);
		if (!passage->is_over)
			passage_refuse(passage, "closed the connection without an answer");
	}
}

static void passage_clear(void *memory)
{
	struct passage *passage = memory;

	loop_timer_stop(&passage->timer);
	buffer_clear(&passage->request_head);
	buffer_clear(&passage->headers);
}

/* What the pattern's last part matched, with the slash before it, and not decoded. */
static const char *path_find(const struct exchange *exchange)
{
	const char *path = exchange->target.path, *pattern = exchange->route->pattern;

	while ((pattern = strchr(pattern + 1, '/')))
		path += 1 + strcspn(path + 1, "/");
	return path;
}

static bool target_has_token(const struct exchange *exchange)
{
	const char *name, *value;

	for (size_t i = 0; (name = exchange_query_at(exchange, i, &value)); i++) {
		if (port_text_has_token(name) || port_text_has_token(value))
			return true;
	}
	return port_text_has_token(exchange_value(exchange, "path"));
}

static bool request_passes(struct exchange *exchange)
{
	const char *method = exchange->method;

	if (strcmp(method, "CONNECT") == 0 || method[strspn(method, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-_")])
		exchange_refuse(exchange, 501, "the method %.20s is not passed on", method);
	else if (target_has_token(exchange))
		exchange_refuse(exchange, 400, "the URL holds a token, which the job must not see");
	return exchange->stage != STAGE_ENDED;
}

int port_route_parse(struct exchange *exchange, const char *text)
{
	long port = text[strspn(text, "0123456789")] ? 0 : strtol(text, NULL, 10);

	if (port >= 1 && port <= UINT16_MAX)
		return (int)port;
	exchange_refuse(exchange, 400, "a port is a whole number from 1 to %d", UINT16_MAX);
	return -1;
}

void port_route_start(struct exchange *exchange, const char *context, int port)
{
	static const struct bridge_hooks hooks = {
		.output = on_output, .want_input = on_want_input, .input = on_input, .finish = on_finish
	};
	struct passage *passage =
		request_passes(exchange) ? exchange_alloc(exchange, sizeof(*passage), passage_clear) : NULL;
	json_t *params = NULL;

	if (!passage)
		return;
	*passage = (struct passage){ .exchange = exchange,
				     .port = port,
				     .path = path_find(exchange),
				     .asks_upgrade = exchange_asks_upgrade(exchange, "websocket"),
				     .is_sent = exchange->body_length == 0 };
	http_parser_init(&passage->parser, HTTP_RESPONSE);
	passage->parser.data = passage;
	if (head_build(passage) == 0)
		params = json_pack("{s:o, s:i}", "context", jsonx_bytes(context), "port", port);
	bridge_call(exchange, "port.connect", params, &hooks, passage);
}
