#include "sched/sandbox/obstacle.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <sys/prctl.h>

static bool setting_is(const char *path, char digit)
{
	AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
	char first;

	return fd >= 0 && read(fd, &first, 1) == 1 && first == digit;
}

static const char *remedy_for_refusal(void)
{
	bool is_root = geteuid() == 0;

	if (!is_root && setting_is("/proc/sys/kernel/unprivileged_userns_clone", '0'))
		return "user namespaces are off: run sysctl kernel.unprivileged_userns_clone=1";
	if (!is_root && setting_is("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", '1'))
		return "AppArmor restricts user namespaces: give workfsd and workfs-init a profile that "
		       "grants userns, or run sysctl kernel.apparmor_restrict_unprivileged_userns=0";
	if (prctl(PR_GET_SECCOMP) == SECCOMP_MODE_FILTER)
		return "a seccomp filter is in force: the container's seccomp and AppArmor profiles must "
		       "allow user namespaces, mounts and pivot_root";
	return "allow user namespaces and mounts in them: AppArmor, SELinux or a chroot can forbid them, "
	       "and a root daemon needs CAP_SETUID and CAP_SETGID";
}

int obstacle_explain(struct fault *fault)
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
