/*
 * The network that one context's jobs share: its namespace, and workfs's own ports there.
 *
 * Each connection to the proxy goes to the job that made it. While a job has been the only one, that needs no
 * search. Otherwise a worker finds the job from the client's socket (owner.h), and if it can't, the
 * connection is reset.
 *
 * For the loop's thread alone.
 */
#pragma once

#include "sched/core/worker.h"
#include "sched/sandbox/netns.h"

struct loopback;
struct loopback_member;

struct loopback_events {
	/* The descriptor is borrowed. Unless this returns true, the connection is reset. */
	bool (*connection)(struct loopback_member *member, int fd);
};

/* A job that may have processes. Embed it. A zeroed one has not joined. */
struct loopback_member {
	struct loopback *loopback; /* all private */
	const struct loopback_events *events;
	struct list link;
	uint64_t serial;
	pid_t pid;
};

int loopback_new(struct loop *loop, struct workers *workers, struct loopback **ret, struct fault *fault);

/* Once it has no members. NULL is fine. */
void loopback_free(struct loopback *loopback);

struct netns *loopback_netns(struct loopback *loopback);

/* In the turn of the loop that sends the job its command. pid is its process 1, not reaped until it leaves.
 */
void loopback_join(struct loopback *loopback, struct loopback_member *member, pid_t pid,
		   const struct loopback_events *events);

/* Once its processes are gone or killed. Does nothing if it has not joined. */
void loopback_leave(struct loopback_member *member);

/* Whether any job runs. NULL is fine. */
bool loopback_is_used(const struct loopback *loopback);
