#include "worktree/helper.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/frame.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "base/program.h"
#include "worktree/protocol.h"

#define TICK_MS 100
#define SERVER_WAIT_MS 2000 /* for it to kill a call, or to exit */

struct git_helper {
	atomic_int started_count; /* of calls that have a process */
	pthread_mutex_t lock;     /* for all the rest */
	int control_fd;           /* -1 while there is no server */
	int pid_fd;               /* the server's, or -1 */
};

struct call {
	struct git_helper *helper;
	int fds[CALL_SOCKETS];
	bool is_closed[CALL_SOCKETS]; /* nothing more will come */
	int server_fd;                /* a pidfd of the server that got it */
	struct buffer in, out;
	struct git_observer observer;
	struct stall stall;
	int64_t memory_bytes, cpu_ms; /* its limits, or 0 */
	int status; /* CALL_ENDED's, or -ESRCH: the server died, and so did the call's process */
	char reply_type;
	json_t *reply;

	struct fault failure; /* why it was given up */
	int ticks_since;
	bool is_killed;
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

static bool server_await_exit(int pid_fd)
{
	return poll(&(struct pollfd){ .fd = pid_fd, .events = POLLIN }, 1, SERVER_WAIT_MS) > 0;
}

static void server_stop(struct git_helper *helper)
{
	siginfo_t info;

	if (helper->control_fd < 0)
		return;
	/* Closing is not enough while a child between fork and exec has a copy. */
	shutdown(helper->control_fd, SHUT_RDWR);
	fd_close(&helper->control_fd);
	if (!server_await_exit(helper->pid_fd))
		pidfd_send_signal(helper->pid_fd, SIGKILL, NULL, 0);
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
	int pair[2], r = path_find_program(GIT_PROGRAM, &path);
	pid_t pid;

	if (r == -ENOENT) {
		fault_say(fault, -ENOEXEC, "the program \"" GIT_PROGRAM "\" is missing");
		return fault_remedy(fault, "install workfs again");
	}
	if (r < 0)
		return fault_set(fault, r, "find the program \"" GIT_PROGRAM "\"");
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return fault_set(fault, -errno, "start the git helper");
	r = spawn(path, pair[1], &pid);
	close(pair[1]);
	if (r < 0) {
		close(pair[0]);
		return fault_set(fault, r, "start \"%s\"", path);
	}
	helper->pid_fd = errno_result(pidfd_open(pid, 0));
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
		if (r >= 0)
			call->server_fd = fcntl(helper->pid_fd, F_DUPFD_CLOEXEC, 0);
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

static int call_take_frames(struct call *call)
{
	struct frame frame;
	int r;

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
	return r;
}

/* Asks the server to kill the process. The first cause counts. */
static void call_give_up(struct call *call, const struct fault *cause)
{
	if (call->failure.code < 0)
		return;
	call->failure = *cause;
	buffer_clear(&call->out);
	shutdown(call->fds[CALL_LIFE], SHUT_WR);
}

static void call_receive(struct call *call)
{
	int r = buffer_read(&call->in, call->fds[CALL_DATA], 65536);
	struct fault fault;

	call->is_closed[CALL_DATA] = r <= 0;
	if (r > 0)
		r = call_take_frames(call);
	if (r >= 0 || r == -ECONNRESET)
		return;
	buffer_clear(&call->in);
	fault_set(&fault, r, "wait for the git helper");
	call_give_up(call, &fault);
}

static void call_hear_server(struct call *call)
{
	struct call_news news;

	if (TEMP_FAILURE_RETRY(recv(call->fds[CALL_LIFE], &news, sizeof(news), MSG_WAITALL)) != sizeof(news))
		news = (struct call_news){ CALL_ENDED, -ESRCH };
	if (news.kind == CALL_STARTED) {
		call->stall.pid = news.value;
		call->helper->started_count++;
	} else if (news.kind == CALL_KILLED) {
		call->is_killed = true;
	} else {
		call->status = news.value;
		call->is_closed[CALL_LIFE] = true;
		call->helper->started_count -= call->stall.pid > 0;
	}
}

/* What it has resident, less the mapped files, which the kernel can drop. 0 if that is not known. */
static int64_t process_memory_bytes(pid_t pid)
{
	char path[32], text[256] = "", *at = text;
	int64_t pages[3];

	snprintf(path, sizeof(path), "/proc/%d/statm", pid);
	AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0)
		return 0;
	for (size_t i = 0; i < COUNT_OF(pages); i++)
		pages[i] = strtoll(at, &at, 10);
	return (pages[1] - pages[2]) * sysconf(_SC_PAGESIZE);
}

/* It is watched from here, since under an rlimit any allocation could fail, and few would say why. */
static int call_check_limits(const struct call *call, struct fault *fault)
{
	if (!call->stall.pid || call->is_closed[CALL_LIFE])
		return 0;
	if (call->cpu_ms > 0 && call->stall.cpu_ns / 1000000 > call->cpu_ms) {
		fault_say(fault, -ETIME, "git used more than its limit of %g s of processor time",
			  (double)call->cpu_ms / 1000);
		return fault_remedy(fault, "raise the job's timeout, or max_timeout_seconds in workfs.json");
	}
	if (call->memory_bytes > 0 && process_memory_bytes(call->stall.pid) > call->memory_bytes) {
		fault_say(fault, -ENOMEM, "git used more than its limit of %lld MiB of memory",
			  (long long)(call->memory_bytes >> 20));
		return fault_remedy(fault, "raise limits.memory_bytes in workfs.json");
	}
	return 0;
}

/* A server that hangs takes its other calls with it. They could not have ended either. */
static void call_tick(struct call *call)
{
	bool awaits_turn = !call->stall.pid && call->helper->started_count >= CALLS_MAX;
	struct fault fault;

	stall_update(&call->stall);
	if (call_check_limits(call, &fault) < 0 ||
	    (call->observer.check && call->observer.check(call->observer.data, &call->stall, &fault) < 0))
		call_give_up(call, &fault);
	if (call->failure.code == 0 || call->is_killed || call->is_closed[CALL_LIFE] || awaits_turn ||
	    ++call->ticks_since < SERVER_WAIT_MS / TICK_MS)
		return;
	pidfd_send_signal(call->server_fd, SIGKILL, NULL, 0);
	server_await_exit(call->server_fd);
}

/* Until the process is gone. */
static void call_converse(struct call *call)
{
	int64_t tick_us = clock_steady_us() + TICK_MS * INT64_C(1000);

	while (!call->is_closed[CALL_DATA] || !call->is_closed[CALL_LIFE]) {
		struct pollfd ready[CALL_SOCKETS];

		for (int i = 0; i < CALL_SOCKETS; i++)
			ready[i] = (struct pollfd){ .fd = call->is_closed[i] ? -1 : call->fds[i],
						    .events = POLLIN };
		if (buffer_size(&call->out) > 0)
			ready[CALL_DATA].events |= POLLOUT;
		poll(ready, CALL_SOCKETS, TICK_MS);
		if (ready[CALL_DATA].revents & POLLOUT)
			call_send(call);
		if (ready[CALL_DATA].revents & ~POLLOUT)
			call_receive(call);
		if (ready[CALL_LIFE].revents)
			call_hear_server(call);
		if (clock_steady_us() < tick_us)
			continue;
		tick_us = clock_steady_us() + TICK_MS * INT64_C(1000);
		call_tick(call);
	}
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
	fd_close(&call->server_fd);
	buffer_clear(&call->in);
	buffer_clear(&call->out);
	json_decref(call->reply);
}

int git_helper_call(struct git_helper *helper, const json_t *request, const struct git_observer *observer,
		    json_t **ret, struct fault *fault)
{
	AUTO(call_clear) struct call call = { .helper = helper, .fds = { -1, -1 }, .server_fd = -1 };
	int r = frame_put_json(&call.out, CALL_REQUEST, request);

	if (r >= 0 && buffer_size(&call.out) > CALL_REQUEST_MAX)
		r = -EMSGSIZE;
	if (r < 0)
		return fault_set(fault, r, "call the git helper");
	call.memory_bytes = json_integer_value(json_object_get(request, "memory_bytes"));
	call.cpu_ms = json_integer_value(json_object_get(request, "cpu_ms"));
	if (observer)
		call.observer = *observer;
	if (call_start(helper, &call, fault) < 0)
		return fault->code;
	call_converse(&call);
	if (!call.reply && call.failure.code < 0) {
		*fault = call.failure;
		return fault->code;
	}
	if (!call.reply)
		return explain_silence(call.status, fault);
	if (call.reply_type != CALL_RESULT)
		return jsonx_fault_get(call.reply, fault);
	*ret = TAKE(call.reply);
	return 0;
}
