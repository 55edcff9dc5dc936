#include "sched/init/supervise.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/dir.h"

#define DESCRIPTORS_MAX 64 /* process 1 has about a dozen */

int supervisor_open(struct supervisor *supervisor, int64_t grace_ms, struct fault *fault)
{
	sigset_t child;

	*supervisor = (struct supervisor){ .grace_ms = grace_ms };
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	/* Had the daemon ignored SIGCHLD, the kernel would reap for us and the status would be lost. */
	if (signal(SIGCHLD, SIG_DFL) == SIG_ERR || sigprocmask(SIG_SETMASK, &child, NULL) < 0)
		return fault_set(fault, -errno, "reset signals");
	supervisor->child_fd = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK);
	if (supervisor->child_fd < 0)
		return fault_set(fault, -errno, "watch for SIGCHLD");
	supervisor->proc_fd = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return supervisor->proc_fd < 0 ? fault_set(fault, -errno, "open /proc") : 0;
}

static void start_grace(struct supervisor *supervisor, int64_t grace_ms)
{
	supervisor->timeout_us = 0;
	if (!supervisor->deadline_us)
		supervisor->deadline_us = clock_steady_us() + grace_ms * 1000;
}

static void report_exit(struct supervisor *supervisor, int status)
{
	struct sandbox_event *event = &supervisor->event;

	event->kind = SANDBOX_EXITED;
	event->signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	event->exit_code = event->signal ? 128 + event->signal : WEXITSTATUS(status);
	/* If the daemon is gone, the next wait finds out. */
	channel_send_event(CHANNEL_FD, event);
	supervisor->shell = 0;
	supervisor->shell_was_stopped = supervisor->stopping;
	start_grace(supervisor, supervisor->grace_ms);
}

/* Returns whether any process is left. Every process of the job descends from this one. */
static bool reap(struct supervisor *supervisor, int options)
{
	for (;;) {
		int status;
		pid_t pid = TEMP_FAILURE_RETRY(waitpid(-1, &status, __WALL | options));

		if (pid <= 0)
			return pid == 0;
		/* A child that called PTRACE_TRACEME reports its stops here. They are not exits. */
		if (WIFSTOPPED(status))
			syscall(SYS_ptrace, PTRACE_DETACH, pid, 0L,
				WSTOPSIG(status) == SIGTRAP ? 0L : (long)WSTOPSIG(status));
		else if (pid == supervisor->shell)
			report_exit(supervisor, status);
	}
}

static void stop(struct supervisor *supervisor)
{
	if (supervisor->stopping)
		return;
	supervisor->stopping = true;
	kill(-1, SIGTERM);
	/* An interactive shell ignores SIGTERM. */
	if (supervisor->terminal.is_open && supervisor->shell)
		kill(supervisor->shell, SIGHUP);
	kill(-1, SIGCONT);
	start_grace(supervisor, supervisor->stop_grace_ms);
}

static void pass_signal(const struct supervisor *supervisor, int number)
{
	pid_t group = terminal_foreground(&supervisor->terminal) ?: supervisor->shell;

	if (group)
		kill(-group, number);
}

static int obey(struct supervisor *supervisor)
{
	struct order_strings strings;
	struct order order;
	int result = channel_receive_order(CHANNEL_FD, &order, &strings);

	if (result < 0)
		return result;
	if (order.kind == ORDER_STOP)
		stop(supervisor);
	else if (order.kind == ORDER_SIGNAL)
		pass_signal(supervisor, order.signal);
	else if (order.kind == ORDER_RESIZE)
		terminal_resize(&supervisor->terminal, order.terminal);
	return 0;
}

/* Input has a pipe of its own, and must not overtake a resize or a signal that was sent before it. */
static int obey_all_sent(struct supervisor *supervisor)
{
	for (;;) {
		fd_set ready;
		int result;

		FD_ZERO(&ready);
		FD_SET(CHANNEL_FD, &ready);
		if (select(CHANNEL_FD + 1, &ready, NULL, NULL, &(struct timeval){ 0 }) <= 0)
			return 0;
		result = obey(supervisor);
		if (result < 0)
			return result;
	}
}

/* Returns whether what is left of the job must be killed now. */
static bool enforce_limits(struct supervisor *supervisor)
{
	int64_t now_us = clock_steady_us();

	if (supervisor->timeout_us && now_us >= supervisor->timeout_us) {
		supervisor->event.timed_out = true;
		stop(supervisor);
	}
	supervisor->event.excess_memory_bytes = memory_watch_check(&supervisor->memory, supervisor->proc_fd);
	return supervisor->event.excess_memory_bytes > 0 ||
	       (supervisor->deadline_us && now_us >= supervisor->deadline_us);
}

