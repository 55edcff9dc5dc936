/* One request that the proxy reads: judged, sent on through libcurl, and its reply streamed back. */
#pragma once

#include <microhttpd.h>

#include "sched/proxy/upstream.h"

struct forward {
	struct route route;
	struct MHD_Connection *connection;
	struct transfer transfer;
	struct injection *injection;
	struct curl_slist *headers;
	char *path; /* the route's target, where the request had no "/" to start one */

	/* The request's body. piece is borrowed from libmicrohttpd, while the handler runs. */
	int64_t body_size; /* -1: chunked */
	const char *piece;
	size_t piece_size;
	bool is_starved, is_body_ended;
	struct git_hold *hold; /* if a git limit must see it first */
	bool is_own;           /* the proxy asks for itself, with the job's headers */

	bool has_reply; /* its headers are whole */
	bool is_reply_ended;
	struct buffer reply; /* with a verdict and a status of 200, git's own form of the refusal */

	char uri[]; /* as the job sent it */
};

/* NULL for want of memory. */
struct forward *forward_new(struct proxy *proxy, struct MHD_Connection *connection, const char *uri);

/* Reports the route. */
void forward_free(struct forward *forward);

/*
 * Call once the headers are read. tunnel is the CONNECT that the request came inside, or NULL. If the request
 * goes no further, its route has a verdict, and the calls below discard the body and answer with the reason.
 */
void forward_start(struct forward *forward, const char *method, const struct route *tunnel,
		   struct upstream_link *link);

/* Blocks until the server has taken it. */
void forward_send(struct forward *forward, const char *data, size_t size);

/* Ends the request's body, waits for the reply's headers, and queues the reply. */
enum MHD_Result forward_answer(struct forward *forward);

/* The parts of forward-git.c. Starting sets hold, if the route needs one; sending and ending are only for
 * that. */
int forward_git_start(struct forward *forward);
void forward_git_send(struct forward *forward, const char *data, size_t size);
void forward_git_end(struct forward *forward);
void forward_git_free(struct forward *forward);

/* For forward-git.c: forward_send, past the hold. */
void forward_pass(struct forward *forward, const char *data, size_t size);

/* For it too: posts body to git-upload-pack on the push's server, and leaves about limit bytes in reply. */
void forward_fetch(struct forward *forward, const struct route *push, struct upstream_link *link,
		   const struct buffer *body, size_t limit);

/* The parts of forward-headers.c. Each returns 0, or a negative errno once the route has a verdict. */
int forward_check_headers(struct forward *forward);
int forward_copy_headers(struct forward *forward);
int forward_copy_reply_headers(struct forward *forward, struct MHD_Response *response);
