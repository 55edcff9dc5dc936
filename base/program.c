#include "base/program.h"

#include <fcntl.h>
#include <signal.h>
#include <time.h>

#include "base/clock.h"

#define GAP_MAX_US 500000

static int fd_place(posix_spawn_file_actions_t *actions, const struct program_fd *fd)
{
	if (fd->from == -1)
		return posix_spawn_file_actions_addopen(actions, fd->to, "/dev/null", O_WRONLY, 0);
	return posix_spawn_file_actions_adddup2(actions, fd->from, fd->to);
}

int program_start(const char *path, char *const argv[], char *const env[], const struct program_fd *fds,
		  size_t fd_count, int flags, pid_t *ret)
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none, all;
	int r = 0;

	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, (short)(flags | POSIX_SPAWN_SETSIGMASK));
	posix_spawn_file_actions_init(&actions);
	for (size_t i = 0; i < fd_count && r == 0; i++)
		r = fd_place(&actions, &fds[i]);
	if (r == 0)
		r = posix_spawnp(ret, path, &actions, &attributes, argv, env);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -r;
}

void stall_update(struct stall *stall)
{
	int64_t now_us = clock_steady_us(), cpu_ns = stall->cpu_ns;
	int64_t gap_us = stall->checked_us ? now_us - stall->checked_us : 0;
	struct timespec used;
	clockid_t clock;

	if (stall->pid > 0 && clock_getcpuclockid(stall->pid, &clock) == 0 &&
	    clock_gettime(clock, &used) == 0)
		cpu_ns = used.tv_sec * INT64_C(1000000000) + used.tv_nsec;
	if (cpu_ns != stall->cpu_ns)
		stall->still_us = 0;
	else
		stall->still_us += gap_us < GAP_MAX_US ? gap_us : GAP_MAX_US;
	stall->cpu_ns = cpu_ns;
	stall->checked_us = now_us;
}
