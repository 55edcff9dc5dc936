#include "sched/helpers/proxy-link.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/frame.h"
#include "base/io.h"
#include "base/path.h"
#include "base/program.h"
#include "sched/egress/protocol.h"

#define EXIT_WAIT_MS 5000
#define KILL_WAIT_MS 2000
#define READ_SIZE 65536

/* The first cause is the one worth telling. */
static void link_explain(struct proxy_link *link, const struct fault *fault)
{
	if (!link->is_explained)
		link->events->failed(link->data, fault);
	link->is_explained = true;
}

static void link_let_go(struct proxy_link *link)
{
	loop_watch_stop(&link->watch);
	fd_close(&link->fd);
	if (!link->is_replaced) {
		fd_close(&link->connections_fd);
		fd_close(&link->unread_fd);
	}
	buffer_clear(&link->in);
	buffer_clear(&link->out);
}

static void link_begin(struct proxy_link *link);

static void link_close(void *data)
{
	struct proxy_link *link = data;
	siginfo_t info = { 0 };
	struct fault fault;

	waitid(P_PIDFD, link->pid_fd, &info, WEXITED | WNOHANG);
	if (!(link->is_ending || link->is_replaced) || info.si_status != 0) {
		fault_say(&fault, -EIO, "the proxy %s %d",
			  info.si_code == CLD_EXITED ? "exited with status" : "died of signal",
			  info.si_status);
		link_explain(link, &fault);
	}
	link->is_replaced &= !link->is_ending;
	link_let_go(link);
	loop_timer_stop(&link->timer);
	fd_close(&link->pid_fd);
	link->stage = PROXY_CLOSED;
	if (link->is_replaced)
		link_begin(link);
	if (link->stage == PROXY_CLOSED)
		link->events->gone(link->data);
}

static void link_kill(struct proxy_link *link)
{
	pidfd_send_signal(link->pid_fd, SIGKILL, NULL, 0);
	loop_timer_start(&link->timer, link->loop, KILL_WAIT_MS, link_close, link);
}

static void link_on_late(void *data)
{
	struct fault fault;

	fault_say(&fault, -ETIMEDOUT,
		  "the proxy did not end when asked and was killed, so hosts may be missing");
	link_explain(data, &fault);
	link_kill(data);
}

static void link_expect_exit(struct proxy_link *link)
{
	if (!loop_timer_is_running(&link->timer))
		loop_timer_start(&link->timer, link->loop, EXIT_WAIT_MS, link_on_late, link);
}

static void link_on_exit(void *data, unsigned ready)
{
	struct proxy_link *link = data;

	(void)ready;
	if (poll(&(struct pollfd){ .fd = link->pid_fd, .events = POLLIN }, 1, 0) > 0)
		link_close(link);
}

/* Without a watch, the timer ends the wait. */
static void link_hang_up(struct proxy_link *link)
{
	link_let_go(link);
	link->stage = PROXY_LEAVING;
	link_expect_exit(link);
	loop_watch_start(&link->watch, link->loop, link->pid_fd, POLLIN, link_on_exit, link);
}

static int link_deliver(struct proxy_link *link, const struct frame *frame)
{
	AUTO(json_decref) json_t *message = frame_json(frame);
	struct fault fault;

	if (!json_is_object(message))
		return -EPROTO;
	if (frame->type == PROXY_FRAME_EVENT) {
		link->events->event(link->data, message);
		return 0;
	}
	jsonx_fault_get(message, &fault);
	fault_wrap(&fault, "the proxy failed");
	link_explain(link, &fault);
	return 0;
}

static void link_on_ready(void *data, unsigned ready)
{
	struct proxy_link *link = data;
	struct frame frame;
	struct fault fault;
	int r;

	/* After a failed write, the read finds the socket closed. */
	if ((ready & POLLOUT) && (buffer_write(&link->out, link->fd) < 0 || buffer_size(&link->out) == 0)) {
		buffer_clear(&link->out);
		loop_watch_change(&link->watch, POLLIN);
	}
	r = buffer_read(&link->in, link->fd, READ_SIZE);
	if (r == -EAGAIN)
		return;
	if (r > 0) {
		do
			r = frame_take(&link->in, PROXY_EVENT_LIMIT, &frame);
		while (r > 0 && (r = link_deliver(link, &frame)) == 0);
		if (r == 0)
			return;
		fault_set(&fault, r, "read what the proxy sent");
		link_explain(link, &fault);
		link_kill(link);
	}
	link_hang_up(link);
}

/* In a session of its own, so that Ctrl-C at the daemon's terminal lets the daemon stop it in order. */
static int proxy_spawn(const char *program, int control_fd, int connections_fd, pid_t *ret)
{
	/* Otherwise the control socket could land on it. */
	AUTO(close)
	int lifted_fd = errno_result(fcntl(connections_fd, F_DUPFD_CLOEXEC, PROXY_CONNECTIONS_FD + 1));
	char *argv[] = { PROXY_PROGRAM, NULL };
	const struct program_fd fds[] = { { control_fd, PROXY_CONTROL_FD },
					  { lifted_fd, PROXY_CONNECTIONS_FD } };

	if (lifted_fd < 0)
		return lifted_fd;
	return program_start(program, argv, environ, fds, COUNT_OF(fds), POSIX_SPAWN_SETSID, ret);
}

