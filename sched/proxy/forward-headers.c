/* Decides which headers pass, each way. Each side's library frames the message anew. */
#include <stdio.h>
#include <string.h>

#include "sched/egress/inject.h"
#include "sched/proxy/forward.h"

#define TOKEN_CHARACTERS "!#$%&'*+-.^_`|~0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* RFC 9110, 7.6.1, and those about framing. */
#define HOP_HEADERS                                                                                          \
	"Connection,Keep-Alive,Proxy-Connection,Proxy-Authenticate,Proxy-Authorization,TE,Trailer,"          \
	"Transfer-Encoding,Upgrade,HTTP2-Settings,Content-Length,Expect"

/* Many servers act on the method that one of these names. */
#define METHOD_HEADERS "X-HTTP-Method-Override,X-HTTP-Method,X-Method-Override"

/* What a push's headers say that is untrue of the proxy's own fetch. */
#define PUSH_HEADERS "Content-Type,Content-Encoding,Accept,Accept-Encoding,Git-Protocol"

static bool is_token(const char *text)
{
	return text[0] && !text[strspn(text, TOKEN_CHARACTERS)];
}

static bool list_has(const char *list, const char *name)
{
	while (list && *list) {
		size_t size = strcspn(list, ", \t");

		if (size == strlen(name) && !strncasecmp(list, name, size))
			return true;
		list += size + strspn(list + size, ", \t");
	}
	return false;
}

static const char *request_header(const struct forward *forward, const char *name)
{
	return MHD_lookup_connection_value(forward->connection, MHD_HEADER_KIND, name);
}

/* Some servers read "_" as "-". */
static bool list_has_alike(const char *list, const char *name)
{
	char plain[32];

	snprintf(plain, sizeof(plain), "%s", name);
	for (char *c = plain; (c = strchr(c, '_'));)
		*c = '-';
	return list_has(list, plain);
}

static enum MHD_Result check_header(void *data, enum MHD_ValueKind kind, const char *name, const char *value)
{
	struct route *route = data;
	char host[HOST_SIZE];
	int port;

	(void)kind;
	if (!is_token(name) || !value || strpbrk(value, "\r\n"))
		route_refuse(route, 400, "the request has a malformed header");
	else if (!strcasecmp(name, "Host") &&
		 (!route_parse_authority(value, strlen(value), route->port, host, &port) ||
		  strcmp(host, route->host) != 0 || port != route->port))
		route_refuse(route, 403, "the Host header names another server than %s port %d", route->host,
			     route->port);
	else if (!strcasecmp(name, "Transfer-Encoding") && strcasecmp(value, "chunked") != 0)
		route_refuse(route, 501, "the proxy knows no transfer coding but chunked");
	else if (list_has_alike(METHOD_HEADERS, name))
		route_check_other_method(route, value);
	/* An offer of HTTP/2 may simply be ignored. */
	else if (!strcasecmp(name, "Upgrade") && strcasecmp(value, "h2c") != 0)
		route_refuse(
			route, 501,
			"the proxy can't upgrade a connection whose requests it reads (a WebSocket needs a "
			"CONNECT to a host in web_access.allowed_domains that has no credential)");
	return route->verdict ? MHD_NO : MHD_YES;
}

int forward_check_headers(struct forward *forward)
{
	const char *length = request_header(forward, "Content-Length");
	struct route *route = &forward->route;

	if (!is_token(route->method))
		return route_refuse(route, 400, "the request's method is malformed");
	/* Its reply would show the request's headers, the upstream proxy's password among them. */
	if (!strcasecmp(route->method, "TRACE") || !strcasecmp(route->method, "CONNECT"))
		return route_refuse(route, 405, "the proxy does not pass on a %s request", route->method);
	MHD_get_connection_values(forward->connection, MHD_HEADER_KIND, check_header, route);
	if (request_header(forward, "Transfer-Encoding"))
		forward->body_size = -1;
	else if (length)
		forward->body_size = strtoll(length, NULL, 10);
	return route->verdict ? -EACCES : 0;
}

