/* What stands between a request and its handler. Without a token, nothing is told about routes. */
#include <inttypes.h>
#include <string.h>

#include "api/http/internal.h"
#include "api/http/words.h"
#include "sched/peers/peer-auth.h"

#define ALLOW_SIZE 128
#define TOKEN_PROTOCOL "workfs.token."

static bool method_matches(const struct http_route *route, const char *method)
{
	return !strcmp(route->method, "*") || !strcmp(route->method, method) ||
	       (!strcmp(method, "HEAD") && !strcmp(route->method, "GET"));
}

static void allow_add(char allow[ALLOW_SIZE], const char *method)
{
	size_t used = strlen(allow);

	if (!strstr(allow, method))
		snprintf(allow + used, ALLOW_SIZE - used, "%s%s%s", used ? ", " : "", method,
			 strcmp(method, "GET") ? "" : ", HEAD");
}

/* Without a route, allow gets the methods that the path has. */
static void route_find(struct exchange *exchange, char allow[ALLOW_SIZE])
{
	for (const struct http_adapter *const *adapter = exchange->server->adapters; *adapter; adapter++) {
		for (const struct http_route *route = (*adapter)->routes; route->pattern; route++) {
			if (!target_match(&exchange->target, route->pattern))
				continue;
			exchange->adapter = *adapter;
			if (method_matches(route, exchange->method)) {
				exchange->route = route;
				return;
			}
			allow_add(allow, route->method);
		}
	}
}

int64_t admission_body_limit(const struct exchange *exchange)
{
	const struct http_config *config = exchange->server->config;

	if (exchange->route->is_open && config->max_body_bytes > (int64_t)PEER_AUTH_BODY_MAX)
		return (int64_t)PEER_AUTH_BODY_MAX;
	if (exchange->route->body != HTTP_BODY_STREAM)
		return config->max_body_bytes;
	return config->max_upload_bytes ?: INT64_MAX;
}

/* Ignoring either of these would replace a file with what its sender did not mean. */
static bool body_is_encoded(const struct exchange *exchange)
{
	const char *coding = exchange_header(exchange, "Content-Encoding");

	return exchange->body_length != 0 && coding && coding[0] && strcasecmp(coding, "identity") != 0;
}

static bool condition_is_unjudged(const struct exchange *exchange)
{
	return !strcmp(exchange->method, "POST") && exchange_header(exchange, "If-Match");
}

static void admit(struct exchange *exchange)
{
	char allow[ALLOW_SIZE] = "";

	if (exchange->target_fault) {
		exchange_fail(exchange, exchange->target_fault);
	} else if (!exchange->adapter) {
		exchange_refuse(exchange, 404, "there is no route \"%.200s\"", exchange->target.path);
	} else if (!exchange->route) {
		route_find(exchange, allow);
		exchange_set_header(exchange, "Allow", "%s", allow);
		exchange_refuse(exchange, 405, "this route takes %s, not %.20s", allow, exchange->method);
	} else if (exchange->body_length > admission_body_limit(exchange)) {
		exchange_refuse(exchange, 413, "the body is larger than the limit of %" PRId64 " bytes",
				admission_body_limit(exchange));
	} else if (!exchange->route->is_proxy && body_is_encoded(exchange)) {
		exchange_set_header(exchange, "Accept-Encoding", "identity");
		exchange_refuse(exchange, 415,
				"workfs decodes no Content-Encoding, so send the body as it is");
	} else if (!exchange->route->is_proxy && condition_is_unjudged(exchange)) {
		exchange_refuse(exchange, 400, "no POST route checks If-Match, so nothing was done");
	} else {
		exchange->stage = STAGE_ADMITTED;
		exchange_kick(exchange);
	}
}

static void admission_on_token_end(void *data, const struct fault *fault)
{
	struct exchange *exchange = data;

	if (exchange->conn && exchange->is_queued)
		conn_drop(exchange->conn);
	else if (exchange->conn)
		reply_interrupt(exchange->conn, fault->code == ACCESS_UNKNOWN ? 401 : 503, "%s", fault->text);
}

static void admission_on_token(void *data, const struct principal *principal, const struct fault *fault)
{
	struct exchange *exchange = data;

	if (!principal) {
		exchange_fail_as(exchange, fault->code == ACCESS_UNKNOWN ? 401 : 503, fault);
		return;
	}
	exchange->principal = *principal;
	exchange->has_principal = true;
	if (!capacity_take_place(exchange))
		return;
	token_watch_start(&exchange->token_watch, exchange->server->service, principal,
			  admission_on_token_end, exchange);
	admit(exchange);
}

/* The subprotocols are the only header of a WebSocket that a browser lets a page set. */
static const char *token_from_protocols(struct exchange *exchange)
{
	const size_t skipped = strlen(TOKEN_PROTOCOL);
	const char *header = NULL, *word;
	size_t size;

	while ((header = exchange_header_after(exchange, "Sec-WebSocket-Protocol", header))) {
		for (const char *list = header; (word = words_next(&list, &size));) {
			char *token;

			if (strncmp(word, TOKEN_PROTOCOL, skipped) != 0)
				continue;
			token = exchange_alloc(exchange, size - skipped + 1, NULL);
			return token ? memcpy(token, word + skipped, size - skipped) : NULL;
		}
	}
	return NULL;
}

