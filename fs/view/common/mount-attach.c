/* The half of mount.h that makes mounts. */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "fs/view/common/mount.h"

#define KEEPER_WAIT_MS 10000
#define ID_COUNT UINT32_MAX

int mount_open_device(struct fault *fault)
{
	int fd = errno_result(open("/dev/fuse", O_RDWR | O_CLOEXEC));

	if (fd >= 0)
		return fd;
	fault_set(fault, fd, "open /dev/fuse");
	if (fd == -EACCES)
		return fault_remedy(fault,
				    "let this user open it, as with: chmod 666 /dev/fuse" MOUNT_OR_BIND);
	return fault_remedy(
		fault,
		"load the module with: modprobe fuse; a container needs --device /dev/fuse" MOUNT_OR_BIND);
}

int mount_device(int device_fd, const char *source, const char *path, unsigned long flags)
{
	char options[128];

	snprintf(options, sizeof(options), "fd=%d,rootmode=%o,user_id=%u,group_id=%u,default_permissions%s",
		 device_fd, S_IFDIR, geteuid(), getegid(), geteuid() == 0 ? ",allow_other" : "");
	return errno_result(mount(source, path, "fuse." MOUNT_SUBTYPE,
				  MS_NOSUID | MS_NODEV | MS_NOATIME | flags, options));
}

static int fusermount_connect(const char *source, const char *path, bool read_only, struct fault *fault)
{
	char options[256], *argv[] = { "fusermount3", "-o", options, "--", (char *)path, NULL };
	AUTO(close) int ours = -1;
	int pair[2], fd = -1, r;
	char unused;

	snprintf(options, sizeof(options),
		 "nosuid,nodev,noatime,default_permissions,subtype=" MOUNT_SUBTYPE ",fsname=%s%s%s", source,
		 read_only ? ",ro" : "", geteuid() == 0 ? ",allow_other" : "");
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fault_set(fault, -errno, "make a socket");
	ours = pair[0];
	while ((r = mount_remove(path, fault)) > 0)
		continue;
	r = r ?: fusermount_run(argv, pair[1], fault);
	close(pair[1]);
	if (r == 0 && (io_receive(ours, &unused, 1, &fd, 1) <= 0 || fd < 0))
		r = fault_say(fault, -EPROTO, "fusermount3 sent no connection");
	if (r == 0)
		return fd;
	if (geteuid() == 0)
		return fault_remedy(
			fault,
			"mounting needs CAP_SYS_ADMIN, or fusermount3 from the package fuse3" MOUNT_OR_BIND);
	return fault_remedy(fault, "install fusermount3, set-user-id, from the package fuse3, and mount on a "
				   "folder that you own; a container also needs CAP_SYS_ADMIN" MOUNT_OR_BIND);
}

int mount_connect(const char *source, const char *path, bool read_only, struct fault *fault)
{
	AUTO(close) int fd = mount_open_device(fault);
	int r = fd < 0 ? fd : mount_device(fd, source, path, read_only ? MS_RDONLY : 0);

	if (fd < 0)
		return fault_wrap(fault, "mount the view");
	if (r == 0)
		return fd_take(&fd);
	if (r == -ENOENT || r == -ENOTDIR) {
		fault_set(fault, r, "mount the view: open \"%s\"", path);
		return fault_remedy(fault, "mount on a folder that exists");
	}
	r = r == -EPERM ? fusermount_connect(source, path, read_only, fault)
			: fault_say(fault, r, "%s", strerror(-r));
	return r < 0 ? fault_wrap(fault, "mount the view on \"%s\"", path) : r;
}

/* Swaps two ids and keeps the rest, since the kernel lets nobody create a file whose id has no mapping. */
static int map_write(pid_t pid, const char *file, uint32_t one, uint32_t other)
{
	uint32_t low = one < other ? one : other, high = one < other ? other : one;
	const uint32_t ranges[][3] = { { 0, 0, low },
				       { low, high, 1 },
				       { low + 1, low + 1, high > low ? high - low - 1 : 0 },
				       { high, low, high > low },
				       { high + 1, high + 1, ID_COUNT - high - 1 } };
	AUTO(close) int fd = -1;
	char path[64], text[256];
	int size = 0;

	for (size_t i = 0; i < COUNT_OF(ranges); i++) {
		if (ranges[i][2] > 0)
			size += snprintf(text + size, sizeof(text) - size, "%u %u %u\n", ranges[i][0],
					 ranges[i][1], ranges[i][2]);
	}
	snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
	fd = open(path, O_WRONLY | O_CLOEXEC);
	return fd < 0 ? errno_result(-1) : io_write_all(fd, text, size);
}

/* Only a process can make a user namespace. It ends at once, and has that until it is reaped. */
static int namespace_make(struct mount_owner from, struct mount_owner to)
{
	pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | CLONE_FILES | SIGCHLD, 0, 0, 0, 0);
	char path[64];
	int r;

	if (pid == 0)
		syscall(SYS_exit_group, 0);
	if (pid < 0)
		return errno_result(-1);
	snprintf(path, sizeof(path), "/proc/%d/ns/user", pid);
	r = map_write(pid, "uid_map", from.uid, to.uid) ?: map_write(pid, "gid_map", from.gid, to.gid);
	r = r ?: errno_result(open(path, O_RDONLY | O_CLOEXEC));
	TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	return r;
}

static int owner_change(int tree_fd, struct mount_owner from, struct mount_owner to)
{
	AUTO(close) int namespace_fd = namespace_make(from, to);
	struct mount_attr idmap = { .attr_set = MOUNT_ATTR_IDMAP, .userns_fd = namespace_fd };

	return namespace_fd < 0
		       ? namespace_fd
		       : errno_result(mount_setattr(tree_fd, "", AT_EMPTY_PATH, &idmap, sizeof(idmap)));
}

static int copy_fetch(int keeper_fd)
{
	AUTO(close) int ours = -1;
	int pair[2], r;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return errno_result(-1);
	ours = pair[0];
	r = io_send_fd(keeper_fd, pair[1]);
	close(pair[1]);
	if (r >= 0 && poll(&(struct pollfd){ .fd = ours, .events = POLLIN }, 1, KEEPER_WAIT_MS) <= 0)
		r = -ETIMEDOUT;
	return r < 0 ? r : io_receive_fd(ours);
}

int mount_copy(int keeper_fd, const char *path, struct mount_owner from, struct mount_owner to,
	       uint64_t *ret_mount_id)
{
	AUTO(close) int fd = copy_fetch(keeper_fd);
	struct statx status;
	int r = fd < 0 ? fd : 0;

	if (r == 0 && (from.uid != to.uid || from.gid != to.gid))
		r = owner_change(fd, from, to);
	r = r ?: errno_result(statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_MNT_ID, &status));
	r = r ?: errno_result(move_mount(fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH));
	if (r == 0)
		*ret_mount_id = status.stx_mnt_id;
	return r;
}
