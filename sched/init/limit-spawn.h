/*
 * Makes a job's first process. That can be done ahead: the process then gets under
 * its limits and waits to be told what to execute. So the command waits neither for
 * the fork nor for the RCU grace period that joining a v2 cgroup can take.
 *
 * For process 1 alone, which has one thread and no signal handler.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "sched/sandbox/limit-entry.h"

struct spawner {
	struct limit_entry entry;
	bool has_terminal; /* standard input is to become the controlling one */
	bool lacks_input;  /* it is to be /dev/null: ripgrep and others would search an empty pipe, not the
			      folder */

	/* The rest is private, and zeroed at first. */
	pid_t pid;   /* of the process that waits, or 0 */
	int ends[2]; /* of a socket pair: ours, and its own */
	const char *program;
	char *const *argv;
	int from_fd, to_fd;
	int failed_code;
	_Alignas(64) char stack[16 * 1024];
};

/* Makes the process that the next spawner_start uses. If that fails, spawner_start tries again. */
void spawner_prepare(struct spawner *spawner);

/*
 * Starts a program in a session of its own, with default signals and the caller's present folder and
 * environment. from_fd, unless it is -1, becomes to_fd. Returns the process's id, or a negative errno.
 */
int spawner_start(struct spawner *spawner, const char *program, char *const *argv, int from_fd, int to_fd);

/* Ends a process that still waits. Returns as limit_entry_close does. */
int spawner_close(struct spawner *spawner, struct fault *fault);