static int add_line(struct forward *forward, const char *line)
{
	struct curl_slist *list = line ? curl_slist_append(forward->headers, line) : NULL;

	if (!list)
		return route_fail(&forward->route, 502, "the proxy ran out of memory");
	forward->headers = list;
	return 0;
}

static enum MHD_Result copy_header(void *data, enum MHD_ValueKind kind, const char *name, const char *value)
{
	struct forward *forward = data;
	AUTO(free) char *changed = NULL;
	AUTO(free) char *line = NULL;
	struct fault fault;

	(void)kind;
	if (list_has(HOP_HEADERS, name) || list_has(request_header(forward, "Connection"), name))
		return MHD_YES;
	if ((forward->hold && list_has_alike("Content-Encoding", name)) ||
	    (forward->is_own && list_has_alike(PUSH_HEADERS, name)))
		return MHD_YES;
	if (forward->injection) {
		if (injection_header(forward->injection, name, value, &changed, &fault) < 0) {
			route_fail(&forward->route, 502, "%s", FAULT_MESSAGE(&fault));
			return MHD_NO;
		}
		if (!changed)
			return MHD_YES;
		value = changed;
	}
	/* "Name;" is how libcurl spells an empty header. */
	if (asprintf(&line, "%s%s%s", name, value[0] ? ": " : ";", value) < 0)
		line = NULL;
	return add_line(forward, line) < 0 ? MHD_NO : MHD_YES;
}

int forward_copy_headers(struct forward *forward)
{
	const char *const *added;

	MHD_get_connection_values(forward->connection, MHD_HEADER_KIND, copy_header, forward);
	added = forward->injection ? injection_headers(forward->injection) : NULL;
	for (; added && *added; added++)
		add_line(forward, *added);
	if (forward->is_own) {
		add_line(forward, "Content-Type: application/x-git-upload-pack-request");
		add_line(forward, "Accept: application/x-git-upload-pack-result");
	}
	/* These stop libcurl from adding its own. */
	add_line(forward, "Expect:");
	add_line(forward, "Accept:");
	return forward->route.verdict ? -EIO : 0;
}

static bool is_reply_hop(CURL *curl, const char *name)
{
	struct curl_header *header;

	for (size_t i = 0; curl_easy_header(curl, "Connection", i, CURLH_HEADER, -1, &header) == CURLHE_OK;
	     i++)
		if (list_has(header->value, name))
			return true;
	return list_has(HOP_HEADERS, name);
}

static int copy_reply_header(struct forward *forward, const char *name, const char *value,
			     struct MHD_Response *response)
{
	AUTO(free) char *clean_name = NULL;
	AUTO(free) char *clean_value = NULL;
	struct fault fault;

	if (!strcasecmp(name, "Transfer-Encoding") && strcasecmp(value, "chunked") != 0)
		return route_fail(&forward->route, 502,
				  "the server used a transfer coding other than chunked");
	if (is_reply_hop(forward->transfer.curl, name))
		return 0;
	if (forward->injection &&
	    (injection_reply_header(forward->injection, "", name, &clean_name, &fault) < 0 ||
	     injection_reply_header(forward->injection, name, value, &clean_value, &fault) < 0))
		return route_fail(&forward->route, 502, "%s", FAULT_MESSAGE(&fault));
	value = clean_value ?: value;
	/* libmicrohttpd leaves out a malformed header, and takes an empty one only as a space. */
	MHD_add_response_header(response, clean_name ?: name, value[0] && value[0] != '\r' ? value : " ");
	return 0;
}

int forward_copy_reply_headers(struct forward *forward, struct MHD_Response *response)
{
	struct curl_header *header = NULL, place;
	int r = 0;

	/* libcurl reuses one struct for every answer, so the place is kept in a copy. */
	while (r == 0 && (header = curl_easy_nextheader(forward->transfer.curl, CURLH_HEADER, -1, header))) {
		place = *header;
		header = &place;
		r = copy_reply_header(forward, place.name, place.value, response);
	}
	return r;
}
