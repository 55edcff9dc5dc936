/*
 * Both libraries want to call us, so the thread takes turns: inside each of libmicrohttpd's calls it runs
 * libcurl until that has taken the piece, or given one. Neither side is read faster than the other is
 * written.
 */
#include "sched/proxy/forward.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "sched/egress/inject.h"

#define BLOCK_SIZE (64 << 10)
/* Of a reply that comes while the request is still being sent, when it can't yet be passed on. */
#define EARLY_REPLY_LIMIT (1 << 20)

struct forward *forward_new(struct proxy *proxy, struct MHD_Connection *connection, const char *uri)
{
	struct forward *forward = calloc(1, sizeof(*forward) + strlen(uri) + 1);

	if (!forward)
		return NULL;
	forward->route.proxy = proxy;
	forward->route.started_us = clock_steady_us();
	forward->connection = connection;
	memcpy(forward->uri, uri, strlen(uri) + 1);
	return forward;
}

/* libcurl's errors may quote the server, which may quote the secret. */
static void redact_reason(struct forward *forward)
{
	AUTO(free) char *clean = NULL;
	struct fault fault;

	if (!forward->injection || !forward->route.reason[0])
		return;
	injection_reply_header(forward->injection, "", forward->route.reason, &clean, &fault);
	route_note(&forward->route, "%s", clean ?: "the request failed");
}

void forward_free(struct forward *forward)
{
	if (forward->route.target && !forward->route.verdict && !forward->has_reply) {
		route_fail(&forward->route, 400, "the job did not finish its request");
		forward->route.is_hung_up = true;
	}
	forward_git_free(forward);
	redact_reason(forward);
	route_report(&forward->route);
	transfer_close(&forward->transfer);
	curl_slist_free_all(forward->headers);
	if (forward->injection)
		injection_free(forward->injection);
	buffer_clear(&forward->reply);
	free(forward->path);
	free(forward);
}

static int read_absolute_uri(struct forward *forward)
{
	struct route *route = &forward->route;
	const char *authority, *rest;

	route->is_tls = !strncasecmp(forward->uri, "https://", 8);
	if (!route->is_tls && strncasecmp(forward->uri, "http://", 7) != 0)
		return route_refuse(route, 400, "this is a proxy: send CONNECT, or a whole http:// URL");
	authority = forward->uri + (route->is_tls ? 8 : 7);
	rest = authority + strcspn(authority, "/?");
	/* Some clients leave a user's name in, besides sending it as a header. */
	for (const char *at; (at = memchr(authority, '@', rest - authority));)
		authority = at + 1;
	if (!route_parse_authority(authority, rest - authority, route->is_tls ? 443 : 80, route->host,
				   &route->port))
		return route_refuse(route, 400, "the URL's host or port is malformed");
	if (*rest != '/' && asprintf(&forward->path, "/%s", rest) < 0) {
		forward->path = NULL;
		return route_fail(route, 502, "the proxy ran out of memory");
	}
	route->target = forward->path ?: rest;
	return 0;
}

static int check_target(struct route *route)
{
	bool is_clean = route->target[0] == '/';

	for (const unsigned char *c = (const unsigned char *)route->target; *c; c++)
		is_clean &= *c > ' ' && *c != 0x7f && *c != '#';
	return is_clean ? 0 : route_refuse(route, 400, "the request's path is malformed");
}

static size_t on_body_wanted(char *out, size_t size, size_t count, void *data)
{
	struct forward *forward = data;
	size_t taken = forward->piece_size < size * count ? forward->piece_size : size * count;

	if (!taken) {
		forward->is_starved = true;
		return forward->is_body_ended ? 0 : CURL_READFUNC_PAUSE;
	}
	memcpy(out, forward->piece, taken);
	forward->piece += taken;
	forward->piece_size -= taken;
	forward->route.sent += taken;
	return taken;
}

static size_t on_reply_line(char *line, size_t size, size_t count, void *data)
{
	struct forward *forward = data;
	long status = 0;

	curl_easy_getinfo(forward->transfer.curl, CURLINFO_RESPONSE_CODE, &status);
	if (status >= 200 && count && (line[0] == '\r' || line[0] == '\n')) {
		forward->has_reply = true;
		forward->route.status = status;
	}
	return size * count;
}

static size_t on_reply_body(char *piece, size_t size, size_t count, void *data)
{
	struct forward *forward = data;
	int r;

	if (!forward->is_body_ended && buffer_size(&forward->reply) > EARLY_REPLY_LIMIT)
		r = route_fail(&forward->route, 502,
			       "the server sent over 1 MiB before the request had ended");
	else if (forward->injection)
		r = injection_reply_body(forward->injection, piece, size * count, &forward->reply);
	else
		r = buffer_append(&forward->reply, piece, size * count);
	return r < 0 ? 0 : size * count;
}

