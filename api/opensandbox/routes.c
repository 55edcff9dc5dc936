#include "api/http/port-route.h"
#include "api/opensandbox/adapter.h"

#define EXECD_PORT 44772
#define EGRESS_PORT 18080

struct inner_route {
	adapter_handler *handle;
};

static void on_sandbox(struct exchange *exchange, void *data, const json_t *sandbox,
		       const struct fault *fault)
{
	const struct inner_route *route = exchange_route(exchange)->data;

	(void)data;
	if (adapter_is_live(exchange, sandbox, fault))
		route->handle(exchange, sandbox);
}

static void enter_sandbox(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .finish = on_sandbox };

	adapter_call(exchange, "profile.show", json_object(), &hooks, NULL);
}

static void ping(struct exchange *exchange, const json_t *sandbox)
{
	(void)sandbox;
	adapter_reply_empty(exchange);
}

static void refuse_unsupported(struct exchange *exchange)
{
	exchange_refuse(exchange, 501, "workfs does not support %.16s %.256s", exchange_method(exchange),
			exchange_path(exchange));
}

/* The SDK takes what answers on OpenSandbox's own two ports for the sandbox's word, so no job may. */
static void pass_to_port(struct exchange *exchange, const json_t *sandbox)
{
	int port = port_route_parse(exchange, exchange_value(exchange, "port"));

	(void)sandbox;
	if (port == EXECD_PORT || port == EGRESS_PORT)
		refuse_unsupported(exchange);
	else if (port > 0)
		port_route_start(exchange, adapter_sandbox(exchange), port);
}

static const char *error_code(int status)
{
	switch (status) {
	case 400:
		return "INVALID_REQUEST";
	case 401:
		return "UNAUTHORIZED";
	case 403:
		return "FORBIDDEN";
	case 404:
		return "NOT_FOUND";
	case 409:
		return "CONFLICT";
	case 413:
		return "TOO_LARGE";
	case 501:
		return "NOT_SUPPORTED";
	case 507:
		return "QUOTA_EXCEEDED";
	default:
		return status < 500 ? "INVALID_REQUEST" : "RUNTIME_ERROR";
	}
}

static json_t *word_error(int status, const struct fault *fault)
{
	return json_pack("{s:s, s:o}", "code", error_code(status), "message",
			 jsonx_string(FAULT_MESSAGE(fault)));
}

#define SANDBOX "/v1/sandboxes/{id}"
#define EXECD SANDBOX "/proxy/44772"
#define INSIDE(function) .handle = enter_sandbox, .data = (&(const struct inner_route){ function })
#define BATCH(kind) INSIDE(files_batch), .variant = BATCH_##kind

static const struct http_route routes[] = {
	{ "POST", "/v1/sandboxes", HTTP_BODY_JSON, .handle = lifecycle_create },
	{ "GET", "/v1/sandboxes", HTTP_BODY_NONE, .handle = lifecycle_list },
	{ "GET", SANDBOX, HTTP_BODY_NONE, INSIDE(lifecycle_describe) },
	{ "DELETE", SANDBOX, HTTP_BODY_NONE, INSIDE(lifecycle_kill) },
	{ "GET", SANDBOX "/endpoints/{port}", HTTP_BODY_NONE, INSIDE(lifecycle_endpoint) },
	{ "POST", SANDBOX "/renew-expiration", HTTP_BODY_JSON, INSIDE(lifecycle_renew) },
	{ "GET", EXECD "/ping", HTTP_BODY_NONE, INSIDE(ping) },
	{ "POST", EXECD "/command", HTTP_BODY_JSON, INSIDE(command_run) },
	{ "DELETE", EXECD "/command", HTTP_BODY_NONE, INSIDE(command_interrupt) },
	{ "GET", EXECD "/command/status/{job}", HTTP_BODY_NONE, INSIDE(command_status) },
	{ "GET", EXECD "/command/{job}/logs", HTTP_BODY_NONE, INSIDE(command_logs) },
	{ "POST", EXECD "/session", HTTP_BODY_JSON, INSIDE(session_create) },
	{ "POST", EXECD "/session/{session}/run", HTTP_BODY_JSON, INSIDE(session_run) },
	{ "DELETE", EXECD "/session/{session}", HTTP_BODY_NONE, INSIDE(session_delete) },
	{ "POST", EXECD "/pty", HTTP_BODY_JSON, INSIDE(session_create), .variant = SESSION_WITH_PTY },
	{ "GET", EXECD "/pty/{session}", HTTP_BODY_NONE, INSIDE(pty_open), .variant = PTY_STATUS },
	{ "DELETE", EXECD "/pty/{session}", HTTP_BODY_NONE, INSIDE(session_delete) },
	{ "GET", EXECD "/pty/{session}/ws", HTTP_BODY_NONE, INSIDE(pty_open), .variant = PTY_CONNECT },
	{ "GET", EXECD "/files/info", HTTP_BODY_NONE, BATCH(INFO) },
	{ "DELETE", EXECD "/files", HTTP_BODY_NONE, BATCH(DELETE_FILES) },
	{ "POST", EXECD "/files/permissions", HTTP_BODY_JSON, BATCH(CHMOD) },
	{ "POST", EXECD "/files/mv", HTTP_BODY_JSON, BATCH(MOVE) },
	{ "POST", EXECD "/files/replace", HTTP_BODY_JSON, BATCH(REPLACE) },
	{ "GET", EXECD "/files/search", HTTP_BODY_NONE, INSIDE(files_search) },
	{ "GET", EXECD "/files/download", HTTP_BODY_NONE, INSIDE(files_download) },
	{ "POST", EXECD "/files/upload", HTTP_BODY_STREAM, .handle = files_upload },
	{ "GET", EXECD "/directories/list", HTTP_BODY_NONE, INSIDE(folders_list) },
	{ "POST", EXECD "/directories", HTTP_BODY_JSON, BATCH(MKDIR) },
	{ "DELETE", EXECD "/directories", HTTP_BODY_NONE, BATCH(DELETE_FOLDERS) },
	{ "*", SANDBOX "/proxy/{port}/{path...}", HTTP_BODY_STREAM, INSIDE(pass_to_port), .is_proxy = true },
	{ "*", SANDBOX "/{rest...}", HTTP_BODY_NONE, .handle = refuse_unsupported },
	{ "*", "/v1/snapshots", HTTP_BODY_NONE, .handle = refuse_unsupported },
	{ "*", "/v1/snapshots/{rest...}", HTTP_BODY_NONE, .handle = refuse_unsupported },
	{ "*", "/v1/metrics/events", HTTP_BODY_NONE, .handle = refuse_unsupported },
	{ 0 },
};

const struct http_adapter opensandbox_adapter = {
	.routes = routes,
	.token_headers = { "OPEN-SANDBOX-API-KEY", "X-EXECD-ACCESS-TOKEN" },
	.word_error = word_error,
};
