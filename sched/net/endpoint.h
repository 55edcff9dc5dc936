/*
 * A pattern for requests, as sources.json, credentials and grants spell it. It is always kept and sent as
 * this one string:
 *
 *     [METHOD[,METHOD...] ][https://|http://]HOST[:PORT][/PATH]
 *
 * The scheme is https unless given, and the port is the scheme's, or any for ":*". In HOST and PATH, a star
 * is any text. A PATH without one covers itself and all beneath it.
 *
 * In place of the methods it may have a git limit, "fetch" or "push:REF[,REF...]". PATH then names
 * repositories, as a remote's does, and only git's requests match: see git-request.h. Pure functions.
 */
#pragma once

#include "base/fault.h"
#include "sched/net/address.h"

#define ENDPOINT_SIZE_MAX 1024
#define ENDPOINT_TARGET_SIZE_MAX 16384

enum {
	ENDPOINT_ANY_PORT = 0,
	ENDPOINT_WEB_PORTS = -1, /* 80 and 443 */
};

/* Holds no pointer, so it may be copied and needs no freeing. */
struct endpoint {
	bool allows_https, allows_http;
	char host[HOST_SIZE]; /* as host_normalize gives it, but for stars */
	int port;
	unsigned methods;                 /* a bit for each; 0: any */
	char path[ENDPOINT_SIZE_MAX + 1]; /* decoded; empty: any */

	bool has_git_limit;
	char refs[ENDPOINT_SIZE_MAX + 1]; /* that may be pushed, with commas between; empty: fetch only */

	bool is_address; /* host is an address, or the start of a range */
	struct address address;
	unsigned bits; /* of 128 */
};

struct endpoint_request {
	bool is_tls;
	const char *host; /* in any spelling */
	int port;
	const char *method;
	const char *target; /* the path and any query, exactly as the client sent them: not decoded */
};

/* -EINVAL, with a sentence that quotes text and names the cause. */
int endpoint_parse(const char *text, struct endpoint *ret, struct fault *fault);

/* The same for HOST[:PORT] or ADDRESS/BITS[:PORT], over either scheme. */
int endpoint_parse_domain(const char *text, int default_port, struct endpoint *ret, struct fault *fault);

/* Whether some request to this host, in any spelling, and port could match: all that a CONNECT tells. */
bool endpoint_covers(const struct endpoint *endpoint, const char *host, int port);

/* Its two halves. The second is false for an endpoint whose host is a name. */
bool endpoint_has_port(const struct endpoint *endpoint, int port);
bool endpoint_has_address(const struct endpoint *endpoint, const struct address *address);

/* An endpoint with a path never matches one that servers read in different ways, such as "/a/../b". */
bool endpoint_matches(const struct endpoint *endpoint, const struct endpoint_request *request);

/* It names methods or a path, so each request has to be seen. */
bool endpoint_is_limited(const struct endpoint *endpoint);

/* A target's path, decoded, without its query. An encoded slash stays "%2F". False if it is ambiguous. */
bool endpoint_decode_path(const char *target, char ret[ENDPOINT_TARGET_SIZE_MAX + 1]);

/* Writes a decoded path for a URL, as much of it as fits. Returns buffer. */
const char *endpoint_encode_path(const char *path, char *buffer, size_t size);
