/*
 * The network that one context's jobs share: its namespace, and workfs's own two ports there. On one is the
 * resolver, which never asks another. It gives an allowed name an address that leads to the other, the
 * proxy's (redirect.h). An address means the same name to all the jobs, and gives none of them any right.
 *
 * Each connection and each lookup goes to the job that made it. While a job has been the only one, that needs
 * no search. Otherwise a worker finds the job from the client's socket (owner.h), and if it can't, that is
 * refused. From the first time that two jobs run, a connection waits for that search (handshake.h).
 *
 * For the loop's thread alone.
 */
#pragma once

#include <netinet/in.h>

#include "sched/core/worker.h"
#include "sched/loopback/owner.h"

struct loopback;
struct loopback_member;

struct loopback_events {
	/*
	 * The descriptor is borrowed. Unless this returns true, the connection is reset. host is the name or
	 * address that the job has connected to; or "", with port 0, for the proxy itself.
	 */
	bool (*connection)(struct loopback_member *member, int fd, const char *host, int port);
	/*
	 * Returns 0 if the job may have an address for this name, -EACCES if not, or another negative errno.
	 * With wants_address, it asks for just that. If so, call loopback_redirect before you return 0.
	 */
	int (*lookup)(struct loopback_member *member, const char *host, bool wants_address);
	/* Each member is told of a connection that is refused because its job can't be found. */
	void (*failed)(struct loopback_member *member, const struct fault *fault);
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

/* Hands over what is waiting, which a job that has just ended may have left. */
void loopback_flush(struct loopback *loopback);

/* Once its processes are gone or killed. Does nothing if it has not joined. */
void loopback_leave(struct loopback_member *member);

/*
 * Makes the resolver's addresses lead to the proxy. That is put off until it is needed, since it takes time
 * and kernel modules. A failure lasts.
 */
int loopback_redirect(struct loopback *loopback, struct fault *fault);

/* The same, and also this range, for the rest of the loopback's life. */
int loopback_redirect_range(struct loopback *loopback, struct in_addr base, unsigned bits,
			    struct fault *fault);

/* Sets the bit of each TCP port that has a listener. */
int loopback_find_listeners(const struct loopback *loopback, uint8_t ports[PORT_SET_SIZE]);

/* Whether any job runs. NULL is fine. */
bool loopback_is_used(const struct loopback *loopback);
