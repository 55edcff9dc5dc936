/* Tells what a request means to a git server, and holds it against an endpoint's git limit. Pure functions.
 */
#pragma once

#include "sched/net/endpoint.h"

enum git_request {
	GIT_OTHER,
	GIT_FETCH,
	GIT_PUSH_START, /* lists the refs before a push */
	GIT_PUSH,
	GIT_REFS,      /* info/refs with no query, which is how a credential sees either listing */
	GIT_LFS_BATCH, /* only its body tells a download from an upload */
	GIT_LFS_READ,
	GIT_LFS_WRITE,
};

/* Unless the result is GIT_OTHER, ret is the repository's decoded path, without ".git". */
enum git_request git_request_read(const struct endpoint_request *request,
				  char ret[ENDPOINT_TARGET_SIZE_MAX + 1]);

/* Drops a final ".git". */
void git_path_trim(char *path);

/* The path's half of endpoint_matches, for an endpoint with a git limit. */
bool git_limit_matches(const struct endpoint *limit, const struct endpoint_request *request);

/* Whether the endpoint has no git limit, or one that lets this ref be pushed. "" asks for any ref. */
bool git_limit_allows_ref(const struct endpoint *endpoint, const char *ref);

enum git_reach {
	GIT_REACH_NONE,
	GIT_REACH_BENEATH, /* it may change something beneath the repository, as a dumb push does */
	GIT_REACH_PROTOCOL,
};

/*
 * Whether the request may write to a repository that the endpoint limits. This errs the other way than
 * matching does: it takes every spelling that some server could read as the repository's.
 */
enum git_reach git_limit_reach(const struct endpoint *endpoint, const struct endpoint_request *request);
