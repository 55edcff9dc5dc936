/* The child borrows process 1's memory until exec, so it makes only system calls. */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "sched/sandbox/limit-entry.h"

struct spawn {
	struct limit_entry *entry;
	const char *program;
	char *const *argv;
	int from_fd, to_fd;
	int failed_code;
};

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

	for (int i = 0; i < entry->door_count; i++)
		if (write(entry->doors[i], "0", 1) < 0)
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

static int child_main(void *argument)
{
	struct spawn *spawn = argument;

	spawn->entry->failed_code = enter_limits(spawn->entry);
	if (spawn->entry->failed_code) {
		spawn->failed_code = -EAGAIN;
		return 1;
	}
	if (setsid() >= 0 && pass_descriptor(spawn->from_fd, spawn->to_fd) >= 0 && reset_signals() >= 0)
		execve(spawn->program, spawn->argv, environ);
	spawn->failed_code = -errno;
	return 1;
}

int limit_spawn(struct limit_entry *entry, const char *program, char *const *argv, int from_fd, int to_fd)
{
	struct spawn spawn = { entry, program, argv, from_fd, to_fd, 0 };
	_Alignas(64) char stack[16 * 1024];
	int pid = errno_result(
		clone(child_main, stack + sizeof(stack), CLONE_VM | CLONE_VFORK | SIGCHLD, &spawn));

	if (pid < 0 || !spawn.failed_code)
		return pid;
	TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
	return spawn.failed_code;
}