/* Sets errno on failure. */
static int pair_open(int type, int *ours, int *theirs)
{
	int pair[2];

	if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, pair) < 0)
		return -1;
	*ours = pair[0];
	*theirs = pair[1];
	/* Room for a burst of connections while the proxy starts. Linux grants up to twice its default. */
	setsockopt(*ours, SOL_SOCKET, SO_SNDBUF, &(int){ 1 << 20 }, sizeof(int));
	return fcntl(*ours, F_SETFL, O_NONBLOCK);
}

static int link_start(struct proxy_link *link, struct fault *fault)
{
	AUTO(json_decref) json_t *plan = link->events->plan(link->data, fault);
	AUTO(free) char *program = NULL;
	AUTO(close) int their_fd = -1;
	AUTO(close) int connections_fd = fd_take(&link->unread_fd);
	int r;
	pid_t pid = 0;

	if (!plan)
		return fault->code;
	r = path_find_program(PROXY_PROGRAM, &program);
	if (r < 0) {
		fault_set(fault, r, "find the program \"" PROXY_PROGRAM "\"");
		return fault_remedy(fault, "install workfs again");
	}
	if (pair_open(SOCK_STREAM, &link->fd, &their_fd) < 0 ||
	    (connections_fd < 0 && pair_open(SOCK_SEQPACKET, &link->connections_fd, &connections_fd) < 0))
		return fault_set(fault, -errno, "make a socket pair");
	r = frame_put_json(&link->out, PROXY_FRAME_PLAN, plan);
	if (r >= 0)
		r = loop_watch_start(&link->watch, link->loop, link->fd, POLLIN | POLLOUT, link_on_ready,
				     link);
	if (r >= 0)
		r = proxy_spawn(program, their_fd, connections_fd, &pid);
	if (r < 0)
		return fault_set(fault, r, "run \"%s\"", program);
	link->pid_fd = pidfd_open(pid, 0);
	if (link->pid_fd >= 0)
		return 0;
	fault_set(fault, -errno, "watch it");
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	return fault->code;
}

static void link_begin(struct proxy_link *link)
{
	struct fault fault;

	link->stage = PROXY_TALKING;
	link->is_replaced = link->is_explained = false;
	if (link_start(link, &fault) == 0)
		return;
	link_let_go(link);
	link->stage = PROXY_CLOSED;
	fault_wrap(&fault, "start the proxy");
	link_explain(link, &fault);
}

static void link_cut(struct proxy_link *link)
{
	if (buffer_size(&link->out) > 0) {
		/* Without its plan it has done nothing, and has nothing to tell. */
		link->is_explained = true;
		link_kill(link);
		link_hang_up(link);
	} else {
		shutdown(link->fd, SHUT_WR);
		link_expect_exit(link);
	}
}

void proxy_link_open(struct proxy_link *link, struct loop *loop, const struct proxy_events *events,
		     void *data)
{
	*link = (struct proxy_link){ .events = events,
				     .data = data,
				     .loop = loop,
				     .stage = PROXY_AWAITED,
				     .fd = -1,
				     .pid_fd = -1,
				     .connections_fd = -1,
				     .unread_fd = -1 };
}

bool proxy_link_pass(struct proxy_link *link, int fd, const struct proxy_target *target)
{
	if (link->stage == PROXY_AWAITED)
		link_begin(link);
	return (link->stage == PROXY_TALKING || link->is_replaced) && !link->is_ending &&
	       io_send(link->connections_fd, target, sizeof(*target), &fd, 1, MSG_DONTWAIT) >= 0;
}

void proxy_link_replace(struct proxy_link *link)
{
	if (link->stage != PROXY_TALKING || link->is_ending || link->is_replaced)
		return;
	/* First, since the proxy starts to end as soon as either socket does. */
	if (buffer_size(&link->out) == 0)
		send(link->fd, &(char){ PROXY_MARK_REPLACED }, 1, MSG_NOSIGNAL);
	fd_close(&link->connections_fd);
	/* If this fails, connections are refused until link_start has tried again. */
	pair_open(SOCK_SEQPACKET, &link->connections_fd, &link->unread_fd);
	link->is_replaced = true;
	link_cut(link);
}

void proxy_link_finish(struct proxy_link *link)
{
	if (link->stage != PROXY_TALKING || link->is_ending)
		return;
	link->is_ending = true;
	shutdown(link->connections_fd, SHUT_WR);
	link_expect_exit(link);
}

bool proxy_link_end(struct proxy_link *link)
{
	if (link->stage == PROXY_AWAITED) {
		link_let_go(link);
		link->stage = PROXY_CLOSED;
	}
	link->is_ending |= link->is_replaced;
	if (link->stage != PROXY_TALKING || link->is_ending)
		return link->stage != PROXY_CLOSED;
	link->is_ending = true;
	link_cut(link);
	return true;
}
