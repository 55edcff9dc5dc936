/*
 * Streamable HTTP at /mcp. Each exchange is a visit: a session rebuilt from its id, which lasts until the
 * message has been dealt with. The reply is plain JSON, unless something must be sent before the response.
 */
#include "api/mcp/http.h"

#include <string.h>

#include "api/calls/access.h"
#include "api/http/bridge.h"
#include "api/mcp/excerpt.h"
#include "api/mcp/session-id.h"
#include "base/clock.h"
#include "base/jsonx.h"

#define KEEP_ALIVE_US 15000000
#define EVENT_ID_MAX 256

struct visit {
	struct mcp_session session;
	struct exchange *exchange;
	struct loop_timer timer;
	struct list calls;
	json_t *response; /* held for a plain reply */
	int64_t written_us;
	bool is_broken;
};

struct visit_call {
	struct mcp_call call;
	struct caller caller;
	struct visit *visit;
	struct list link;
	struct loop *loop;
	struct loop_timer timer;
	bool is_finished;
	json_t *result;
	struct fault fault;
};

static void visit_settle(struct visit *visit);

static struct visit *visit_of(struct mcp_session *session)
{
	return CONTAINER_OF(session, struct visit, session);
}

/* Runs from a timer, because the session calls the scheduler, which a caller's method must not. */
static void visit_call_deliver(void *data)
{
	struct visit_call *call = data;
	struct visit *visit = call->visit;

	mcp_call_finish(&call->call, call->result, call->fault.code ? &call->fault : NULL);
	list_remove(&call->link);
	json_decref(call->result);
	free(call);
	visit_settle(visit);
}

static void method_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	struct visit_call *call = CONTAINER_OF(caller, struct visit_call, caller);

	call->is_finished = true;
	if (fault)
		call->fault = *fault;
	else if (!(call->result = bridge_result_for(&caller->principal, result)))
		fault_set(&call->fault, -ENOMEM, "make the reply");
	loop_timer_start(&call->timer, call->loop, 0, visit_call_deliver, call);
}

static void method_output(struct caller *caller, int stream, const char *data, size_t size)
{
	mcp_call_output(&CONTAINER_OF(caller, struct visit_call, caller)->call, stream, data, size);
}

static void method_accepted(struct caller *caller, const char *job_id)
{
	(void)caller, (void)job_id;
}

static size_t method_backlog(struct caller *caller)
{
	(void)caller;
	return 0;
}

static void method_want_input(struct caller *caller)
{
	(void)caller;
}

static void method_progress(struct caller *caller, const json_t *progress)
{
	(void)caller, (void)progress;
}

static const struct caller_methods methods = {
	.accepted = method_accepted,
	.output = method_output,
	.backlog = method_backlog,
	.want_input = method_want_input,
	.progress = method_progress,
	.finish = method_finish,
};

static struct mcp_call *transport_call(struct mcp_session *session, struct mcp_request *request,
				       const char *operation, const json_t *params)
{
	struct visit *visit = visit_of(session);
	struct visit_call *call = calloc(1, sizeof(*call));

	if (!call)
		return NULL;
	call->call.request = request;
	call->visit = visit;
	call->loop = exchange_loop(visit->exchange);
	call->caller = (struct caller){ .methods = &methods,
					.uid = geteuid(),
					.gid = getegid(),
					.principal = *exchange_principal(visit->exchange) };
	list_append(&visit->calls, &call->link);
	operation_call(exchange_service(visit->exchange), operation, params, &call->caller);
	return &call->call;
}

static void transport_drop(struct mcp_call *dropped)
{
	struct visit_call *call = CONTAINER_OF(dropped, struct visit_call, call);

	if (!call->is_finished)
		caller_leave(&call->caller);
}

/* Takes over event. */
static void visit_write(struct visit *visit, struct buffer *event)
{
	exchange_events_begin(visit->exchange);
	exchange_stream_write(visit->exchange, buffer_front(event), buffer_size(event));
	visit->written_us = clock_steady_us();
	buffer_clear(event);
}

