/* Starts process 1 in new user and PID namespaces, without copying the daemon's memory. */
#pragma once

#include <sys/types.h>

#define LAUNCH_FDS 4

struct launch {
	int program_fd;
	int fds[LAUNCH_FDS]; /* become descriptors 0 to 3 */

	pid_t pid;
	int pid_fd;
	const char *failed_step; /* set if the child exited instead of running the program */
	int failed_code;         /* a negative errno */
};

/* Returns once the child has called exec or exited. A negative errno means that there is no child. */
int launch_init(struct launch *launch);
