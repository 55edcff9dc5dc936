/*
 * The daemon's end of one job's proxy (sched/egress/protocol.h). The program is started at the first
 * connection, and again only by proxy_link_replace: once it is gone, the job's connections are refused.
 *
 * For the loop's thread alone. Only proxy_link_pass calls back from within: plan and failed.
 */
#pragma once

#include "base/jsonx.h"
#include "sched/core/loop.h"

struct proxy_target;

struct proxy_events {
	json_t *(*plan)(void *data, struct fault *fault); /* a new reference, or NULL with a fault */
	void (*event)(void *data, const json_t *event);
	void (*failed)(void *data, const struct fault *fault); /* at most once for each program */
	void (*gone)(void *data);                              /* the program has ended; the last call */
};

/* Embed it. A zeroed one is closed. */
struct proxy_link {
	const struct proxy_events *events; /* all private */
	void *data;
	struct loop *loop;
	enum {
		PROXY_CLOSED,
		PROXY_AWAITED, /* no connection has come yet */
		PROXY_TALKING, /* the watch is on the control socket, */
		PROXY_LEAVING, /* or on the process */
	} stage;
	int fd, pid_fd, connections_fd;
	int unread_fd; /* the other end of that, until a program gets it */
	struct loop_watch watch;
	struct loop_timer timer;
	struct buffer in, out;
	bool is_ending, is_replaced, is_explained;
};

void proxy_link_open(struct proxy_link *link, struct loop *loop, const struct proxy_events *events,
		     void *data);

/* Gives the proxy a copy of a connection. False if it is gone, or too many are waiting for it. */
bool proxy_link_pass(struct proxy_link *link, int fd, const struct proxy_target *target);

/* Cuts the program's connections. New ones wait for its end, and go to one that has a new plan. */
void proxy_link_replace(struct proxy_link *link);

/* Takes no more connections, and lets the proxy end once it has passed on what the job has sent. */
void proxy_link_finish(struct proxy_link *link);

/* Unless that came first, cuts its connections and takes no more. May be repeated. True: "gone" is still to
 * come. */
bool proxy_link_end(struct proxy_link *link);
