/* Starts another program. Thread-safe. */
#pragma once

#include <spawn.h>
#include <stddef.h>

/* The child has from as its descriptor to. With from -1, it has /dev/null there, to write to. */
struct program_fd {
	int from, to;
};

/*
 * A path without a slash is looked up in PATH. The descriptors are placed in their order, and no signal is
 * blocked. flags may have POSIX_SPAWN_SETSID, and POSIX_SPAWN_SETSIGDEF for all signals. 0 or a negative
 * errno.
 */
int program_start(const char *path, char *const argv[], char *const env[], const struct program_fd *fds,
		  size_t fd_count, int flags, pid_t *ret);
