/*
 * The child borrows the daemon's memory until exec, while the daemon's other
 * threads run on. So it makes only system calls, with every signal blocked.
 */
#include "sched/sandbox/launch.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/cleanup.h"

/* The sanitizers know nothing of the child's stack. */
#define IN_CHILD __attribute__((no_sanitize("address", "thread", "undefined")))

/* glibc's other name for clone. ThreadSanitizer takes a call of clone for a fork, even with CLONE_VM. */
extern __typeof__(clone) __clone;

#define BUILD_CAPABILITIES                                                                                   \
	(1U << CAP_DAC_OVERRIDE | 1U << CAP_SETGID | 1U << CAP_SETUID | 1U << CAP_SETPCAP |                  \
	 1U << CAP_NET_ADMIN | 1U << CAP_SYS_CHROOT | 1U << CAP_SYS_ADMIN)

IN_CHILD static int give_up(struct launch *launch, const char *step)
{
	launch->failed_code = -errno;
	launch->failed_step = step;
	return 1;
}

/* Process 1 is not root in its namespace, so only ambient capabilities outlive the exec. */
IN_CHILD static long keep_capabilities(void)
{
	static const struct __user_cap_data_struct sets[2] = {
		{ BUILD_CAPABILITIES, BUILD_CAPABILITIES, BUILD_CAPABILITIES },
	};
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, 0 };

	if (syscall(SYS_capset, &header, sets) < 0)
		return -1;
	for (long number = 0; number < 32; number++)
		if ((BUILD_CAPABILITIES >> number & 1) &&
		    syscall(SYS_prctl, PR_CAP_AMBIENT, (long)PR_CAP_AMBIENT_RAISE, number, 0L, 0L) < 0)
			return -1;
	return 0;
}

/* Moves fd out of the way of those that are about to be put in place. */
IN_CHILD static long lift(long fd)
{
	return fd >= LAUNCH_FDS ? fd : syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC, (long)LAUNCH_FDS);
}

IN_CHILD static int child_main(void *argument)
{
	static const char *const argv[] = { "workfs-init", NULL };
	struct launch *launch = argument;
	long program_fd = lift(launch->program_fd), fds[LAUNCH_FDS];

	if (syscall(SYS_prctl, PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) < 0)
		return give_up(launch, "tie it to the daemon");
	for (int i = 0; i < LAUNCH_FDS; i++)
		fds[i] = lift(launch->fds[i]);
	for (int i = 0; i < LAUNCH_FDS; i++)
		if (program_fd < 0 || fds[i] < 0 || syscall(SYS_dup3, fds[i], i, 0) < 0)
			return give_up(launch, "pass descriptors");
	if (keep_capabilities() < 0)
		return give_up(launch, "keep capabilities");
	syscall(SYS_execveat, program_fd, "", argv, argv + 1, AT_EMPTY_PATH);
	return give_up(launch, "execute");
}

int launch_init(struct launch *launch)
{
	const int flags = CLONE_VM | CLONE_VFORK | CLONE_PIDFD | CLONE_NEWUSER | CLONE_NEWPID | SIGCHLD;
	_Alignas(64) char stack[32 * 1024];
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	/* Not clone3, which container runtimes block. */
	launch->pid =
		errno_result(__clone(child_main, stack + sizeof(stack), flags, launch, &launch->pid_fd));
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return launch->pid < 0 ? launch->pid : 0;
}
