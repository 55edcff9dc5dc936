#include "fs/view/server/keeper.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "fs/view/common/mount.h"

#define VIEW_NAME "view" /* in the current folder, an empty root */

struct keeper {
	int device_fd;
	int connections_fd; /* or -1 */
};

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
	int r = geteuid() == 0 ? 0 : user_namespace_enter();

	if (r < 0)
		return fault_set(fault, r, "create a user namespace");
	if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
		return fault_set(fault, -errno, "create a mount namespace");
	/* Linux wants it opened in the user namespace that mounts it. */
	keeper->device_fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);
	if (keeper->device_fd < 0)
		return fault_set(fault, -errno, "open /dev/fuse");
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

/* Returns the view's root. */
static int keeper_mount(const struct keeper *keeper, const char *source, struct fault *fault)
{
	char options[128];
	int fd;

	snprintf(options, sizeof(options), "fd=%d,rootmode=%o,user_id=%u,group_id=%u,default_permissions%s",
		 keeper->device_fd, S_IFDIR, geteuid(), getegid(), geteuid() == 0 ? ",allow_other" : "");
	if (mount(source, VIEW_NAME, "fuse." MOUNT_SUBTYPE, MS_NOSUID | MS_NODEV | MS_NOATIME, options) < 0)
		return fault_set(fault, -errno, "mount FUSE in a namespace");
	fd = open(VIEW_NAME, O_PATH | O_CLOEXEC);
	return fd < 0 ? fault_set(fault, -errno, "open the view's root") : fd;
}

/* Nothing here waits for the server. */
static void keeper_serve(int server_fd, int daemon_fd)
{
	struct pollfd peers[] = { { .fd = server_fd, .events = POLLIN },
				  { .fd = daemon_fd, .events = POLLIN } };

	while (TEMP_FAILURE_RETRY(poll(peers, COUNT_OF(peers), -1)) > 0 && !peers[0].revents) {
		AUTO(close) int asker_fd = io_receive_fd(daemon_fd);
		AUTO(close) int copy_fd = -1;

		if (asker_fd < 0)
			return;
		copy_fd = errno_result(open_tree(AT_FDCWD, VIEW_NAME, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
		io_send_fd(asker_fd, copy_fd);
	}
}

int keeper_run(int server_fd, int daemon_fd)
{
	struct keeper keeper = { -1, -1 };
	char source[NAME_MAX + 1] = "";
	struct fault fault = { 0 };
	/* The slow part overlaps the server's own start. */
	int root_fd = keeper_prepare(&keeper, &fault);

	if (TEMP_FAILURE_RETRY(recv(server_fd, source, NAME_MAX, 0)) <= 0)
		return 0;
	if (root_fd == 0)
		root_fd = keeper_mount(&keeper, source, &fault);
	io_send_fd(daemon_fd, root_fd);
	io_send_fd(server_fd, root_fd < 0 ? root_fd : keeper.device_fd);
	if (root_fd < 0) {
		send(server_fd, &fault, sizeof(fault), MSG_NOSIGNAL);
		return 0;
	}
	close(keeper.device_fd);
	keeper_serve(server_fd, daemon_fd);
	mount_abort(keeper.connections_fd, VIEW_NAME);
	return 0;
}

int keeper_ask_mount(int keeper_fd, const char *source, struct fault *fault)
{
	int fd = errno_result(send(keeper_fd, source, strlen(source) + 1, MSG_NOSIGNAL));

	if (fd >= 0)
		fd = io_receive_fd(keeper_fd);
	if (fd < 0 && TEMP_FAILURE_RETRY(recv(keeper_fd, fault, sizeof(*fault), 0)) != sizeof(*fault))
		fault_set(fault, fd, "reach the process that mounts");
	return fd;
}