/* Begins the injection, and gives the target to send. */
static int make_target(struct forward *forward, char **ret)
{
	struct route *route = &forward->route;
	const char *query = strchr(route->target, '?');
	AUTO(free) char *path = strndup(route->target, strcspn(route->target, "?"));
	AUTO(free) char *changed = NULL;
	struct inject_target target = { route->is_tls, route->host, route->port, route->method, path };
	char origin[HOST_SIZE + 32] = "";
	struct fault fault;

	if (!path)
		return route_fail(route, 502, "the proxy ran out of memory");
	if (injection_begin(route->proxy->injector, &target, &forward->injection, &fault) < 0 ||
	    (forward->injection && query &&
	     injection_query(forward->injection, query + 1, &changed, &fault) < 0))
		return route_fail(route, 502, "%s", FAULT_MESSAGE(&fault));
	if (route->upstream && !route->is_tls)
		snprintf(origin, sizeof(origin), strchr(route->host, ':') ? "http://[%s]:%d" : "http://%s:%d",
			 route->host, route->port);
	if (asprintf(ret, "%s%s%s%s", origin, path, changed ? "?" : "", changed ?: query ?: "") >= 0)
		return 0;
	*ret = NULL;
	return route_fail(route, 502, "the proxy ran out of memory");
}

static int set_request(struct forward *forward, const char *target)
{
	CURL *curl = forward->transfer.curl;
	CURLcode r = curl_easy_setopt(curl, CURLOPT_REQUEST_TARGET, target);

	if (!strcmp(forward->route.method, "HEAD")) {
		forward->body_size = 0;
		r = r ?: curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
	} else if (forward->body_size ||
		   MHD_lookup_connection_value(forward->connection, MHD_HEADER_KIND, "Content-Length")) {
		r = r ?: curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
		r = r ?: curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)forward->body_size);
	}
	r = r ?: curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, forward->route.method);
	r = r ?: curl_easy_setopt(curl, CURLOPT_HTTPHEADER, forward->headers);
	r = r ?: curl_easy_setopt(curl, CURLOPT_READFUNCTION, on_body_wanted);
	r = r ?: curl_easy_setopt(curl, CURLOPT_READDATA, forward);
	r = r ?: curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_reply_line);
	r = r ?: curl_easy_setopt(curl, CURLOPT_HEADERDATA, forward);
	r = r ?: curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_reply_body);
	r = r ?: curl_easy_setopt(curl, CURLOPT_WRITEDATA, forward);
	return r ? route_fail(&forward->route, 502, "can't set up libcurl: %s", curl_easy_strerror(r)) : 0;
}

static void forward_open(struct forward *forward, struct upstream_link *link)
{
	AUTO(free) char *target = NULL;
	int r = make_target(forward, &target);

	r = r ?: forward_copy_headers(forward);
	r = r ?: transfer_open(&forward->transfer, &forward->route, link);
	r = r ?: set_request(forward, target);
	if (r == 0)
		forward->route.injection = forward->injection;
}

void forward_start(struct forward *forward, const char *method, const struct route *tunnel,
		   struct upstream_link *link)
{
	struct route *route = &forward->route;
	int r = 0;

	if (tunnel) {
		*route = *tunnel;
		route->started_us = clock_steady_us();
		route->target = forward->uri;
	}
	route->method = method;
	if (!tunnel)
		r = read_absolute_uri(forward);
	r = r ?: check_target(route);
	r = r ?: route_check_request(route);
	r = r ?: forward_check_headers(forward);
	r = r ?: forward_git_start(forward);
	if (!tunnel)
		r = r ?: route_resolve(route);
	if (r == 0)
		forward_open(forward, link);
}

/* libcurl sends no more once the server has said no. */
static bool is_rejected(const struct forward *forward)
{
	return forward->has_reply && forward->route.status >= 300;
}

static bool has_sent_piece(void *data)
{
	const struct forward *forward = data;

	return forward->is_starved || is_rejected(forward) ||
	       (int64_t)forward->route.sent == forward->body_size;
}

static void resume_sending(struct forward *forward)
{
	if (!forward->is_starved || forward->transfer.is_done)
		return;
	forward->is_starved = false;
	curl_easy_pause(forward->transfer.curl, CURLPAUSE_CONT);
}

void forward_pass(struct forward *forward, const char *data, size_t size)
{
	if (forward->route.verdict || is_rejected(forward))
		return;
	forward->piece = data;
	forward->piece_size = size;
	resume_sending(forward);
	transfer_run(&forward->transfer, has_sent_piece, forward);
	forward->piece_size = 0;
}

void forward_send(struct forward *forward, const char *data, size_t size)
{
	if (forward->hold && !forward->route.verdict)
		forward_git_send(forward, data, size);
	else
		forward_pass(forward, data, size);
}

static bool has_reply(void *data)
{
	return ((const struct forward *)data)->has_reply;
}

static bool has_reply_bytes(void *data)
{
	return buffer_size(&((const struct forward *)data)->reply) > 0;
}

struct fetch {
	const struct buffer *reply;
	size_t limit;
};

static bool has_fetched_enough(void *data)
{
	const struct fetch *fetch = data;

	return buffer_size(fetch->reply) >= fetch->limit;
}

