#include "base/filter.h"

#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/cleanup.h"

int filter_install(const struct sock_fprog *filter)
{
	/* Without SPEC_ALLOW, Linux before 5.16 slows a filtered process with speculation barriers. */
	const long flags =
		SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
	int result;

	if (prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) < 0)
		return -errno;
	result = errno_result(syscall(SYS_seccomp, (long)SECCOMP_SET_MODE_FILTER, flags, filter));
	/* gVisor knows few flags. */
	if (result == -EINVAL)
		result = errno_result(syscall(SYS_seccomp, (long)SECCOMP_SET_MODE_FILTER,
					      (long)SECCOMP_FILTER_FLAG_TSYNC, filter));
	if (result == -ENOSYS || result == -EINVAL || result == -EPERM)
		return -EOPNOTSUPP;
	return result > 0 ? -ESRCH : result;
}
