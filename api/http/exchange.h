/*
 * One HTTP request and its reply, as an adapter sees them. Adapters export routes, which the daemon lists.
 *
 * A handler owns its exchange until it *ends* it, at once or later, with exactly one exchange_reply*,
 * exchange_fail, exchange_refuse or exchange_stream_end. It must do so even if the client has left. The
 * exchange stays valid until control returns to the loop after that; a second ending does nothing.
 *
 * All of it runs on the loop's thread. No function here calls a hook or the scheduler before it returns,
 * so all may be used within a caller's methods.
 */
#pragma once

#include <stdbool.h>

#include "api/calls/operations.h"

struct exchange;
struct MHD_Connection;

enum http_body {
	HTTP_BODY_NONE,   /* one that comes all the same is dropped */
	HTTP_BODY_JSON,   /* read and parsed before the handler runs; may be absent */
	HTTP_BODY_BYTES,  /* read before the handler runs */
	HTTP_BODY_STREAM, /* the handler runs first, and asks with exchange_read */
};

struct http_route {
	const char *method; /* "GET" also serves HEAD, whose body is dropped for you; "*" is any */
	/* "/v1/contexts/{id}/files/{path...}". {name} is one segment; a last {name...} is the rest, or "". */
	const char *pattern;
	enum http_body body;
	void (*handle)(struct exchange *exchange);
	int variant; /* where one handler serves several */
	/* Needs no token and has no principal: a health check, or a route that checks its own secret. */
	bool is_open;
	/* Another server judges the body's coding and the conditions, and may reply while the body is coming.
	 */
	bool is_proxy;
	const void *data; /* the adapter's own */
};

struct http_adapter {
	const struct http_route *routes; /* the first match wins; ends with a zeroed one */
	const char *token_headers[3];    /* besides Authorization, those that may carry the bare token */
	bool ignores_load;               /* it is served even while the node is full or stopping */
	/* Words an error's body. NULL: {"error": {"code", "errno", "message", "remedy"}}. */
	json_t *(*word_error)(int status, const struct fault *fault);
};

/* Each is optional, and gets the data of exchange_set_hooks. */
struct exchange_hooks {
	/* Once for each exchange_read, with at most 256 KiB. Size 0 is the end of a complete body. */
	void (*input)(void *data, const char *bytes, size_t size);
	/* The backlog of a stream has fallen to 0. */
	void (*drained)(void *data);
	/* The client has gone, or was dropped, before the exchange was ended. End it, now or later. */
	void (*left)(void *data);
};

/* The request. Strings are borrowed from the exchange, hold no NUL, and may not be UTF-8. */
struct service *exchange_service(const struct exchange *exchange);
struct loop *exchange_loop(const struct exchange *exchange);
const struct http_route *exchange_route(const struct exchange *exchange);
const struct principal *exchange_principal(const struct exchange *exchange); /* NULL on an open route */
const char *exchange_method(const struct exchange *exchange);
const char *exchange_path(const struct exchange *exchange);  /* as it was sent, without the query */
const char *exchange_token(const struct exchange *exchange); /* the one that admitted it, if any */

/* Decoded, or NULL if absent. Of several, the first. Headers' names match in any case. */
const char *exchange_value(const struct exchange *exchange, const char *name); /* of the pattern */
const char *exchange_query(const struct exchange *exchange, const char *name);
const char *exchange_header(const struct exchange *exchange, const char *name);

/* Whether a header of that name lists the word, in any case. */
bool exchange_header_has(const struct exchange *exchange, const char *name, const char *word);

/* The query's parameters in order, repeats included. Returns the name, or NULL past the last. */
const char *exchange_query_at(const struct exchange *exchange, size_t index, const char **ret_value);

/* HTTP_BODY_JSON: any JSON value, or NULL if the body was empty. Borrowed. */
json_t *exchange_json(const struct exchange *exchange);

/* HTTP_BODY_BYTES. */
const char *exchange_body(const struct exchange *exchange, size_t *ret_size);

/* HTTP_BODY_STREAM: asks for one call of the input hook. The first sends "100 Continue", if expected. */
void exchange_read(struct exchange *exchange);

/* For MHD_create_post_processor alone, which may be fed only in the input hook. NULL once the client has
 * left. */
struct MHD_Connection *exchange_connection(const struct exchange *exchange);

void exchange_set_hooks(struct exchange *exchange, const struct exchange_hooks *hooks, void *data);
bool exchange_has_left(const struct exchange *exchange);

/*
 * Zeroed memory that lasts as long as the exchange. With NULL, it has ended the exchange. clear, if given, is
 * called on the memory at the very end: the place to stop timers and drop references.
 */
void *exchange_alloc(struct exchange *exchange, size_t size, void (*clear)(void *memory));

/*
 * Sets a header of the coming reply, in place of any earlier or default one of that name. Control
 * characters and bytes past ASCII are written as %XX. exchange_fail and exchange_refuse keep these.
 */
PRINTF_LIKE(3) void exchange_set_header(struct exchange *exchange, const char *name, const char *format, ...);

/* The same, but beside any earlier one of that name. Only before the reply has begun. */
void exchange_add_header(struct exchange *exchange, const char *name, const char *value);

/* Takes over body. NULL means no memory. */
void exchange_reply_json(struct exchange *exchange, int status, json_t *body);

/* Copies bytes. For no body, type is NULL and size 0. */
void exchange_reply(struct exchange *exchange, int status, const char *type, const void *bytes, size_t size);

/* Each words the error as the route's adapter does. Once a stream has begun, each breaks it off. */
void exchange_fail(struct exchange *exchange, const struct fault *fault); /* with http_status_of(fault) */
void exchange_fail_as(struct exchange *exchange, int status, const struct fault *fault);
PRINTF_LIKE(3) void exchange_refuse(struct exchange *exchange, int status, const char *format, ...);

/* Sends the status and headers. length is -1 if unknown. Any of the request's body still unread is lost,
 * unless the route is_proxy. */
void exchange_stream_begin(struct exchange *exchange, int status, const char *type, int64_t length);
void exchange_events_begin(struct exchange *exchange); /* server-sent ones; does nothing the second time */
bool exchange_is_streaming(const struct exchange *exchange);

/* Whether it is a GET of HTTP/1.1, without a body, that asks to change to that protocol. */
bool exchange_asks_upgrade(const struct exchange *exchange, const char *protocol);

/*
 * Answers such a request with 101, before any exchange_read. The connection is then a stream both ways:
 * exchange_read gives the client's bytes, and size 0 once it has closed its sending side.
 */
void exchange_upgrade(struct exchange *exchange, const char *protocol);

/* Takes all of it. Stop while the backlog is high, and go on in the drained hook. */
void exchange_stream_write(struct exchange *exchange, const void *bytes, size_t size);
size_t exchange_backlog(const struct exchange *exchange);

/* Unless is_whole, or short of its length, the connection is broken off so that the client can tell. */
void exchange_stream_end(struct exchange *exchange, bool is_whole);

int http_status_of(const struct fault *fault);

/* {"error": {"code", "errno", "message", "remedy"}} */
json_t *http_error_json(int status, const struct fault *fault);
