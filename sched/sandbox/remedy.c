#include "sched/sandbox/remedy.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/io.h"

static bool setting_is(const char *path, char digit)
{
	AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
	char first;

	return fd >= 0 && read(fd, &first, 1) == 1 && first == digit;
}

bool capabilities_are_missing(unsigned capabilities)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[2] = { { 0 } };

	return syscall(SYS_capget, &header, sets) == 0 && (capabilities & ~sets[0].effective);
}

static const char *remedy_for_refusal(void)
{
	bool is_root = geteuid() == 0;

	if (!is_root && setting_is("/proc/sys/kernel/unprivileged_userns_clone", '0'))
		return "user namespaces are off: run sysctl kernel.unprivileged_userns_clone=1";
	if (!is_root && setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", '1'))
		return "AppArmor restricts user namespaces: give workfsd, workfs-view and workfs-init a "
		       "profile that grants userns, or run sysctl "
		       "kernel.apparmor_restrict_unprivileged_userns=0";
	if (is_root && capabilities_are_missing(1U << CAP_SETUID | 1U << CAP_SETGID | 1U << CAP_CHOWN))
		return "a root daemon needs CAP_SETUID, CAP_SETGID and CAP_CHOWN: add them to its container";
	if (prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER)
		return "a seccomp filter is in force: the container's seccomp and AppArmor profiles must "
		       "allow user namespaces, mounts and setns; the runtimes' default "
		       "seccomp profiles do with CAP_SYS_ADMIN";
	return "allow user namespaces and mounts in them: AppArmor, SELinux or a chroot can forbid them";
}

int remedy_add(struct fault *fault)
{
	switch (fault->code) {
	case -ENOSPC:
	case -EUSERS:
		return fault_remedy(fault,
				    "namespaces are off or used up: raise the sysctl "
				    "user.max_user_namespaces, or the user.max_*_namespaces beside it");
	case -ENOSYS:
		return fault_remedy(fault, "workfs needs Linux 5.12 or later, and a seccomp profile that "
					   "allows its mount calls");
	case -EPERM:
	case -EACCES:
		return fault_remedy(fault, "%s", remedy_for_refusal());
	default:
		return fault->code;
	}
}

/* The server's own remedy is CAP_SYS_ADMIN, which is the one for root. */
int view_root_receive(int keeper_fd, struct fault *fault)
{
	int fd = io_receive_fd(keeper_fd);

	if (fd == -ENOSPC || (fd < 0 && fd == fault->code && geteuid() != 0))
		remedy_add(fault);
	return fd;
}
