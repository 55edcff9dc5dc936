#include "worktree/helper.h"

#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/frame.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "base/program.h"
#include "worktree/protocol.h"

#define PROGRAM "workfs-git"
#define ASK_INTERVAL_MS 100

struct git_helper {
	pthread_mutex_t lock; /* for all the rest */
	int control_fd;       /* -1 while there is no server */
	int pid_fd;           /* the server's, or -1 */
};

struct call {
	int fds[CALL_SOCKETS];
	struct buffer in, out;
	struct git_observer observer;
	char reply_type;
	json_t *reply;
};

int git_helper_new(struct git_helper **ret, struct fault *fault)
{
	struct git_helper *helper = malloc(sizeof(*helper));

	if (!helper)
		return fault_set(fault, -ENOMEM, "set up the git helper");
	*helper = (struct git_helper){ .lock = PTHREAD_MUTEX_INITIALIZER, .control_fd = -1 };
	*ret = helper;
	return 0;
}

static void server_stop(struct git_helper *helper)
{
	siginfo_t info;

	if (helper->control_fd < 0)
		return;
	/* Closing is not enough while a child between fork and exec has a copy. */
	shutdown(helper->control_fd, SHUT_RDWR);
	fd_close(&helper->control_fd);
	/* Not by its pid: a daemon that is process 1 may have reaped it, and given that to another child. */
	TEMP_FAILURE_RETRY(waitid(P_PIDFD, helper->pid_fd, &info, WEXITED));
	fd_close(&helper->pid_fd);
}

void git_helper_free(struct git_helper *helper)
{
	if (!helper)
		return;
	server_stop(helper);
	pthread_mutex_destroy(&helper->lock);
	free(helper);
}

/* It gets a session of its own, so that a terminal's signals reach only the daemon. */
static int spawn(char *path, int control_fd, pid_t *ret)
{
	char *arguments[] = { path, NULL };
	const struct program_fd fds[] = { { control_fd, STDIN_FILENO }, { -1, STDOUT_FILENO } };

	return program_start(path, arguments, environ, fds, COUNT_OF(fds),
			     POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSID, ret);
}

static int server_start(struct git_helper *helper, struct fault *fault)
{
	AUTO(free) char *path = NULL;
	int pair[2], r = path_find_program(PROGRAM, &path);
	pid_t pid;

	if (r == -ENOENT) {
		fault_say(fault, -ENOEXEC, "the program \"" PROGRAM "\" is missing");
		return fault_remedy(fault, "install workfs again");
	}
	if (r < 0)
		return fault_set(fault, r, "find the program \"" PROGRAM "\"");
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fault_set(fault, -errno, "start the git helper");
	r = spawn(path, pair[1], &pid);
	close(pair[1]);
	if (r < 0) {
		close(pair[0]);
		return fault_set(fault, r, "start \"%s\"", path);
	}
	helper->pid_fd = errno_result(syscall(SYS_pidfd_open, pid, 0));
	helper->control_fd = pair[0];
	return 0;
}

static int send_sockets(int control_fd, const int fds[CALL_SOCKETS])
{
	return io_send(control_fd, "", 1, fds, CALL_SOCKETS, 0);
}

/* The caller holds the lock. */
static int server_submit(struct git_helper *helper, const int fds[CALL_SOCKETS], struct fault *fault)
{
	int r = helper->control_fd < 0 ? -EPIPE : send_sockets(helper->control_fd, fds);

	if (r == -EPIPE || r == -ECONNRESET) {
		server_stop(helper);
		if (server_start(helper, fault) < 0)
			return fault->code;
		r = send_sockets(helper->control_fd, fds);
	}
	return r < 0 ? fault_set(fault, r, "call the git helper") : 0;
}

static int call_start(struct git_helper *helper, struct call *call, struct fault *fault)
{
	int theirs[CALL_SOCKETS] = { -1, -1 }, pair[2], r = 0;

	for (int i = 0; i < CALL_SOCKETS && r == 0; i++) {
		r = errno_result(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair));
		if (r == 0) {
			call->fds[i] = pair[0];
			theirs[i] = pair[1];
		}
	}
	if (r < 0) {
		fault_set(fault, r, "call the git helper");
	} else {
		pthread_mutex_lock(&helper->lock);
		r = server_submit(helper, theirs, fault);
		pthread_mutex_unlock(&helper->lock);
	}
	fd_close(&theirs[CALL_DATA]);
	fd_close(&theirs[CALL_LIFE]);
	return r;
}

