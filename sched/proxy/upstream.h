/* The way to servers, on libcurl: directly to a checked address, or through the upstream proxy. */
#pragma once

#include <curl/curl.h>

#include "sched/proxy/route.h"

/* settings and trusted are the plan's, or NULL. Threads may share the result. */
int upstream_new(const json_t *settings, const char *trusted, struct upstream **ret, struct fault *fault);
void upstream_free(struct upstream *upstream);

/* The URL of the upstream proxy for this route, which may hold a password, or NULL to go directly. */
const char *upstream_choose(const struct upstream *upstream, const struct route *route);

/* Keeps a job's connection's own connection to a server, between requests. Only one thread uses it. */
struct upstream_link {
	CURLM *multi;
	int wake_fd; /* readable once the job has hung up or the proxy is ending */
};

/* Close it even if this fails. A job_fd of -1 is not watched. */
int upstream_link_open(struct upstream_link *link, const struct proxy *proxy, int job_fd);
void upstream_link_close(struct upstream_link *link);

struct transfer {
	struct route *route;
	struct upstream_link *link;
	CURL *curl;
	struct curl_slist *resolved;
	bool is_done; /* if it failed, route says why */
	char error[CURL_ERROR_SIZE];
};

/* For a resolved route. Nothing is sent before transfer_run. Close it even if this fails. */
int transfer_open(struct transfer *transfer, struct route *route, struct upstream_link *link);
void transfer_close(struct transfer *transfer);

/* Works until it is done, or is_enough says so. Returns 0, or a negative errno once route has a verdict. */
int transfer_run(struct transfer *transfer, bool (*is_enough)(void *data), void *data);

/* Only connects. Returns a socket that the transfer still owns. */
int transfer_connect(struct transfer *transfer);
