#include "api/http/port-headers.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"

#define ALPHANUMERIC "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
#define TOKEN_ID_DIGITS 16

/* clang-format off */
static const char *const request_dropped[] = {
	"Connection", "Content-Length", "Expect", "Host", "HTTP2-Settings", "Keep-Alive", "Origin", "TE", "Trailer",
	"Transfer-Encoding", "Upgrade", "Sec-WebSocket-Protocol",
	/* Credentials, and what proxies that log people in add to a request. */
	"*Authorization", "Cookie*", "Proxy-*", "Referer", "Forwarded", "X-Forwarded-*", "X-Original-*",
	"X-Auth-Request-*", "X-Amzn-Oidc-*", "X-Goog-IAP-*", "X-Ms-Token-*", "X-Pomerium-*", "Cf-Access-*", NULL
};

/* Browsers keep gaining headers that act on a whole origin, so only those that are known to be safe pass. */
static const char *const reply_passed[] = {
	"Accept-Patch", "Accept-Post", "Accept-Ranges", "Allow", "Content-Digest", "Content-Disposition",
	"Content-Encoding", "Content-Language", "Content-Range", "Content-Type", "DAV", "ETag", "Grpc-*",
	"Last-Modified", "Lock-Token", "Mcp-*", "RateLimit*", "Retry-After", "Sec-WebSocket-*", "Server",
	"Server-Timing", "Vary", "X-*", NULL
};

/* Of those, the ones that are orders to a browser, or to a proxy in front. */
static const char *const reply_dropped[] = {
	"X-Accel-*", "X-Content-*", "X-Frame-Options", "X-LiteSpeed-*", "X-Permitted-*", "X-Reproxy-*", "X-*Send*file*",
	"X-WebKit-CSP*", "X-Workfs-*", NULL
};
/* clang-format on */

static bool name_is_in(const char *name, const char *const *patterns)
{
	while (*patterns && fnmatch(*patterns, name, FNM_CASEFOLD) != 0)
		patterns++;
	return *patterns;
}

static bool name_is_plain(const char *name)
{
	return name[0] && !name[strspn(name, ALPHANUMERIC "-_.")];
}

bool port_request_header_passes(const char *name)
{
	return name_is_plain(name) && !name_is_in(name, request_dropped);
}

bool port_reply_header_passes(const char *name)
{
	return name_is_plain(name) && name_is_in(name, reply_passed) && !name_is_in(name, reply_dropped);
}

bool port_text_has_token(const char *text)
{
	while ((text = strstr(text, "wfs_"))) {
		text += strlen("wfs_");
		if (strspn(text, "0123456789abcdef") == TOKEN_ID_DIGITS && text[TOKEN_ID_DIGITS] == '_')
			return true;
	}
	return false;
}

/* What follows the server's own address, if the URL begins with that; or else all of it. */
static const char *skip_own_address(const char *url, int port)
{
	static const char *const hosts[] = { "localhost", "127.0.0.1", "[::1]", "0.0.0.0" };
	char own[40];

	for (size_t i = 0; i < 2 * COUNT_OF(hosts); i++) {
		/* Port 80 may be left out. */
		int size = i % 2 && port == 80
				   ? snprintf(own, sizeof(own), "http://%s", hosts[i / 2])
				   : snprintf(own, sizeof(own), "http://%s:%d", hosts[i / 2], port);

		if (strncasecmp(url, own, size) == 0 && strchr("/?#", url[size]))
			return url + size;
	}
	return url;
}

/* Clients and proxies differ in what they decode, skip or take for a slash, so any two dots after one count.
 */
static bool path_may_climb(const char *path)
{
	int dots = -1; /* since the last slash; -1 once something else has come */

	for (const char *at = path; *at && *at != '?' && *at != '#'; at++) {
		char next = *at;

		if (!strncasecmp(at, "%2e", 3) || !strncasecmp(at, "%2f", 3) || !strncasecmp(at, "%5c", 3)) {
			next = (at[2] | 0x20) == 'e' ? '.' : '/';
			at += 2;
		}
		if (next == '/' || next == '\\')
			dots = 0;
		else if (next != '.')
			dots = -1;
		else if (dots >= 0 && ++dots == 2)
			return true;
	}
	return false;
}

/* How much of path a relative reference keeps, once its leading dots are skipped. -1: it climbs too far. */
static int base_size(const char *path, const char **reference)
{
	const char *slash = strrchr(path, '/');

	if (strchr("?#", **reference))
		return (int)strlen(path);
	while (slash && (!strncmp(*reference, "./", 2) || !strncmp(*reference, "../", 3))) {
		if ((*reference)[1] == '.')
			slash = memrchr(path, '/', slash - path);
		*reference = strchr(*reference, '/') + 1;
	}
	return slash ? (int)(slash - path) + 1 : -1;
}

char *port_location_resolve(const char *location, const char *path, int port)
{
	const char *rest = skip_own_address(location, port);
	AUTO(free) char *resolved = NULL;
	int size = 0;

	if (rest == location && (rest[strcspn(rest, ":/?#")] == ':' || !strncmp(rest, "//", 2)))
		return NULL;
	if (rest[0] != '/')
		size = rest == location ? base_size(path, &rest) : 1;
	if (size < 0 || asprintf(&resolved, "%.*s%s", size, path, rest) < 0) {
		resolved = NULL;
		return NULL;
	}
	return path_may_climb(resolved) ? NULL : TAKE(resolved);
}
