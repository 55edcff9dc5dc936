#include "fs/view/server/exit-guard.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"

#define PATIENCE_MS 250

void exit_guard_start(int fd, int connection)
{
	pid_t pid = (pid_t)syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
	AUTO(close) int handle = -1;

	if (pid == 0) {
		syscall(SYS_close, syscall(SYS_dup, fd));
		syscall(SYS_exit_group, 0);
	}
	if (pid > 0)
		handle = (int)syscall(SYS_pidfd_open, pid, 0);
	if (handle < 0)
		return;
	if (poll(&(struct pollfd){ .fd = handle, .events = POLLIN }, 1, PATIENCE_MS) > 0)
		waitpid(pid, NULL, 0);
	else /* Closes it, and keeps its number from threads that still use it. */
		dup2(handle, connection);
}
