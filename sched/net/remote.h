/* Addresses of git remotes and registries, reduced to one spelling so that they can be compared. */
#pragma once

#include <stdbool.h>

#define REMOTE_SIZE_MAX 4096

enum remote_kind {
	REMOTE_INVALID, /* also one whose meaning is up to the server or a helper: "..", "ext::" */
	REMOTE_LOCAL,   /* a path, a file: URL, or a bare name */
	REMOTE_NETWORK,
};

struct remote {
	char scheme[32]; /* lower case; "ssh" for user@host:path */
	char host[256];  /* lower case, without a final dot; IPv6 keeps its brackets */
	int port;        /* the scheme's own if none is written; 0 if it has none */
	bool has_port, has_user;
	char path[REMOTE_SIZE_MAX + 1]; /* decoded; each name follows one slash; no query or fragment */
};

/* Reads text as git does. Only for REMOTE_NETWORK is *ret of use. */
enum remote_kind remote_parse(const char *text, struct remote *ret);

/* The same for a pattern, whose host may hold "*". */
enum remote_kind remote_parse_pattern(const char *text, struct remote *ret);

/* "*" is any text within the host, or within the path, or alone any remote. A final ".git" is ignored. */
bool remote_matches(const char *pattern, const struct remote *remote);

/* Whether remote is at the address base, or beneath it. */
bool remote_is_beneath(const char *base, const struct remote *remote);
