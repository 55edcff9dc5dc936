#include "sched/ops/ports.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

#include "base/buffer.h"
#include "sched/context/volume-task.h"
#include "sched/loopback/loopback.h"
#include "sched/receipts/receipt.h"
#include "sched/sandbox/sandbox.h"

#define CHUNK_SIZE 65536
#define BACKLOG_MAX ((size_t)256 * 1024)
#define CONNECT_MS 30000 /* it takes any time only while the server's queue is full */

struct port_request {
	struct volume_task task;
	int port; /* 0: list them */
};

/* It holds nothing of the context: when the jobs end, the server's socket closes. */
struct port_stream {
	struct caller *caller;
	int fd, port;
	struct loop *loop;
	struct loop_watch watch;
	struct loop_timer timer;
	struct buffer input;
	bool is_connected, has_asked, has_input_ended, is_shut;
};

static struct loopback *loopback_of(const struct active_context *active)
{
	const struct job_queue *queue = active->data;

	return queue && loopback_is_used(queue->loopback) ? queue->loopback : NULL;
}

static void stream_fail(struct port_stream *stream, int code)
{
	struct fault fault;

	fault_set(&fault, code, "%s port %d", stream->is_connected ? "talk to" : "connect to", stream->port);
	caller_fail(stream->caller, &fault);
}

/* A server that stops reading may still answer, so a failed write only ends the input. */
static void stream_write(struct port_stream *stream)
{
	if (buffer_write(&stream->input, stream->fd) < 0) {
		buffer_clear(&stream->input);
		stream->has_input_ended = true;
	}
	if (buffer_size(&stream->input) > 0 || stream->is_shut)
		return;
	if (stream->has_input_ended) {
		stream->is_shut = true;
		shutdown(stream->fd, SHUT_WR);
	} else if (!stream->has_asked) {
		stream->has_asked = true;
		stream->caller->methods->want_input(stream->caller);
	}
}

static bool stream_has_room(const struct port_stream *stream)
{
	return stream->caller->methods->backlog(stream->caller) < BACKLOG_MAX;
}

static void stream_step(void *data)
{
	struct port_stream *stream = data;
	struct caller *caller = stream->caller;
	char chunk[CHUNK_SIZE];
	int r = stream_has_room(stream) ? errno_result(recv(stream->fd, chunk, sizeof(chunk), 0)) : -EAGAIN;

	if (r == 0) {
		caller_reply(caller, json_object());
		return;
	}
	if (r < 0 && r != -EAGAIN) {
		stream_fail(stream, r);
		return;
	}
	if (r > 0)
		caller->methods->output(caller, STREAM_OUT, chunk, r);
	stream_write(stream);
	loop_watch_change(&stream->watch, (stream_has_room(stream) ? POLLIN : 0) |
						  (buffer_size(&stream->input) ? POLLOUT : 0));
}

/* Returns 0 while it is still connecting. */
static int socket_check(int fd)
{
	struct sockaddr_storage peer;
	int error = 0;

	if (getpeername(fd, (struct sockaddr *)&peer, &(socklen_t){ sizeof(peer) }) == 0)
		return 1;
	getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof(error) });
	return -error;
}

static void stream_on_ready(void *data, unsigned ready)
{
	struct port_stream *stream = data;
	int r = stream->is_connected ? 1 : socket_check(stream->fd);

	(void)ready;
	if (r < 0)
		stream_fail(stream, r);
	if (r <= 0)
		return;
	if (!stream->is_connected) {
		stream->is_connected = true;
		loop_timer_stop(&stream->timer);
		stream->caller->methods->accepted(stream->caller, "");
	}
	stream_step(stream);
}

static void stream_on_late(void *data)
{
	stream_fail(data, -ETIMEDOUT);
}

/* A caller's events must not call its methods back, so what follows from them runs from a timer. */
static void on_drained(struct caller *caller)
{
	struct port_stream *stream = caller->operation;

	if (stream->is_connected)
		loop_timer_start(&stream->timer, stream->loop, 0, stream_step, stream);
}

static void on_input(struct caller *caller, const char *data, size_t size)
{
	struct port_stream *stream = caller->operation;
	int r = stream->has_asked ? buffer_append(&stream->input, data, size) : -EPROTO;

	if (r < 0) {
		stream_fail(stream, r);
		return;
	}
	stream->has_asked = false;
	stream->has_input_ended |= size == 0;
	on_drained(caller);
}

static void on_leave(struct caller *caller)
{
	stream_fail(caller->operation, -ECANCELED);
}

static void on_detach(struct caller *caller)
{
	struct port_stream *stream = caller->operation;

	loop_timer_stop(&stream->timer);
	loop_watch_stop(&stream->watch);
	buffer_clear(&stream->input);
	close(stream->fd);
	free(stream);
}

