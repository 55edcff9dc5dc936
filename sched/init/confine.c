#include "sched/init/confine.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/keyctl.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "sched/sandbox/channel.h"
#include "sched/sandbox/job-user.h"
#include "sched/sandbox/remedy.h"

#define OPEN_FILES_SOFT_LIMIT 1024 /* select() breaks above it */

static int refused(struct fault *fault, const char *step)
{
	fault_set(fault, -errno, "%s", step);
	return remedy_add(fault);
}

int confine_unshare(struct fault *fault)
{
	umask(022);
	if (close_range(CHANNEL_FD + 1, ~0U, 0) < 0 || fcntl(CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0)
		return refused(fault, "close the daemon's descriptors");
	if (setsid() < 0)
		return refused(fault, "start a session");
	/* Where keyctl is missing or filtered, the job can't use the daemon's keys either. */
	if (syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL) < 0 && errno != ENOSYS && errno != EPERM) {
		fault_set(fault, -errno, "leave the daemon's keyring");
		return fault_remedy(fault, "raise the sysctl kernel.keys.maxkeys");
	}
	if (unshare(CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS) < 0)
		return refused(fault, "create mount, IPC and UTS namespaces");
	/* Otherwise what the host mounts later would appear beneath shown paths, writable. */
	if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return refused(fault, "make the mounts private");
	if (sethostname(JOB_USER_HOST, strlen(JOB_USER_HOST)) < 0)
		return refused(fault, "set the host name");
	return 0;
}

/*
 * Through the job's own /proc, since a container's /proc/sys is read-only. Without TIME_WAIT, which guards
 * against delays that loopback does not have, a port is free as soon as the job that listened on it has
 * ended.
 */
int confine_tune_network(struct fault *fault)
{
	static const char *const zeroed[] = { "/proc/sys/net/ipv4/ip_unprivileged_port_start",
					      "/proc/sys/net/ipv4/tcp_max_tw_buckets" };

	for (size_t i = 0; i < COUNT_OF(zeroed); i++) {
		AUTO(close) int fd = open(zeroed[i], O_WRONLY | O_CLOEXEC);

		/* A security module may forbid it. Jobs are no less confined for that. */
		if ((fd < 0 || write(fd, "0", 1) < 0) && errno != EACCES && errno != EPERM && errno != ENOENT)
			return fault_set(fault, -errno, "write to %s", zeroed[i]);
	}
	return 0;
}

int confine_become_job(bool drop_groups, struct fault *fault)
{
	if (drop_groups && setgroups(0, NULL) < 0)
		return refused(fault, "drop the daemon's groups");
	if (setresgid(JOB_USER_ID, JOB_USER_ID, JOB_USER_ID) < 0 ||
	    setresuid(JOB_USER_ID, JOB_USER_ID, JOB_USER_ID) < 0)
		return refused(fault, "become the job's user");
	/* A change of ids clears the signal. Had the daemon died meanwhile, the channel would say so. */
	if (prctl(PR_SET_PDEATHSIG, (long)SIGKILL) < 0 || prctl(PR_SET_DUMPABLE, 0L) < 0)
		return refused(fault, "protect process 1");
	return 0;
}

static int set_limits(void)
{
	struct rlimit files, core;

	if (getrlimit(RLIMIT_NOFILE, &files) < 0 || getrlimit(RLIMIT_CORE, &core) < 0)
		return -1;
	files.rlim_cur = files.rlim_max < OPEN_FILES_SOFT_LIMIT ? files.rlim_max : OPEN_FILES_SOFT_LIMIT;
	/* One byte holds no dump, and unlike 0 it also keeps the kernel from piping one to a host program. */
	core.rlim_cur = core.rlim_max = core.rlim_max ? 1 : 0;
	return setrlimit(RLIMIT_NOFILE, &files) < 0 ? -1 : setrlimit(RLIMIT_CORE, &core);
}

int confine_finish(struct fault *fault)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[2] = { { 0 } };
	long number = 0;

	if (set_limits() < 0)
		return refused(fault, "set resource limits");
	while (prctl(PR_CAPBSET_DROP, number) == 0)
		number++;
	/* EINVAL marks the end of those that this kernel has. The ambient set empties with the others. */
	if (errno != EINVAL || number == 0 || syscall(SYS_capset, &header, none) < 0)
		return refused(fault, "drop capabilities");
	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
		return refused(fault, "set no_new_privs");
	return 0;
}
