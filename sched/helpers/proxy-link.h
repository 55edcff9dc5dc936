/*
 * The daemon's end of one job's proxy (sched/egress/protocol.h). The program is started at the first
 * connection, and never again: once it is gone, nothing listens, and the job's connections are refused.
 *
 * For the loop's thread alone. No callback comes from within a call.
 */
#pragma once

#include "base/jsonx.h"
#include "sched/core/loop.h"

struct proxy_events {
	json_t *(*plan)(void *data, struct fault *fault); /* a new reference, or NULL with a fault */
	void (*event)(void *data, const json_t *event);
	void (*failed)(void *data, const struct fault *fault); /* at most once */
	void (*gone)(void *data);                              /* the program has ended; the last call */
};

/* Embed it. A zeroed one is closed. */
struct proxy_link {
	const struct proxy_events *events; /* all private */
	void *data;
	struct loop *loop;
	enum {
		PROXY_CLOSED,
		PROXY_AWAITED, /* the watch is on the listener, */
		PROXY_TALKING, /* on the control socket, */
		PROXY_LEAVING, /* or on the process */
	} stage;
	int fd, pid_fd;
	struct loop_watch watch;
	struct loop_timer timer;
	struct buffer in, out;
	bool is_ending, is_explained;
};

/* Takes the listener, even on an error. */
int proxy_link_open(struct proxy_link *link, struct loop *loop, int listener_fd,
		    const struct proxy_events *events, void *data);

/* Cuts its connections and takes no more. May be repeated. True: "gone" is still to come. */
bool proxy_link_end(struct proxy_link *link);
