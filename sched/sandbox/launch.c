/*
 * A child borrows the daemon's memory until exec or exit, while the daemon's other
 * threads run on. So it makes only system calls, with every signal blocked.
 */
#include "sched/sandbox/launch.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/netlink.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/cleanup.h"

/* The sanitizers know nothing of the child's stack. */
#define IN_CHILD __attribute__((no_sanitize("address", "thread", "undefined")))

/* glibc's other name for clone. ThreadSanitizer takes a call of clone for a fork, even with CLONE_VM. */
extern __typeof__(clone) __clone;

#define STACK_SIZE (32 * 1024)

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

/*
 * Process 1 starts out with the daemon's table of descriptors, and copies only the start of it, up to these.
 * Copying and closing thousands would take longer than the rest of its start, and closing a file on network
 * storage can wait for the server. Between launches, each is a copy of the last.
 */
enum {
	SLOT_PROGRAM = LAUNCH_FDS,
	SLOT_FILLER,
	SLOT_COUNT
};
static int slots[SLOT_COUNT], slots_taken;

int launch_reserve(void)
{
	AUTO(close) int fd = slots_taken < SLOT_COUNT ? errno_result(open("/", O_PATH | O_CLOEXEC)) : -1;

	for (; slots_taken < SLOT_COUNT; slots_taken++) {
		/* Each lies above those before it, and above the numbers that process 1 gives them. */
		int least = slots_taken ? slots[slots_taken - 1] : LAUNCH_FDS;

		slots[slots_taken] = fd < 0 ? fd : errno_result(fcntl(fd, F_DUPFD_CLOEXEC, least));
		if (slots[slots_taken] < 0)
			return slots[slots_taken];
	}
	return 0;
}

IN_CHILD static int child_main(void *argument)
{
	static const char *const argv[] = { "workfs-init", NULL };
	struct launch *launch = argument;

	if (syscall(SYS_prctl, PR_SET_PDEATHSIG, (long)SIGKILL, 0L, 0L, 0L) < 0)
		return give_up(launch, "tie it to the daemon");
	if (syscall(SYS_close_range, (long)slots[SLOT_FILLER], (long)UINT_MAX, (long)CLOSE_RANGE_UNSHARE) < 0)
		return give_up(launch, "close the daemon's descriptors");
	for (int i = 0; i < LAUNCH_FDS; i++)
		if (syscall(SYS_dup3, slots[i], i, 0) < 0)
			return give_up(launch, "pass descriptors");
	if (keep_capabilities() < 0)
		return give_up(launch, "keep capabilities");
	syscall(SYS_execveat, slots[SLOT_PROGRAM], "", argv, argv + 1, AT_EMPTY_PATH);
	return give_up(launch, "execute");
}

/*
 * A process with threads can't change its user namespace, and an ordinary user can enter the network
 * namespace only from there. So a child does it. It shares the daemon's descriptors, and so what it opens
 * stays.
 */
struct visit {
	const struct netns *netns; /* to join, unless NULL */
	long (*act)(void *data);   /* returns -1 with errno set, or a result */
	void *data;
	int result;
};

IN_CHILD static int visit_main(void *argument)
{
	struct visit *visit = argument;
	const struct netns *netns = visit->netns;
	long result = -1;

	if (!netns || (syscall(SYS_setns, netns->user_fd, CLONE_NEWUSER) == 0 &&
		       syscall(SYS_setns, netns->net_fd, CLONE_NEWNET) == 0))
		result = visit->act(visit->data);
	visit->result = result < 0 ? -errno : (int)result;
	return 0;
}

static int visit_run(const struct netns *netns, long (*act)(void *data), void *data)
{
	const int flags = CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD;
	struct visit visit = { netns, act, data, -ECHILD };
	_Alignas(64) char stack[STACK_SIZE];
	sigset_t all, before;
	pid_t pid;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	/* Not clone3, which container runtimes block. */
	pid = errno_result(__clone(visit_main, stack + sizeof(stack),
				   netns ? flags : flags | CLONE_NEWUSER | CLONE_NEWNET, &visit));
	if (pid > 0)
		waitpid(pid, NULL, 0);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return pid < 0 ? pid : visit.result;
}

struct init_start {
	struct launch *launch;
	char *stack_end;
};

/* With CLONE_PARENT, process 1 is the child of the daemon's thread. */
IN_CHILD static long clone_init(void *data)
{
	const int flags =
		CLONE_VM | CLONE_VFORK | CLONE_FILES | CLONE_PIDFD | CLONE_PARENT | CLONE_NEWPID | SIGCHLD;
	struct init_start *start = data;

	return __clone(child_main, start->stack_end, flags, start->launch, &start->launch->pid_fd);
}

int launch_init(struct launch *launch)
{
	_Alignas(64) char stack[STACK_SIZE];
	struct init_start start = { launch, stack + sizeof(stack) };
	int r = launch_reserve();

	if (r < 0)
		return r;
	for (int i = 0; i < SLOT_FILLER && r >= 0; i++)
		r = errno_result(
			dup3(i == SLOT_PROGRAM ? launch->program_fd : launch->fds[i], slots[i], O_CLOEXEC));
	launch->pid = r < 0 ? r : visit_run(launch->netns, clone_init, &start);
	for (int i = 0; i < SLOT_FILLER; i++)
		dup3(slots[SLOT_FILLER], slots[i], O_CLOEXEC);
	return launch->pid < 0 ? launch->pid : 0;
}

IN_CHILD static long open_namespaces(void *data)
{
	struct netns *netns = data;

	netns->user_fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/ns/user", O_RDONLY | O_CLOEXEC);
	if (netns->user_fd >= 0)
		netns->net_fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/ns/net", O_RDONLY | O_CLOEXEC);
	if (netns->net_fd >= 0)
		netns->route_fd = (int)syscall(SYS_socket, AF_NETLINK,
					       SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);
	return netns->route_fd < 0 ? -1 : 0;
}

int launch_namespaces(struct netns *netns)
{
	return visit_run(NULL, open_namespaces, netns);
}

IN_CHILD static long open_socket(void *data)
{
	const int *arguments = data;

	return syscall(SYS_socket, arguments[0], arguments[1], arguments[2]);
}

int launch_socket(const struct netns *netns, int domain, int type, int protocol)
{
	int arguments[] = { domain, type, protocol };

	return visit_run(netns, open_socket, arguments);
}
