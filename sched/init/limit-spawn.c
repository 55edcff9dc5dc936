/*
 * The child borrows process 1's memory until exec, errno included. So it makes only
 * system calls, and the two take turns: one is always reading from their socket pair.
 */
#include "sched/init/limit-spawn.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* A limit that the daemon inherited stays where it is the lower one. */
static int lower_limit(int resource, rlim_t soft, rlim_t hard)
{
	struct rlimit limit;

	if (soft == 0)
		return 0;
	if (getrlimit(resource, &limit) < 0)
		return -1;
	limit.rlim_max = hard < limit.rlim_max ? hard : limit.rlim_max;
	limit.rlim_cur = soft < limit.rlim_max ? soft : limit.rlim_max;
	return setrlimit(resource, &limit);
}

static int enter_limits(const struct limit_entry *entry)
{
	/* The kernel counts a user's processes in each user namespace, and process 1 is one of them. */
	rlim_t processes = entry->processes ? entry->processes + 1 : 0;

	for (int i = 0; i < entry->cgroup_count; i++)
		if (write(entry->cgroup_fds[i], "0", 1) < 0)
			return -errno;
	/* SIGXCPU comes first, and SIGKILL a second later. */
	if (lower_limit(RLIMIT_CPU, entry->cpu_seconds, entry->cpu_seconds + 1) < 0 ||
	    lower_limit(RLIMIT_DATA, entry->data_bytes, entry->data_bytes) < 0 ||
	    lower_limit(RLIMIT_NPROC, processes, processes) < 0)
		return -errno;
	return 0;
}

/* Not sigaction, which refuses the C library's own two signals. All zeroes mean SIG_DFL. */
static int reset_signals(void)
{
	static const uint64_t zeroes[8];

	for (long number = 1; number < NSIG; number++)
		syscall(SYS_rt_sigaction, number, zeroes, NULL, (long)NSIG / 8);
	return (int)syscall(SYS_rt_sigprocmask, (long)SIG_SETMASK, zeroes, NULL, (long)NSIG / 8);
}

static int pass_descriptor(int from_fd, int to_fd)
{
	if (from_fd < 0)
		return 0;
	return from_fd == to_fd ? fcntl(to_fd, F_SETFD, 0) : dup2(from_fd, to_fd);
}

static int drop_input(void)
{
	int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);

	return fd < 0 ? -1 : pass_descriptor(fd, STDIN_FILENO);
}

static bool give_turn(int fd)
{
	return send(fd, "", 1, MSG_NOSIGNAL) == 1;
}

/* False once the other end is closed, which the kernel does only when the child has let go of the memory. */
static bool await_turn(int fd)
{
	char byte;

	return TEMP_FAILURE_RETRY(read(fd, &byte, 1)) == 1;
}

static int child_main(void *argument)
{
	struct spawner *spawner = argument;
	int fd = spawner->ends[1];

	close(spawner->ends[0]);
	spawner->entry.failed_code = enter_limits(&spawner->entry);
	if (spawner->entry.failed_code) {
		spawner->failed_code = -EAGAIN;
		return 1;
	}
	/* Until the unshare, it follows process 1 from folder to folder. */
	if (setsid() >= 0 && reset_signals() >= 0 && give_turn(fd) && await_turn(fd) &&
	    unshare(CLONE_FS) >= 0 && pass_descriptor(spawner->from_fd, spawner->to_fd) >= 0 &&
	    (!spawner->lacks_input || drop_input() >= 0) &&
	    (!spawner->has_terminal || ioctl(STDIN_FILENO, TIOCSCTTY, 0) >= 0))
		execve(spawner->program, spawner->argv, environ);
	spawner->failed_code = -errno;
	return 1;
}

/* Returns why the child gave up. One that was killed has left no reason. */
static int child_remove(struct spawner *spawner)
{
	int code = spawner->failed_code ?: -EAGAIN;

	kill(spawner->pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(spawner->pid, NULL, 0));
	close(spawner->ends[0]);
	spawner->pid = 0;
	return code;
}

static int child_make(struct spawner *spawner)
{
	int pid;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, spawner->ends) < 0)
		return -errno;
	spawner->failed_code = spawner->entry.failed_code = 0;
	pid = errno_result(clone(child_main, spawner->stack + sizeof(spawner->stack),
				 CLONE_VM | CLONE_FS | SIGCHLD, spawner));
	close(spawner->ends[1]);
	if (pid < 0) {
		close(spawner->ends[0]);
		return pid;
	}
	spawner->pid = pid;
	return await_turn(spawner->ends[0]) ? 0 : child_remove(spawner);
}

static bool child_has_died(const struct spawner *spawner)
{
	char byte;

	return recv(spawner->ends[0], &byte, 1, MSG_DONTWAIT) == 0;
}

void spawner_prepare(struct spawner *spawner)
{
	child_make(spawner);
}

int spawner_start(struct spawner *spawner, const char *program, char *const *argv, int from_fd, int to_fd)
{
	int pid;

	/* One that was made ahead lacks the descriptors that have come since. */
	if (spawner->pid && (from_fd >= 0 || spawner->has_terminal || child_has_died(spawner)))
		child_remove(spawner);
	if (!spawner->pid && (pid = child_make(spawner)) < 0)
		return pid;
	spawner->program = program;
	spawner->argv = argv;
	spawner->from_fd = from_fd;
	spawner->to_fd = to_fd;
	if (!give_turn(spawner->ends[0]) || await_turn(spawner->ends[0]) || spawner->failed_code)
		return child_remove(spawner);
	close(spawner->ends[0]);
	pid = spawner->pid;
	spawner->pid = 0;
	return pid;
}

int spawner_close(struct spawner *spawner, struct fault *fault)
{
	if (spawner->pid)
		child_remove(spawner);
	return limit_entry_close(&spawner->entry, fault);
}