/* Over loopback a refusal comes at once. */
static int socket_connect(const struct netns *netns, const char *host, int port)
{
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} to = { .v6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) } }, own = { .v6 = { 0 } };
	AUTO(close) int fd = -1;
	int r;

	if (inet_pton(AF_INET, host, &to.v4.sin_addr) > 0)
		to.any.sa_family = AF_INET;
	else
		inet_pton(AF_INET6, host, &to.v6.sin6_addr);
	fd = netns_socket(netns, to.any.sa_family, SOCK_STREAM, 0);
	r = fd < 0 ? fd : errno_result(connect(fd, &to.any, sizeof(to)));
	if (r == 0 || r == -EINPROGRESS)
		r = socket_check(fd);
	/* There may be no IPv6. And a socket that happens to get the very port would connect to itself. */
	if (r == -EAFNOSUPPORT || r == -EADDRNOTAVAIL || r == -ENETUNREACH ||
	    (r >= 0 && getsockname(fd, &own.any, &(socklen_t){ sizeof(own) }) == 0 &&
	     own.v4.sin_port == to.v4.sin_port))
		return -ECONNREFUSED;
	if (r < 0)
		return r;
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return fd_take(&fd);
}

static int port_open(const struct active_context *active, int port, struct fault *fault)
{
	/* The last is the address of the sandbox's host name. */
	static const char *const hosts[] = { "127.0.0.1", "::1", "127.0.1.1" };
	struct loopback *loopback = loopback_of(active);
	int fd = -ECONNREFUSED;

	if (port == SANDBOX_PROXY_PORT)
		return fault_say(fault, fd, "port %d is workfs's own proxy, which is only for jobs", port);
	for (size_t i = 0; loopback && i < COUNT_OF(hosts) && fd == -ECONNREFUSED; i++)
		fd = socket_connect(loopback_netns(loopback), hosts[i], port);
	if (fd != -ECONNREFUSED)
		return fd < 0 ? fault_set(fault, fd, "connect to port %d", port) : fd;
	fault_say(fault, fd, "nothing listens on port %d of context \"%s\"%s", port, active->id,
		  loopback ? "" : ", which has no job running");
	return fault_remedy(fault, "see those that are open with: workfs port list %s", active->id);
}

static int stream_start(struct volume_task *task, int port)
{
	static const struct caller_handler handler = { on_input, on_drained, on_leave, on_leave, on_detach };
	AUTO(close) int fd = port_open(task->active, port, &task->fault);
	AUTO(free) struct port_stream *stream = fd < 0 ? NULL : calloc(1, sizeof(*stream));
	struct loop *loop = task->node->loop;
	int r = stream ? 0 : -ENOMEM;

	if (fd < 0)
		return fd;
	if (task->caller->left || task->caller->canceled)
		r = -ECANCELED;
	r = r ?: loop_watch_start(&stream->watch, loop, fd, POLLOUT, stream_on_ready, stream);
	if (r < 0)
		return fault_set(&task->fault, r, "connect to port %d", port);
	stream->caller = task->caller;
	stream->fd = fd_take(&fd);
	stream->port = port;
	stream->loop = loop;
	loop_timer_start(&stream->timer, loop, CONNECT_MS, stream_on_late, stream);
	caller_attach(task->caller, &handler, TAKE(stream));
	return 0;
}

static int list_make(struct volume_task *task)
{
	struct loopback *loopback = loopback_of(task->active);
	uint8_t ports[PORT_SET_SIZE] = { 0 };
	int r = loopback ? loopback_find_listeners(loopback, ports) : 0;

	if (r < 0)
		return fault_set(&task->fault, r, "list the ports");
	task->result = json_array();
	for (int port = 1; port <= UINT16_MAX; port++)
		if ((ports[port / 8] >> port % 8 & 1) && port != SANDBOX_PROXY_PORT &&
		    json_array_append_new(task->result, json_pack("{s:i}", "port", port)) < 0)
			return fault_set(&task->fault, -ENOMEM, "list the ports");
	return 0;
}

static int request_work(struct volume_task *task)
{
	return volume_task_open(task, STATE_OPEN_READ);
}

static void request_done(struct volume_task *task)
{
	int port = CONTAINER_OF(task, struct port_request, task)->port;

	if (task->status >= 0)
		task->status = port ? stream_start(task, port) : list_make(task);
	if (task->status < 0 || !port)
		volume_task_answer(task);
}

/* A context that has a job here is at home here, so then a busy lane delays nothing. */
static int request_send(struct scheduler *scheduler, const char *context, int port, struct caller *caller,
			struct fault *fault)
{
	struct port_request *request =
		volume_task_new_in_lane(sizeof(*request), &scheduler->contexts, caller, context, fault);

	if (!request)
		return fault->code;
	request->port = port;
	request->task.is_forwarded = request->task.is_query = true;
	if (loopback_of(request->task.active))
		request_done(&request->task);
	else
		volume_task_run(&request->task, request_work, request_done);
	volume_task_release(&request->task);
	return 0;
}

int ports_connect(struct scheduler *scheduler, const char *context, int64_t port, struct caller *caller,
		  struct fault *fault)
{
	if (port < 1 || port > UINT16_MAX)
		return fault_say(fault, -EINVAL, "a port is a number from 1 to %d", UINT16_MAX);
	return request_send(scheduler, context, (int)port, caller, fault);
}

int ports_list(struct scheduler *scheduler, const char *context, struct caller *caller, struct fault *fault)
{
	return request_send(scheduler, context, 0, caller, fault);
}
