#include "fs/view/server/unmounter.h"

#include <limits.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/log.h"
#include "fs/view/common/mount.h"
#include "fs/view/server/control.h"
#include "fs/view/server/keeper.h"

static int channel = -1;
static pid_t unmounter_pid;
static bool is_keeper;

/* The first message is the path, and a second is the request. */
static int unmounter_run(int fd)
{
	char path[PATH_MAX + 1] = "", request;
	struct fault fault;

	prctl(PR_SET_NAME, "workfs-unmount");
	if (is_keeper)
		return keeper_run(fd, VIEW_KEEPER_FD);
	if (TEMP_FAILURE_RETRY(recv(fd, path, PATH_MAX, 0)) <= 0 ||
	    TEMP_FAILURE_RETRY(recv(fd, &request, 1, 0)) <= 0 || mount_remove(path, &fault) >= 0)
		return 0;
	log_fault(&fault);
	return 1;
}

int unmounter_start(int foreign_fd, struct fault *fault)
{
	AUTO(close) int theirs = -1;
	struct stat status;
	int pair[2];

	is_keeper = fstat(VIEW_KEEPER_FD, &status) == 0 && S_ISSOCK(status.st_mode);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fault_set(fault, -errno, "make a socket");
	channel = pair[0];
	theirs = pair[1];
	unmounter_pid = fork();
	if (unmounter_pid == 0) {
		close(foreign_fd);
		close(channel);
		_exit(unmounter_run(theirs));
	}
	if (unmounter_pid < 0)
		return fault_set(fault, -errno, "start the process that unmounts");
	if (is_keeper)
		close(VIEW_KEEPER_FD);
	return 0;
}

bool unmounter_is_keeper(void)
{
	return is_keeper;
}

int unmounter_mount(const char *source, struct fault *fault)
{
	return keeper_ask_mount(channel, source, fault);
}

int unmounter_set_path(const char *path, struct fault *fault)
{
	if (send(channel, path, strlen(path), MSG_NOSIGNAL) < 0)
		return fault_set(fault, -errno, "reach the process that unmounts");
	return 0;
}

bool unmounter_finish(bool unmounts)
{
	int status = -1;

	if (unmounts)
		send(channel, "u", 1, MSG_NOSIGNAL);
	shutdown(channel, SHUT_WR);
	TEMP_FAILURE_RETRY(waitpid(unmounter_pid, &status, 0));
	return !unmounts || status == 0;
}
