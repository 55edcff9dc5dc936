/* Starts another program, and watches whether it runs. Thread-safe. */
#pragma once

#include <spawn.h>
#include <stddef.h>
#include <stdint.h>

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

/*
 * Tells a process that hangs from one that is slow: only the first uses no processor time. Zero it, and set
 * pid once that is known. Until then the process counts as standing still.
 */
struct stall {
	pid_t pid;
	int64_t still_us; /* for how long it has not run */
	int64_t cpu_ns, checked_us;
};

/* Call it several times a second. A longer gap counts as little, since the caller may have been frozen too.
 */
void stall_update(struct stall *stall);
