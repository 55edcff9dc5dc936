#include "worktree/server/server.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/io.h"
#include "worktree/common/git.h"
#include "worktree/protocol.h"

enum {
	POLL_CONTROL,
	POLL_CHILDREN,
	POLL_CALLS
};

struct server {
	int control_fd, children_fd;
	size_t count;
	struct running {
		pid_t pid;
		int life_fd;
		bool is_killed;
	} calls[CALLS_MAX];
};

/* It fails only if the caller is gone. */
static void report(int life_fd, struct call_news news)
{
	send(life_fd, &news, sizeof(news), MSG_NOSIGNAL);
}

static void report_end(int life_fd, int status)
{
	report(life_fd, (struct call_news){ CALL_ENDED, status });
	close(life_fd);
}

static _Noreturn void run_call(const struct server *server, pid_t server_pid, const int fds[CALL_SOCKETS])
{
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != server_pid)
		_exit(1);
	close(fds[CALL_LIFE]);
	close(server->children_fd);
	/* Keeps the number taken, so that no file of a repository becomes the standard input. */
	dup2(STDOUT_FILENO, server->control_fd);
	for (size_t i = 0; i < server->count; i++)
		close(server->calls[i].life_fd);
	_exit(git_dispatch(fds[CALL_DATA]) < 0);
}

/* 1: go on; 0: the daemon is gone. */
static int accept_call(struct server *server)
{
	char byte;
	int fds[CALL_SOCKETS], r = io_receive(server->control_fd, &byte, 1, fds, CALL_SOCKETS);
	pid_t self = getpid(), pid;

	if (r <= 0)
		return r == -ECONNRESET ? 0 : r;
	if (fds[CALL_SOCKETS - 1] < 0)
		return fds[CALL_SOCKETS - 1];
	pid = errno_result(fork());
	if (pid == 0)
		run_call(server, self, fds);
	close(fds[CALL_DATA]);
	if (pid < 0) {
		report_end(fds[CALL_LIFE], pid);
		return 1;
	}
	report(fds[CALL_LIFE], (struct call_news){ CALL_STARTED, pid });
	server->calls[server->count++] = (struct running){ .pid = pid, .life_fd = fds[CALL_LIFE] };
	return 1;
}

static void reap_calls(struct server *server)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	if (read(server->children_fd, &info, sizeof(info)) < 0)
		return;
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
		for (size_t i = 0; i < server->count; i++) {
			if (server->calls[i].pid == pid) {
				report_end(server->calls[i].life_fd, status);
				server->calls[i] = server->calls[--server->count];
				break;
			}
		}
	}
}

/* 1: go on; 0: the daemon is gone. */
static int serve_once(struct server *server)
{
	struct pollfd ready[POLL_CALLS + CALLS_MAX];

	ready[POLL_CONTROL] =
		(struct pollfd){ server->control_fd, server->count < CALLS_MAX ? POLLIN : 0, 0 };
	ready[POLL_CHILDREN] = (struct pollfd){ server->children_fd, POLLIN, 0 };
	for (size_t i = 0; i < server->count; i++) {
		const struct running *call = &server->calls[i];

		ready[POLL_CALLS + i] = (struct pollfd){ call->is_killed ? -1 : call->life_fd, POLLIN, 0 };
	}
	if (poll(ready, POLL_CALLS + server->count, -1) < 0)
		return errno == EINTR ? 1 : errno_result(-1);
	if (ready[POLL_CONTROL].revents & ~POLLIN)
		return 0;
	for (size_t i = 0; i < server->count; i++) {
		if (ready[POLL_CALLS + i].revents && kill(server->calls[i].pid, SIGKILL) == 0) {
			server->calls[i].is_killed = true;
			report(server->calls[i].life_fd, (struct call_news){ .kind = CALL_KILLED });
		}
	}
	if (ready[POLL_CHILDREN].revents)
		reap_calls(server);
	return ready[POLL_CONTROL].revents ? accept_call(server) : 1;
}

int git_serve(int control_fd, struct fault *fault)
{
	struct server server = { .control_fd = control_fd };
	socklen_t size = sizeof(int);
	sigset_t children;
	int type, r;

	if (getsockopt(control_fd, SOL_SOCKET, SO_TYPE, &type, &size) < 0 || type != SOCK_SEQPACKET)
		return fault_say(fault, -EINVAL, "only the workfs daemon starts this program");
	close_range(STDERR_FILENO + 1, ~0U, 0);
	umask(022);
	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	sigprocmask(SIG_BLOCK, &children, NULL);
	server.children_fd = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
	if (server.children_fd < 0 || chdir("/") < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return fault_set(fault, -errno, "start the git helper");
	if (git_setup(fault) < 0)
		return fault->code;
	while ((r = serve_once(&server)) > 0)
		continue;
	for (size_t i = 0; i < server.count; i++)
		kill(server.calls[i].pid, SIGKILL);
	while (wait(NULL) > 0)
		continue;
	return r < 0 ? fault_set(fault, r, "wait for calls") : 0;
}