/* On a path that is no adapter's, any one's header will do to be told so. */
static const char *token_find(struct exchange *exchange)
{
	const char *text = exchange_header(exchange, "Authorization");

	if (text && !strncasecmp(text, "Bearer ", 7))
		return text + 7 + strspn(text + 7, " ");
	for (const struct http_adapter *const *adapter = exchange->server->adapters; *adapter; adapter++) {
		const char *const *names = (*adapter)->token_headers;

		if (exchange->adapter && exchange->adapter != *adapter)
			continue;
		for (size_t i = 0; i < COUNT_OF((*adapter)->token_headers) && names[i]; i++) {
			text = exchange_header(exchange, names[i]);
			if (text && text[0])
				return text;
		}
	}
	return token_from_protocols(exchange);
}

/* Refuses whatever a proxy in front might frame in another way than we do. */
static bool framing_passes(struct exchange *exchange)
{
	const char *length = exchange_header(exchange, "Content-Length");
	const char *coding = exchange_header(exchange, "Transfer-Encoding");

	exchange->body_length = -1;
	if ((length && (coding || exchange_header_after(exchange, "Content-Length", length))) ||
	    (coding && exchange_header_after(exchange, "Transfer-Encoding", coding)))
		exchange_refuse(exchange, 400, "the request gives its body's length in more than one way");
	else if (coding && strcasecmp(coding, "chunked") != 0)
		exchange_refuse(exchange, 501, "the only Transfer-Encoding is \"chunked\"");
	else if (length && (!length[0] || length[strspn(length, "0123456789")]))
		exchange_refuse(exchange, 400, "the Content-Length is not a number");
	else if (!coding)
		exchange->body_length = length ? strtoll(length, NULL, 10) : 0;
	return exchange->stage != STAGE_ENDED;
}

static bool sizes_pass(struct exchange *exchange, const char *target)
{
	const struct http_config *config = exchange->server->config;

	if ((int64_t)strlen(target) > config->max_url_bytes)
		exchange_refuse(exchange, 414, "the URL is longer than the limit of %" PRId64 " bytes",
				config->max_url_bytes);
	else if ((int64_t)buffer_size(&exchange->request_headers) > config->max_header_bytes)
		exchange_refuse(exchange, 431, "the headers are larger than the limit of %" PRId64 " bytes",
				config->max_header_bytes);
	return exchange->stage != STAGE_ENDED;
}

static void preflight_reply(struct exchange *exchange)
{
	const char *headers = exchange_header(exchange, "Access-Control-Request-Headers");

	exchange_set_header(exchange, "Access-Control-Allow-Methods", "GET, HEAD, POST, PUT, PATCH, DELETE");
	exchange_set_header(exchange, "Access-Control-Allow-Headers", "%.1024s", headers ?: "Authorization");
	exchange_set_header(exchange, "Access-Control-Max-Age", "600");
	exchange_reply(exchange, 204, NULL, NULL, 0);
}

static bool origin_passes(struct exchange *exchange)
{
	const char *origin = exchange_header(exchange, "Origin");
	char **listed = exchange->server->config->origins;

	if (*listed)
		exchange_set_header(exchange, "Vary", "Origin");
	if (!origin)
		return true;
	while (*listed && strcasecmp(*listed, origin) != 0)
		listed++;
	if (!*listed || exchange_header_after(exchange, "Origin", origin)) {
		exchange_refuse(exchange, 403,
				"the origin \"%.200s\" is not in \"http.origins\" of workfs.json", origin);
		return false;
	}
	exchange_set_header(exchange, "Access-Control-Allow-Origin", "%s", origin);
	exchange_set_header(exchange, "Access-Control-Expose-Headers", "*");
	if (!strcmp(exchange->method, "OPTIONS") &&
	    exchange_header(exchange, "Access-Control-Request-Method"))
		preflight_reply(exchange);
	return exchange->stage != STAGE_ENDED;
}

/* A node that is stopping is still alive, and says so. */
static bool stop_passes(struct exchange *exchange)
{
	if (!exchange->server->is_stopping)
		return true;
	exchange_set_header(exchange, "Connection", "close");
	if (!exchange->route || !exchange->adapter->ignores_load)
		exchange_refuse(exchange, 503, "the daemon is stopping");
	return exchange->stage != STAGE_ENDED;
}

/* A fault is kept until the token has been checked. */
static bool target_passes(struct exchange *exchange, const char *target)
{
	char allow[ALLOW_SIZE] = "";
	struct fault fault;

	if (target_parse(&exchange->target, target, &fault) == 0) {
		route_find(exchange, allow);
		return true;
	}
	exchange->target_fault = exchange_alloc(exchange, sizeof(fault), NULL);
	if (exchange->target_fault)
		*exchange->target_fault = fault;
	return exchange->target_fault;
}

void admission_start(struct exchange *exchange)
{
	AUTO(free) char *target = TAKE(exchange->conn->target);

	if (!framing_passes(exchange) || !sizes_pass(exchange, target) || !target_passes(exchange, target) ||
	    !origin_passes(exchange) || !stop_passes(exchange))
		return;
	if (exchange->route && exchange->route->is_open) {
		admit(exchange);
		return;
	}
	exchange->stage = STAGE_CHECKING;
	exchange->token = token_find(exchange);
	token_check(&exchange->token_check, exchange->server->service, exchange->token, admission_on_token,
		    exchange);
}
