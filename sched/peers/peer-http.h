/* Signed requests (peer-auth.h) to other nodes' addresses, with libcurl on the loop. Connections are kept. */
#pragma once

#include "base/list.h"
#include "fs/context/lease.h"
#include "sched/peers/peer-auth.h"

struct peer_http;
struct node;

/* Embed it. What it points to must last until done is called. */
struct peer_post {
	const struct holder *holder;
	const char *text;
	struct buffer *answer; /* appended to, and of use only if it is answered */
	int64_t timeout_ms;
	void (*done)(struct peer_post *post, bool is_answered);
	bool may_have_arrived; /* for done */

	struct peer_http *http; /* private from here on */
	struct list link;
	void *easy;
	struct curl_slist *headers;
	char signature[SIGNATURE_SIZE];
};

/* NULL without memory. */
struct peer_http *peer_http_new(struct node *node);

/* Only when no POST is under way. Takes NULL. */
void peer_http_free(struct peer_http *http);

/* False: use the volume, as when that node's address has failed lately. Otherwise done follows. */
bool peer_post_start(struct peer_http *http, struct peer_post *post);

/* Calls done at once, if it is under way. */
void peer_post_cancel(struct peer_post *post);