void forward_fetch(struct forward *forward, const struct route *push, struct upstream_link *link,
		   const struct buffer *body, size_t limit)
{
	forward->route = *push;
	forward->route.target = forward->uri;
	forward->route.injection = NULL;
	forward->route.started_us = clock_steady_us();
	forward->is_own = forward->is_body_ended = true;
	forward->piece = buffer_front(body);
	forward->piece_size = buffer_size(body);
	forward->body_size = (int64_t)buffer_size(body);
	if (route_check_request(&forward->route) == 0)
		forward_open(forward, link);
	if (!forward->route.verdict)
		transfer_run(&forward->transfer, has_fetched_enough,
			     &(struct fetch){ &forward->reply, limit });
	if (forward->injection && forward->transfer.is_done && !forward->route.verdict)
		injection_reply_end(forward->injection, &forward->reply);
}

static ssize_t on_reply_wanted(void *data, uint64_t offset, char *out, size_t size)
{
	struct forward *forward = data;
	struct buffer *reply = &forward->reply;
	int r = transfer_run(&forward->transfer, has_reply_bytes, forward);

	(void)offset;
	if (r == 0 && forward->transfer.is_done && !forward->is_reply_ended) {
		forward->is_reply_ended = true;
		r = forward->injection ? injection_reply_end(forward->injection, reply) : 0;
	}
	if (r == -ECANCELED || !buffer_size(reply))
		return r < 0 ? MHD_CONTENT_READER_END_WITH_ERROR : MHD_CONTENT_READER_END_OF_STREAM;
	size = size < buffer_size(reply) ? size : buffer_size(reply);
	memcpy(out, buffer_front(reply), size);
	buffer_consume(reply, size);
	forward->route.received += size;
	return (ssize_t)size;
}

/* That of the body which a GET would have brought, if the server has named it. Otherwise -1. */
static curl_off_t omitted_body_size(CURL *curl)
{
	struct curl_header *header;
	size_t digits;

	if (curl_easy_header(curl, "Content-Length", 0, CURLH_HEADER, -1, &header) != CURLHE_OK)
		return -1;
	digits = strspn(header->value, "0123456789");
	return digits > 0 && digits <= 18 && !header->value[digits] ? strtoll(header->value, NULL, 10) : -1;
}

static struct MHD_Response *make_reply(struct forward *forward)
{
	bool omits_body =
		forward->route.status == MHD_HTTP_NOT_MODIFIED || !strcmp(forward->route.method, "HEAD");
	struct MHD_Response *response;
	curl_off_t size = -1;

	/* libmicrohttpd gives a 204 no length, as RFC 9110 demands. */
	if (forward->route.status == MHD_HTTP_NO_CONTENT)
		size = 0;
	else if (omits_body)
		size = omitted_body_size(forward->transfer.curl);
	else
		curl_easy_getinfo(forward->transfer.curl, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
	response = MHD_create_response_from_callback(size < 0 ? MHD_SIZE_UNKNOWN : (uint64_t)size, BLOCK_SIZE,
						     on_reply_wanted, forward, NULL);
	/* Otherwise libmicrohttpd 0.9.75 sends a last chunk, which the job takes for its next reply. */
	if (response && size < 0 && omits_body)
		MHD_set_response_options(response, MHD_RF_HTTP_1_0_COMPATIBLE_STRICT, MHD_RO_END);
	if (response && forward_copy_reply_headers(forward, response) < 0)
		MHD_destroy_response(TAKE(response));
	return response;
}

static struct MHD_Response *make_refusal(struct forward *forward)
{
	struct route *route = &forward->route;
	char text[sizeof(route->reason) + 16];
	const char *type = "text/plain", *body = text;
	struct MHD_Response *response;
	size_t size;

	if (!route->verdict)
		route_fail(route, 502, "the server's reply could not be passed on");
	if (forward->has_reply)
		route->status = 502;
	redact_reason(forward);
	size = snprintf(text, sizeof(text), "workfs: %s\n", route->reason);
	if (route->status == MHD_HTTP_OK) {
		type = "application/x-git-receive-pack-result";
		body = buffer_front(&forward->reply);
		size = buffer_size(&forward->reply);
	}
	response = MHD_create_response_from_buffer(size, (void *)body, MHD_RESPMEM_MUST_COPY);
	if (response) {
		MHD_add_response_header(response, "Content-Type", type);
		MHD_add_response_header(response, "Workfs-Reason", route->reason);
	}
	return response;
}

enum MHD_Result forward_answer(struct forward *forward)
{
	struct MHD_Response *response = NULL;
	enum MHD_Result result;

	if (forward->hold && !forward->route.verdict)
		forward_git_end(forward);
	forward->is_body_ended = true;
	if (!forward->route.verdict) {
		resume_sending(forward);
		transfer_run(&forward->transfer, has_reply, forward);
	}
	if (!forward->route.verdict && forward->has_reply)
		response = make_reply(forward);
	response = response ?: make_refusal(forward);
	if (!response)
		return MHD_NO;
	result = MHD_queue_response(forward->connection, forward->route.status, response);
	MHD_destroy_response(response);
	return result;
}
