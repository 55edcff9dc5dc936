/*
 * Finds which job holds the client's end of a connection. The kernel names the socket's inode (sock_diag(7),
 * or else socket-table.h),
 * and each job's own /proc shows whether one of its processes has that open.
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#include "sched/sandbox/netns.h"

#define OWNER_UNKNOWN (-1)

struct owner_query {
	int protocol; /* IPPROTO_TCP or IPPROTO_UDP */
	struct sockaddr_in client, server;
	bool is_connecting; /* otherwise it is accepted, and a socket that is still connecting is another */
	int owner; /* the answer: an index into the jobs, or OWNER_UNKNOWN unless just one job has the socket
		    */
	uint32_t inode; /* private */
};

/*
 * job_fds are the folders in the daemon's /proc of each job's process 1. It takes longer the more files the
 * jobs have open, so call it on a worker.
 */
void owners_find(const struct netns *netns, const int *job_fds, size_t job_count, struct owner_query *queries,
		 size_t count);

static inline bool ends_equal(const struct sockaddr_in *one, const struct sockaddr_in *other)
{
	return one->sin_port == other->sin_port && one->sin_addr.s_addr == other->sin_addr.s_addr;
}

/* Sets the bit of each TCP port that has a listener. job_fd is any job's, as above. */
#define PORT_SET_SIZE ((UINT16_MAX + 1) / 8)
int listeners_find(const struct netns *netns, int job_fd, uint8_t ports[PORT_SET_SIZE]);

/* Returns 0 if the kernel has sock_diag for both TCP and UDP. */
int owners_probe_diag(const struct netns *netns);
