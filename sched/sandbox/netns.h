/*
 * A network namespace that has only loopback, for sandboxes to share. It needs no process: the descriptors
 * keep it, and so does each sandbox that is in it.
 *
 * It belongs to a user namespace of its own, in which sandboxes are built. The daemon's user owns that, and
 * so may configure the network through a socket of it. Jobs run in nested user namespaces, and may not.
 */
#pragma once

#include <sys/types.h>

#include "base/fault.h"

struct netns {
	int user_fd, net_fd;
	int route_fd;        /* a NETLINK_ROUTE socket in it */
	size_t maps_written; /* private */
};

#define NETNS_CLOSED ((struct netns){ .user_fd = -1, .net_fd = -1, .route_fd = -1 })

int netns_open(struct netns *ret, struct fault *fault);
void netns_close(struct netns *netns);

static inline void auto_netns_close(struct netns *netns)
{
	netns_close(netns);
}

/* Maps the job's ids to these of the host, through a process that has joined. Only the first call acts. */
int netns_map_ids(struct netns *netns, pid_t pid, uid_t uid, gid_t gid, struct fault *fault);

/* socket(2) in the namespace: non-blocking and close-on-exec, or a negative errno. Any thread may call. */
int netns_socket(const struct netns *netns, int domain, int type, int protocol);
