#include "fs/view/server/keeper.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "fs/view/common/mount.h"
#include "fs/view/server/control.h"

#define VIEW_NAME "view" /* in the current folder, an empty root */

struct keeper {
	int device_fd;
	int connections_fd; /* or -1 */
	int root_fd;        /* once it is mounted */
	struct fault fault; /* why it can't be */
};

/* The server's. */
static int keeper_fd = -1;
static pid_t keeper_pid;

static int write_own(const char *path, const char *text)
{
	AUTO(close) int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -errno : io_write_all(fd, text, strlen(text));
}

static int user_namespace_enter(void)
{
	char users[32], groups[32];
	int r;

	snprintf(users, sizeof(users), "%u %u 1", geteuid(), geteuid());
	snprintf(groups, sizeof(groups), "%u %u 1", getegid(), getegid());
	r = errno_result(unshare(CLONE_NEWUSER));
	r = r ?: write_own("/proc/self/setgroups", "deny");
	r = r ?: write_own("/proc/self/uid_map", users);
	return r ?: write_own("/proc/self/gid_map", groups);
}

static int keeper_prepare(struct keeper *keeper, struct fault *fault)
{
	int r = mount_open_device(fault);

	/* That is the first thing to put right. */
	if (r < 0)
		return r;
	close(r);
	r = geteuid() == 0 ? 0 : user_namespace_enter();
	if (r < 0)
		return fault_set(fault, r, "create a user namespace");
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
		return fault_set(fault, -errno, "create a mount namespace");
	/* Linux wants it opened in the user namespace that mounts it. */
	keeper->device_fd = mount_open_device(fault);
	if (keeper->device_fd < 0)
		return fault->code;
	keeper->connections_fd = open(MOUNT_CONNECTIONS, O_PATH | O_DIRECTORY | O_CLOEXEC);
	/* Any folder can hold the new root; /dev is one that must exist anyway. */
	if (mount("tmpfs", "/dev", "tmpfs", MS_NOSUID | MS_NODEV, "mode=700") < 0 || chdir("/dev") < 0 ||
	    mkdir(VIEW_NAME, 0700) < 0)
		return fault_set(fault, -errno, "mount an empty root");
	/* Copies of the host's mounts keep its filesystems busy. Where this is refused, they follow the
	 * host's. */
	if (syscall(SYS_pivot_root, ".", ".") == 0)
		umount2(".", MNT_DETACH);
	return 0;
}

static void keeper_mount_view(struct keeper *keeper, const char *source)
{
	int r = mount_device(keeper->device_fd, source, VIEW_NAME, 0);

	if (r < 0)
		fault_set(&keeper->fault, r, "mount FUSE in a namespace");
	else if ((keeper->root_fd = open(VIEW_NAME, O_PATH | O_CLOEXEC)) < 0)
		fault_set(&keeper->fault, -errno, "open the view's root");
}

/* The answer is the fault, which comes with the connection the first time that it has no code. */
static bool keeper_answer_server(struct keeper *keeper, int server_fd)
{
	char source[NAME_MAX + 1] = "";
	bool is_new = keeper->fault.code == 0 && keeper->root_fd < 0;

	if (TEMP_FAILURE_RETRY(recv(server_fd, source, NAME_MAX, 0)) <= 0)
		return false;
	if (is_new)
		keeper_mount_view(keeper, source);
	io_send_fd(VIEW_KEEPER_FD, keeper->fault.code ?: keeper->root_fd);
	io_send(server_fd, &keeper->fault, sizeof(keeper->fault), &keeper->device_fd,
		is_new && keeper->fault.code == 0, 0);
	fd_close(&keeper->device_fd);
	return true;
}

static bool keeper_answer_daemon(void)
{
	AUTO(close) int asker_fd = io_receive_fd(VIEW_KEEPER_FD);
	AUTO(close) int copy_fd = -1;

	if (asker_fd < 0)
		return false;
	copy_fd = errno_result(open_tree(AT_FDCWD, VIEW_NAME, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
	io_send_fd(asker_fd, copy_fd);
	return true;
}

/* Nothing here waits for the server. */
static void keeper_run(int server_fd)
{
	struct pollfd peers[] = { { .fd = server_fd, .events = POLLIN },
				  { .fd = VIEW_KEEPER_FD, .events = POLLIN } };
	struct keeper keeper = { .device_fd = -1, .connections_fd = -1, .root_fd = -1 };

	prctl(PR_SET_NAME, "workfs-keeper");
	/* The slow part overlaps the server's own start. */
	keeper_prepare(&keeper, &keeper.fault);
	while (TEMP_FAILURE_RETRY(poll(peers, COUNT_OF(peers), -1)) > 0 &&
	       (peers[0].revents ? keeper_answer_server(&keeper, server_fd) : keeper_answer_daemon()))
		continue;
	if (keeper.root_fd >= 0)
		mount_abort(keeper.connections_fd, VIEW_NAME);
}

int keeper_start(struct fault *fault)
{
	AUTO(close) int theirs = -1;
	struct stat status;
	int pair[2];

	if (fstat(VIEW_KEEPER_FD, &status) < 0 || !S_ISSOCK(status.st_mode))
		return 0;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fault_set(fault, -errno, "make a socket");
	keeper_fd = pair[0];
	theirs = pair[1];
	keeper_pid = fork();
	if (keeper_pid == 0) {
		close(VIEW_CONTROL_FD);
		if (theirs != VIEW_DESCRIPTORS_FD)
			close(VIEW_DESCRIPTORS_FD);
		close(keeper_fd);
		keeper_run(theirs);
		_exit(0);
	}
	if (keeper_pid < 0)
		return fault_set(fault, -errno, "start the process that mounts");
	close(VIEW_KEEPER_FD);
	return 0;
}

int keeper_mount(const char *source, int *ret_fd, struct fault *fault)
{
	int r = errno_result(send(keeper_fd, source, strlen(source) + 1, MSG_NOSIGNAL));

	if (r >= 0)
		r = io_receive(keeper_fd, fault, sizeof(*fault), ret_fd, 1);
	if (r != sizeof(*fault))
		return fault_set(fault, r < 0 ? r : -EPIPE, "reach the process that mounts");
	if (fault->code == 0)
		return 0;
	if (!fault->remedy[0])
		fault_remedy(fault, "mounting needs CAP_SYS_ADMIN" MOUNT_OR_BIND);
	return fault_wrap(fault, "mount the view");
}

void keeper_finish(void)
{
	if (keeper_pid <= 0)
		return;
	shutdown(keeper_fd, SHUT_WR);
	TEMP_FAILURE_RETRY(waitpid(keeper_pid, NULL, 0));
}
