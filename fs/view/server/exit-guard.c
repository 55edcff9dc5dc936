#include "fs/view/server/exit-guard.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"

#define PATIENCE_MS 250

int exit_guard_start(int fd)
{
	pid_t pid = (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
	AUTO(close) int handle = -1;

	if (pid == 0) {
		syscall(SYS_close, syscall(SYS_dup, fd));
		syscall(SYS_exit_group, 0);
	}
	if (pid > 0)
		handle = (int)syscall(SYS_pidfd_open, pid, 0);
	if (handle < 0 || poll(&(struct pollfd){ .fd = handle, .events = POLLIN }, 1, PATIENCE_MS) <= 0)
		return fd_take(&handle);
	waitpid(pid, NULL, 0);
	return -1;
}
