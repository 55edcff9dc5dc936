#include "base/program.h"

#include <fcntl.h>
#include <signal.h>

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
