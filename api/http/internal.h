/*
 * What the files of the HTTP server share.
 *
 * The library's callbacks only move bytes and note what happened. Handlers and hooks run from an exchange's
 * own timer, so that they never run within the library, nor within a function of exchange.h.
 */
#pragma once

#include <gnutls/gnutls.h>
#include <microhttpd.h>

#include "api/calls/tokens.h"
#include "api/http/exchange.h"
#include "api/http/server.h"
#include "api/http/target.h"
#include "base/buffer.h"

#define HTTP_PIECE_BYTES (256 << 10)

struct readiness {
	struct task task;
	const struct volume *volume;
	bool is_probing;
	int result;
	int64_t answered_us; /* when the last probe ended, if it succeeded; else 0 */
	struct list waiters;
};

struct http_server {
	struct service *service;
	struct loop *loop;
	const struct http_config *config;
	const struct http_adapter *const *adapters;
	struct MHD_Daemon *library; /* NULL once closed */
	struct loop_watch watch, hangup_watch;
	struct loop_timer timer, stop_timer;
	int hangup_fd; /* an epoll set: the library doesn't watch what it has suspended */
	bool is_tls, is_stopping;
	struct certificate *certificate; /* with TLS */
	struct list conns;               /* the one whose last request began or ended longest ago is first */
	struct list lingerers;
	int64_t conn_count, lingerer_count, exchange_count;
	int64_t held_bytes; /* of bodies that are read whole */
	struct readiness readiness;
	char url[80];
};

enum conn_wait {
	CONN_IDLE,
	CONN_HEADERS,
	CONN_TRANSFER,
};

struct conn {
	struct http_server *server;
	struct list link;
	struct MHD_Connection *connection;
	int fd; /* the library's */
	struct certificate *certificate;
	struct exchange *exchange;
	char *target; /* of the request whose headers are coming */
	enum conn_wait wait;
	struct loop_timer timer, hangup_timer;
	int64_t moved_bytes; /* since the timer started */
	int unsent_bytes;    /* in the kernel, when it last fired */
	bool is_suspended, is_dropped, is_evicted, has_hung_up;

	bool is_direct, is_upgraded; /* direct.c writes to it; and reads from it */
	struct loop_watch direct_watch;
	struct loop_timer direct_timer;
};

enum exchange_stage {
	STAGE_NEW,
	STAGE_CHECKING, /* its token */
	STAGE_ADMITTED, /* its handler is next */
	STAGE_HANDLING,
	STAGE_ENDED,
};

struct reply_header {
	struct list link;
	const char *value;
	char name[];
};

struct exchange {
	struct http_server *server;
	struct conn *conn; /* NULL once the library has finished with the request */
	struct loop_timer timer;
	void (*step)(void *exchange); /* what the timer runs */
	enum exchange_stage stage;
	struct list allocations;
	struct bridge *bridge, *aside;

	char *method;
	struct target target;
	struct fault *target_fault;
	struct buffer request_headers; /* names and values, each with its NUL */
	const struct http_adapter *adapter;
	const struct http_route *route;
	const char *token; /* in request_headers, or allocated */
	bool is_http_1_0;
	struct principal principal;
	bool has_principal, has_place;
	struct token_check token_check;
	struct token_watch token_watch;

	int64_t body_length; /* -1: it is chunked */
	int64_t received_bytes, held_bytes;
	struct buffer in;
	json_t *json;
	bool wants_body;   /* the library may read it */
	bool is_receiving; /* it has begun to, and can't send a reply before the end */
	bool is_received, wants_input, told_end;

	const struct exchange_hooks *hooks;
	void *hook_data;
	bool has_left, told_left, owes_drained;

	int status; /* 0 until a reply has begun */
	struct list reply_headers;
	int64_t length;
	struct buffer out;
	bool is_stream, is_queued, is_broken;
};

/* Runs the library now, or soon. */
void server_turn(void *data);
void server_kick(struct http_server *server);

/* The library's callbacks. */
void conn_notify(void *data, struct MHD_Connection *connection, void **context,
		 enum MHD_ConnectionNotificationCode code);
void *request_begin(void *data, const char *target, struct MHD_Connection *connection);
enum MHD_Result request_advance(void *data, struct MHD_Connection *connection, const char *url,
				const char *method, const char *version, const char *bytes, size_t *size,
				void **context);
void request_complete(void *data, struct MHD_Connection *connection, void **context,
		      enum MHD_RequestTerminationCode code);

struct conn *conn_of(struct MHD_Connection *connection);
gnutls_session_t conn_tls(const struct conn *conn); /* NULL without TLS */
bool conn_kept_pace(struct conn *conn);
void conn_await(struct conn *conn, enum conn_wait wait);
void conn_suspend(struct conn *conn); /* only within a callback */
void conn_resume(struct conn *conn);
void conn_drop(struct conn *conn);
/* Closes it in good order, after a direct reply. */
void conn_finish(struct conn *conn);
void conn_end_direct(struct conn *conn);
/* Sends these bytes past the library, as far as the socket takes them, and drops the connection. */
void conn_drop_with(struct conn *conn, const struct buffer *bytes);
void conns_on_hangup(void *data, unsigned ready);
void lingerers_end(struct http_server *server);

/* max_connections, or less where descriptors are few. */
int64_t capacity_limit(const struct http_server *server);
/* After a new connection: drops those without a place that are too many. */
void capacity_make_room(struct http_server *server);
/* False: it has refused the request. */
bool capacity_take_place(struct exchange *exchange);

/* Has the exchange look, soon, at what it should do next. */
void exchange_kick(struct exchange *exchange);
void exchange_free(struct exchange *exchange);
/* The next header of that name, after the one whose value is previous. */
const char *exchange_header_after(const struct exchange *exchange, const char *name, const char *previous);

/* Takes a new exchange to STAGE_ADMITTED, or ends it, at once or later. */
void admission_start(struct exchange *exchange);
int64_t admission_body_limit(const struct exchange *exchange);

/* From now on the exchange's output goes past the library. An upgrade needs a suspended connection. */
void direct_start(struct exchange *exchange, bool is_upgrade);
/* Sends what the socket takes, if the reply is a direct one, and closes the connection after its end. */
void direct_flush(struct exchange *exchange);

/* Gives the begun reply to the library. */
enum MHD_Result reply_queue(struct exchange *exchange);
/* Sends the ended reply in the middle of a request, where the library can't, and drops the connection. */
void reply_cut_in(struct exchange *exchange);
/* The same for an error of the server's own. A handler sees its client leave. */
PRINTF_LIKE(3) void reply_interrupt(struct conn *conn, int status, const char *format, ...);
void reply_clear(struct exchange *exchange);

/* For an ended exchange: has its operations' callers leave. True while one has yet to finish. */
bool bridge_detach(struct exchange *exchange);
bool bridge_is_calling(const struct exchange *exchange);

int http_errno_of(int status);