static void call_send(struct call *call)
{
	ssize_t size = send(call->fds[CALL_DATA], buffer_front(&call->out), buffer_size(&call->out),
			    MSG_NOSIGNAL | MSG_DONTWAIT);

	/* Why the process is gone shows when reading. */
	if (size >= 0)
		buffer_consume(&call->out, size);
	else if (errno != EAGAIN && errno != EINTR)
		buffer_clear(&call->out);
}

/* 1: more may come; 0: the stream has ended. */
static int call_receive(struct call *call)
{
	int r = buffer_read(&call->in, call->fds[CALL_DATA], 65536);
	struct frame frame;

	if (r <= 0)
		return r == -ECONNRESET ? 0 : r;
	while ((r = frame_take(&call->in, CALL_REPLY_MAX, &frame)) > 0) {
		AUTO(json_decref) json_t *value = frame_json(&frame);

		if (!value || call->reply)
			return -EPROTO;
		if (frame.type != CALL_PROGRESS) {
			call->reply_type = frame.type;
			call->reply = TAKE(value);
		} else if (call->observer.progress) {
			call->observer.progress(call->observer.data, value);
		}
	}
	return r < 0 ? r : 1;
}

/* Until the reply or the end of the stream. */
static int call_converse(struct call *call)
{
	int64_t ask_us = clock_steady_us() + ASK_INTERVAL_MS * INT64_C(1000);
	int r = 1;

	while (r > 0 && !call->reply) {
		struct pollfd ready = { .fd = call->fds[CALL_DATA], .events = POLLIN };

		if (buffer_size(&call->out) > 0)
			ready.events |= POLLOUT;
		if (poll(&ready, 1, call->observer.gives_up ? ASK_INTERVAL_MS : -1) < 0 && errno != EINTR)
			return errno_result(-1);
		if (ready.revents & POLLOUT)
			call_send(call);
		if (ready.revents & ~POLLOUT)
			r = call_receive(call);
		if (call->reply || !call->observer.gives_up || clock_steady_us() < ask_us)
			continue;
		if (call->observer.gives_up(call->observer.data))
			return -ECANCELED;
		ask_us = clock_steady_us() + ASK_INTERVAL_MS * INT64_C(1000);
	}
	return r < 0 ? r : 0;
}

/* Returns the wait status or a negative errno. -ESRCH: the server died, and so did the call's process. */
static int call_await_end(struct call *call)
{
	char rest[4096];
	ssize_t size;
	int status;

	do
		size = recv(call->fds[CALL_LIFE], &status, sizeof(status), MSG_WAITALL);
	while (size < 0 && errno == EINTR);
	if (size == sizeof(status))
		return status;
	do
		size = read(call->fds[CALL_DATA], rest, sizeof(rest));
	while (size > 0 || (size < 0 && errno == EINTR));
	return -ESRCH;
}

static int explain_silence(int status, struct fault *fault)
{
	if (status < 0 && status != -ESRCH)
		return fault_set(fault, status, "start a process of the git helper");
	if (status < 0)
		fault_say(fault, -EIO, "the git helper ended before it answered");
	else if (WIFSIGNALED(status))
		fault_say(fault, -EIO, "the git helper was killed by signal %d (%s)", WTERMSIG(status),
			  sigdescr_np(WTERMSIG(status)) ?: "unknown");
	else
		fault_say(fault, -EIO, "the git helper exited with status %d before it answered",
			  WEXITSTATUS(status));
	return fault_remedy(fault, "try again; the daemon's log may say more");
}

static void auto_call_clear(struct call *call)
{
	fd_close(&call->fds[CALL_DATA]);
	fd_close(&call->fds[CALL_LIFE]);
	buffer_clear(&call->in);
	buffer_clear(&call->out);
	json_decref(call->reply);
}

int git_helper_call(struct git_helper *helper, const json_t *request, const struct git_observer *observer,
		    json_t **ret, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .fds = { -1, -1 } };
	int status, r = frame_put_json(&call.out, CALL_REQUEST, request);

	if (r >= 0 && buffer_size(&call.out) > CALL_REQUEST_MAX)
		r = -EMSGSIZE;
	if (r < 0)
		return fault_set(fault, r, "call the git helper");
	if (observer)
		call.observer = *observer;
	if (call_start(helper, &call, fault) < 0)
		return fault->code;
	r = call_converse(&call);
	if (r < 0)
		shutdown(call.fds[CALL_LIFE], SHUT_WR);
	status = call_await_end(&call);
	if (r < 0)
		return fault_set(fault, r, "wait for the git helper");
	if (!call.reply)
		return explain_silence(status, fault);
	if (call.reply_type != CALL_RESULT)
		return jsonx_fault_get(call.reply, fault);
	*ret = TAKE(call.reply);
	return 0;
}