static void transport_send(struct mcp_session *session, const json_t *message)
{
	struct visit *visit = visit_of(session);
	struct buffer event = { 0 };
	AUTO(free) char *line = NULL;

	if (!json_object_get(message, "method")) {
		json_decref(visit->response);
		visit->response = json_incref((json_t *)message);
		if (!exchange_is_streaming(visit->exchange))
			return;
	}
	if (session->is_mute)
		return;
	line = json_dumps(message, JSON_COMPACT);
	if (!line || text_add(&event, "event: message\ndata: %s\n\n", line) < 0)
		visit->is_broken = true;
	visit_write(visit, &event);
}

/* An event's id lets the client resume a broken stream. Earlier versions have no empty events. */
static void transport_accepted(struct mcp_session *session, const json_t *id)
{
	AUTO(free) char *name = json_dumps(id, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
	struct buffer event = { 0 };

	if (session->is_mute)
		return;
	if (name && session->terms.version >= MCP_2025_11_25)
		text_add(&event, "id: %llx/%s\ndata: \n\n", (unsigned long long)clock_wall_us(), name);
	else
		text_add(&event, ": accepted\n\n");
	visit_write(visit_of(session), &event);
}

static const struct mcp_transport transport = { transport_send, transport_call, transport_drop,
						transport_accepted };

static void visit_on_tick(void *data)
{
	struct visit *visit = data;
	struct buffer event = { 0 };

	if (!visit->session.is_mute && !visit->response &&
	    clock_steady_us() - visit->written_us > KEEP_ALIVE_US && exchange_is_streaming(visit->exchange) &&
	    text_add(&event, ": waiting\n\n") == 0)
		visit_write(visit, &event);
	mcp_tick(&visit->session);
	visit_settle(visit);
}

/* A message so malformed that it has no id is an HTTP error too. */
static void visit_reply(struct visit *visit)
{
	if (exchange_is_streaming(visit->exchange))
		exchange_stream_end(visit->exchange, !visit->is_broken);
	else if (!visit->response)
		exchange_reply(visit->exchange, 202, NULL, NULL, 0);
	else
		exchange_reply_json(visit->exchange,
				    json_is_null(json_object_get(visit->response, "id")) ? 400 : 200,
				    json_incref(visit->response));
}

/* The exchange holds the visit's memory, so it ends only once the scheduler has let go of every call. */
static void visit_settle(struct visit *visit)
{
	if (mcp_is_idle(&visit->session) && list_is_empty(&visit->calls)) {
		loop_timer_stop(&visit->timer);
		visit_reply(visit);
	} else if (!loop_timer_is_running(&visit->timer)) {
		loop_timer_start(&visit->timer, exchange_loop(visit->exchange), MCP_TICK_MS, visit_on_tick,
				 visit);
	}
}

/* The protocol says that a lost connection is no cancellation. */
static void visit_on_left(void *data)
{
	struct visit *visit = data;

	mcp_abandon(&visit->session, false);
	visit_settle(visit);
}

static void visit_clear(void *memory)
{
	struct visit *visit = memory;

	json_decref(visit->response);
}

/* Each of these refuses the exchange if it returns false or NULL. */
static bool headers_are_good(struct exchange *exchange)
{
	const char *version = exchange_header(exchange, "MCP-Protocol-Version");
	struct fault fault;

	if (!principal_is_bound(exchange_principal(exchange))) {
		fault_say(&fault, ACCESS_FORBIDDEN,
			  "MCP takes its context from the token, and this one is bound to none");
		fault_remedy(&fault, "make one with: workfs token create --context ID");
		exchange_fail(exchange, &fault);
		return false;
	}
	if (version && mcp_version_from_name(version) == MCP_UNINITIALIZED) {
		exchange_refuse(exchange, 400,
				"MCP-Protocol-Version \"%.32s\" is not one from 2024-11-05 to 2025-11-25",
				version);
		return false;
	}
	return true;
}

static bool terms_restore(struct exchange *exchange, struct mcp_terms *terms)
{
	const char *id = exchange_header(exchange, "Mcp-Session-Id");

	if (!id)
		exchange_refuse(exchange, 400, "Mcp-Session-Id is missing: send initialize first");
	else if (session_id_read(id, exchange_token(exchange), terms) < 0)
		exchange_refuse(exchange, 404, "this token has no such session: send initialize again");
	else
		return true;
	return false;
}

static struct visit *visit_new(struct exchange *exchange, bool initializes)
{
	static const struct exchange_hooks hooks = { .left = visit_on_left };
	const struct principal *principal = exchange_principal(exchange);
	const char *accept = exchange_header(exchange, "Accept");
	struct mcp_terms terms = { 0 };
	struct visit *visit;

	if (!headers_are_good(exchange) || (!initializes && !terms_restore(exchange, &terms)))
		return NULL;
	visit = exchange_alloc(exchange, sizeof(*visit), visit_clear);
	if (!visit)
		return NULL;
	visit->exchange = exchange;
	visit->session = (struct mcp_session){
		.transport = &transport,
		.context = principal->context,
		.may_write = principal->role >= ROLE_AGENT,
		.may_approve = principal->role >= ROLE_ADMIN,
		.is_shared = true,
		.is_mute = !accept || !strcasestr(accept, "text/event-stream"),
		.terms = terms,
	};
	mcp_session_init(&visit->session);
	list_init(&visit->calls);
	exchange_set_hooks(exchange, &hooks, visit);
	return visit;
}

static void visit_name_session(struct visit *visit)
{
	char id[SESSION_ID_SIZE];

	if (visit->session.terms.version != MCP_UNINITIALIZED &&
	    session_id_write(&visit->session.terms, exchange_token(visit->exchange), id) == 0)
		exchange_set_header(visit->exchange, "Mcp-Session-Id", "%s", id);
}

static void handle_post(struct exchange *exchange)
{
	size_t size;
	const char *body = exchange_body(exchange, &size);
	AUTO(json_decref) json_t *message = NULL;
	json_t *error = NULL;
	struct visit *visit;
	bool initializes;

	if (size > MCP_MESSAGE_MAX) {
		struct id_scan scan = { 0 };

		id_scan_add(&scan, body, size);
		exchange_reply_json(exchange, 413, mcp_refuse_large(&scan));
		return;
	}
	message = mcp_parse(body ? body : "", size, &error);
	if (!message) {
		exchange_reply_json(exchange, 400, error);
		return;
	}
	initializes = string_is(message, "method", "initialize");
	visit = visit_new(exchange, initializes);
	if (!visit)
		return;
	mcp_receive(&visit->session, message);
	if (initializes)
		visit_name_session(visit);
	visit_settle(visit);
}

/* There is no stream of the server's own, and a session has nothing to delete. */
static void handle_other(struct exchange *exchange)
{
	exchange_set_header(exchange, "Allow", "POST");
	exchange_refuse(exchange, 405, "send MCP messages with POST");
}

static void handle_get(struct exchange *exchange)
{
	const char *last = exchange_header(exchange, "Last-Event-ID");
	const char *slash = last && strlen(last) <= EVENT_ID_MAX ? strchr(last, '/') : NULL;
	AUTO(json_decref)
	json_t *id = slash ? json_loads(slash + 1, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL) : NULL;
	struct visit *visit;

	if (!id) {
		handle_other(exchange);
		return;
	}
	visit = visit_new(exchange, false);
	if (!visit)
		return;
	visit->session.is_mute = false;
	transport_accepted(&visit->session, id);
	mcp_resume(&visit->session, id);
	visit_settle(visit);
}

static json_t *word_error(int status, const struct fault *fault)
{
	return mcp_error(NULL, status >= 500 ? MCP_INTERNAL_ERROR : MCP_INVALID_REQUEST, "%s",
			 FAULT_MESSAGE(fault));
}

static const struct http_route routes[] = {
	{ .method = "POST", .pattern = "/mcp", .body = HTTP_BODY_BYTES, .handle = handle_post },
	{ .method = "GET", .pattern = "/mcp", .handle = handle_get },
	{ .method = "*", .pattern = "/mcp", .handle = handle_other },
	{ 0 },
};

const struct http_adapter mcp_adapter = { .routes = routes, .word_error = word_error };
