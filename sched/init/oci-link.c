/* What workfs-init needs of these modes. workfs-oci shares it. */
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/io.h"
#include "sched/init/oci.h"
#include "sched/sandbox/remedy.h"

static int write_own(const char *path, const char *text)
{
	AUTO(close) int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd < 0 ? -errno : io_write_all(fd, text, strlen(text));
}

int oci_change_id(unsigned from_id, unsigned to_id, struct fault *fault)
{
	char map[32];
	int result;

	snprintf(map, sizeof(map), "%u %u 1", to_id, from_id);
	/* The files in /proc of a process that is not dumpable belong to root. */
	result = errno_result(prctl(PR_SET_DUMPABLE, 1L)) ?: errno_result(unshare(CLONE_NEWUSER));
	result = result ?: write_own("/proc/self/setgroups", "deny");
	/* gVisor has no such file. */
	if (result == -ENOENT)
		result = 0;
	result = result ?: write_own("/proc/self/uid_map", map) ?: write_own("/proc/self/gid_map", map);
	result = result ?: errno_result(prctl(PR_SET_DUMPABLE, 0L));
	if (result == 0)
		return 0;
	fault_set(fault, result, "become %u in a nested user namespace", to_id);
	return remedy_add(fault);
}

int oci_take_descriptors(void)
{
	/* With all the places taken, no descriptor arrives in one. gVisor refuses a range up to ~0U. */
	if (dup2(STDIN_FILENO, CHANNEL_FD) < 0 || dup3(STDIN_FILENO, OCI_LINK_FD, O_CLOEXEC) < 0 ||
	    close_range(OCI_LINK_FD + 1, INT_MAX, 0) < 0)
		return -errno;
	for (int place = 0; place <= CHANNEL_FD; place++) {
		AUTO(close) int fd = io_receive_fd(OCI_LINK_FD);

		if (fd < 0)
			return fd;
		if (dup3(fd, place, place == CHANNEL_FD ? O_CLOEXEC : 0) < 0)
			return -errno;
	}
	return 0;
}

int oci_reset_environment(void)
{
	struct statx status;

	clearenv();
	if (syscall(SYS_statx, AT_FDCWD, OCI_STATX_PATH, AT_NO_AUTOMOUNT, 0, &status) == 0 || errno != EINVAL)
		return 0;
	return errno_result(setenv("LD_PRELOAD", OCI_STATX_PATH, 1));
}