/* 0 stands for never. */
static int64_t earlier_us(int64_t one_us, int64_t other_us)
{
	return one_us && (!other_us || one_us < other_us) ? one_us : other_us;
}

/* Not poll, which fails if the job lowers our RLIMIT_NOFILE. */
static int wait_for_news(struct supervisor *supervisor)
{
	int64_t due_us = earlier_us(earlier_us(supervisor->timeout_us, supervisor->deadline_us),
				    earlier_us(supervisor->memory.due_us, supervisor->terminal.end_due_us));
	int64_t left_us = due_us - clock_steady_us();
	struct timeval timeout = { left_us / 1000000, left_us % 1000000 };
	struct signalfd_siginfo info;
	fd_set ready, writable;

	if (due_us && left_us <= 0)
		return 0;
	FD_ZERO(&ready);
	FD_ZERO(&writable);
	terminal_watch(&supervisor->terminal, &ready, &writable);
	FD_SET(CHANNEL_FD, &ready);
	FD_SET(supervisor->child_fd, &ready);
	if (select(DESCRIPTORS_MAX, &ready, &writable, NULL, due_us ? &timeout : NULL) < 0)
		return errno == EINTR ? 0 : -errno;
	if (FD_ISSET(supervisor->child_fd, &ready) && read(supervisor->child_fd, &info, sizeof(info)) < 0 &&
	    errno != EAGAIN)
		return -errno;
	return FD_ISSET(CHANNEL_FD, &ready) ? obey(supervisor) : 0;
}

static bool has_ended(int proc_fd, const char *pid)
{
	char path[288], line[128] = "";
	AUTO(close) int fd = -1;
	const char *name_end;

	snprintf(path, sizeof(path), "%s/stat", pid);
	fd = openat(proc_fd, path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || read(fd, line, sizeof(line) - 1) < 0)
		return errno == ENOENT || errno == ESRCH;
	name_end = strrchr(line, ')');
	return name_end && !strncmp(name_end, ") Z", 3);
}

static int count_living(int proc_fd)
{
	AUTO(closedir) DIR *proc = fdopendir(proc_fd);
	int count = 0;

	for (struct dirent *entry; proc && dir_next(proc, &entry) > 0;)
		count += strtol(entry->d_name, NULL, 10) > 1 && !has_ended(proc_fd, entry->d_name);
	return count;
}

static void kill_the_rest(struct supervisor *supervisor)
{
	int stragglers = 0;

	if (!supervisor->shell && !supervisor->shell_was_stopped) {
		/* Stopped, they can neither multiply nor slip away while they are counted. */
		kill(-1, SIGSTOP);
		stragglers = count_living(supervisor->proc_fd);
	}
	supervisor->event.stragglers = stragglers;
	kill(-1, SIGKILL);
	reap(supervisor, 0);
}

static int64_t microseconds(struct timeval time)
{
	return (int64_t)time.tv_sec * 1000000 + time.tv_usec;
}

int supervisor_run(struct supervisor *supervisor, const struct outcome *outcome, const struct order *order)
{
	struct sandbox_event *event = &supervisor->event;
	struct rusage usage = { 0 };

	memcpy(event->nonce, order->nonce, sizeof(event->nonce));
	if (order->timeout_ms > 0)
		supervisor->timeout_us = clock_steady_us() + order->timeout_ms * 1000;
	supervisor->stop_grace_ms = order->grace_ms;
	supervisor->shell = outcome->pid;
	if (!outcome->pid)
		report_exit(supervisor, W_EXITCODE(outcome->exit_code, 0));
	while (reap(supervisor, WNOHANG)) {
		int result;

		if (enforce_limits(supervisor)) {
			kill_the_rest(supervisor);
			break;
		}
		result = terminal_read_input(&supervisor->terminal) ? obey_all_sent(supervisor) : 0;
		if (result < 0)
			return result;
		terminal_move(&supervisor->terminal);
		result = wait_for_news(supervisor);
		if (result < 0)
			return result;
	}
	terminal_drain(&supervisor->terminal);
	getrusage(RUSAGE_CHILDREN, &usage);
	event->kind = SANDBOX_DONE;
	event->user_cpu_us = microseconds(usage.ru_utime);
	event->system_cpu_us = microseconds(usage.ru_stime);
	event->max_rss_bytes = (int64_t)usage.ru_maxrss * 1024;
	return channel_send_event(CHANNEL_FD, event);
}
