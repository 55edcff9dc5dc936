/*
 * Finds which job holds the client's end of a connection. The kernel names the socket's inode (sock_diag(7)),
 * and each job's own /proc shows whether one of its processes has that open.
 */
#pragma once

#include <netinet/in.h>
#include <stdint.h>

#include "sched/sandbox/netns.h"

#define OWNER_UNKNOWN (-1)

struct owner_query {
	int protocol; /* IPPROTO_TCP or IPPROTO_UDP */
	struct sockaddr_in client, server;
	int owner; /* the answer: an index into the jobs, or OWNER_UNKNOWN unless just one job has the socket
		    */
	uint32_t inode; /* private */
};

/*
 * job_fds are the folders in the daemon's /proc of each job's process 1. It takes longer the more files the
 * jobs have open, so call it on a worker. The owners are set even after an error.
 */
int owners_find(const struct netns *netns, const int *job_fds, size_t job_count, struct owner_query *queries,
		size_t count);

/* Sets the bit of each TCP port that has a listener. */
#define PORT_SET_SIZE ((UINT16_MAX + 1) / 8)
int listeners_find(const struct netns *netns, uint8_t ports[PORT_SET_SIZE]);
