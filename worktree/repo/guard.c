#include "worktree/repo/guard.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/dir.h"

#define PULSE_MS 1000
#define CLEANUP_MS 2000 /* for git to remove its lock files */
#define IDLE_TICKS 2    /* in each pulse: curl and Go use a little time even while they wait */

/* The processor time that a process has used, or 0 if it is not in our group. */
static int64_t read_ticks(int proc_fd, const char *pid)
{
	char path[NAME_MAX + 8], text[1024] = "";
	int64_t ticks = 0;

	snprintf(path, sizeof(path), "%s/stat", pid);
	AUTO(close) int fd = openat(proc_fd, path, O_RDONLY | O_CLOEXEC);
	char *at = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 ? strrchr(text, ')') : NULL;

	/* proc(5): field 5 is the group, and 14 to 17 are its own times and its children's. */
	for (int field = 3; field <= 17 && at && (at = strchr(at + 1, ' ')); field++) {
		if (field == 5 && strtol(at, NULL, 10) != getpgrp())
			return 0;
		if (field >= 14)
			ticks += strtoll(at, NULL, 10);
	}
	return ticks;
}

static int64_t count_ticks(void)
{
	AUTO(closedir) DIR *dir = opendir("/proc");
	struct dirent *entry;
	int64_t ticks = 0;

	while (dir && dir_next(dir, &entry) > 0) {
		long pid = strtol(entry->d_name, NULL, 10);

		if (pid > 0 && pid != getpid())
			ticks += read_ticks(dirfd(dir), entry->d_name);
	}
	return ticks;
}

static _Noreturn void guard(int fd, int alive_fd)
{
	int64_t before = 0;

	signal(SIGTERM, SIG_IGN);
	while (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, PULSE_MS) <= 0) {
		int64_t ticks = count_ticks();

		if (ticks > before + IDLE_TICKS)
			send(fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
		before = ticks;
	}
	kill(0, SIGTERM);
	poll(&(struct pollfd){ alive_fd, POLLIN, 0 }, 1, CLEANUP_MS);
	kill(0, SIGKILL);
	_exit(1);
}

int guard_start(int *ret_fd, int *ret_alive_fd)
{
	int pair[2] = { -1, -1 }, alive[2] = { -1, -1 };
	int r = errno_result(setpgid(0, 0));

	r = r ?: errno_result(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair));
	r = r ?: errno_result(pipe(alive));
	r = r ?: errno_result(fork());
	if (r <= 0) {
		fd_close(&pair[0]);
		fd_close(&alive[1]);
	}
	if (r == 0)
		guard(pair[1], alive[0]);
	fd_close(&pair[1]);
	fd_close(&alive[0]);
	*ret_fd = pair[0];
	*ret_alive_fd = alive[1];
	return r;
}
