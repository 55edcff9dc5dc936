/* Starts process 1, and does whatever else needs a child in other namespaces, without copying the daemon's
 * memory. */
#pragma once

#include <sys/types.h>

#include "sched/sandbox/netns.h"

#define LAUNCH_FDS 4

struct launch {
	const struct netns *netns; /* it joins both of these, and gets a new PID namespace */
	int program_fd;
	int fds[LAUNCH_FDS]; /* become descriptors 0 to 3 */

	pid_t pid;
	int pid_fd;
	const char *failed_step; /* set if the child exited instead of running the program */
	int failed_code;         /* a negative errno */
};

/* Sets a few descriptors aside. The lower their numbers, the quicker each launch, so call it early. */
int launch_reserve(void);

/* One thread at a time. Returns once the child has called exec or exited. A negative errno means that there
 * is no child. */
int launch_init(struct launch *launch);

/* Makes the two namespaces, and sets the descriptors. After an error, some may be set. */
int launch_namespaces(struct netns *netns);

/* Returns a socket that was made in the namespace. */
int launch_socket(const struct netns *netns, int domain, int type, int protocol);
