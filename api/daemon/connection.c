#include "api/daemon/connection.h"

#include <string.h>
#include <sys/socket.h>

#include "api/common/wire.h"
#include "base/clock.h"
#include "base/frame.h"
#include "base/jsonx.h"
#include "build-info.h"
#include "sched/receipts/receipt.h"

#define REQUEST_WAIT_MS 60000
#define OUTPUT_FRAME_MAX 65536

static struct connection *connection_of(struct caller *caller)
{
	return CONTAINER_OF(caller, struct connection, caller);
}

void connection_free(struct connection *connection)
{
	struct listener *listener = connection->listener;

	caller_clear(&connection->caller);
	list_remove(&connection->link);
	listener->connection_count--;
	listener->last_busy_us = clock_steady_us();
	loop_timer_stop(&connection->timer);
	loop_watch_stop(&connection->watch);
	fd_close(&connection->fd);
	buffer_clear(&connection->in);
	buffer_clear(&connection->out);
	free(connection);
}

/* Runs from a timer, because the scheduler must not be called, or find its caller freed, in a method. */
static void connection_wind_up(void *data)
{
	struct connection *connection = data;

	if (connection->state == CONNECTION_CALLING)
		caller_leave(&connection->caller);
	else
		connection_free(connection);
}

static void connection_update(struct connection *connection)
{
	bool answered = connection->state == CONNECTION_ANSWERED;
	bool pending;

	if (connection->broken || buffer_write(&connection->out, connection->fd) < 0) {
		connection->broken = true;
		buffer_clear(&connection->out);
	}
	pending = buffer_size(&connection->out) > 0;
	loop_watch_change(&connection->watch,
			  (pending ? POLLOUT : 0) | (answered || connection->broken ? 0 : POLLIN));
	if (connection->broken || (answered && !pending))
		loop_timer_start(&connection->timer, connection->listener->loop, 0, connection_wind_up,
				 connection);
}

static void connection_send(struct connection *connection, char type, const void *data, size_t size)
{
	if (!connection->broken && frame_put(&connection->out, type, data, size) < 0)
		connection->broken = true;
	connection_update(connection);
}

static void method_accepted(struct caller *caller, const char *job_id)
{
	connection_send(connection_of(caller), WIRE_ACCEPTED, job_id, strlen(job_id));
}

static void method_output(struct caller *caller, int stream, const char *data, size_t size)
{
	for (size_t done = 0; done < size; done += OUTPUT_FRAME_MAX)
		connection_send(connection_of(caller), stream == STREAM_OUT ? WIRE_STDOUT : WIRE_STDERR,
				data + done, size - done < OUTPUT_FRAME_MAX ? size - done : OUTPUT_FRAME_MAX);
}

static size_t method_backlog(struct caller *caller)
{
	return buffer_size(&connection_of(caller)->out);
}

static void method_want_input(struct caller *caller)
{
	connection_send(connection_of(caller), WIRE_STDIN_READY, NULL, 0);
}

static void method_progress(struct caller *caller, const json_t *progress)
{
	struct connection *connection = connection_of(caller);

	if (!connection->broken && frame_put_json(&connection->out, WIRE_PROGRESS, progress) >= 0)
		connection_update(connection);
}

static void method_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	struct connection *connection = connection_of(caller);
	AUTO(json_decref) json_t *error = fault ? jsonx_fault(fault) : NULL;

	connection->state = CONNECTION_ANSWERED;
	if (!connection->broken &&
	    frame_put_json(&connection->out, fault ? WIRE_FAULT : WIRE_RESULT, fault ? error : result) < 0)
		connection->broken = true;
	connection_update(connection);
}

static const struct caller_methods methods = {
	.accepted = method_accepted,
	.output = method_output,
	.backlog = method_backlog,
	.want_input = method_want_input,
	.progress = method_progress,
	.finish = method_finish,
};

void connection_turn_away(struct connection *connection)
{
	if (connection->state != CONNECTION_NEW)
		return;
	connection->state = CONNECTION_ANSWERED;
	connection_send(connection, WIRE_RETRY, NULL, 0);
}

static int request_check_place(const json_t *request, const char *key, const char *what, const char *ours,
			       struct fault *fault)
{
	AUTO(free) char *theirs = NULL;

	if (jsonx_bytes_get(json_object_get(request, key), &theirs) < 0)
		return fault_say(fault, -EPROTO, "the request names no %s", what);
	if (!theirs[0] || strcmp(theirs, ours) == 0)
		return 0;
	fault_say(fault, -EINVAL, "the running daemon has the %s \"%s\", not \"%s\"", what, ours, theirs);
	return fault_remedy(fault, "end it with \"workfs stop\", or set another WORKFS_RUNTIME_DIR");
}

/* A daemon that doesn't match can still be looked at and stopped, since that is the remedy. */
static int request_check(const json_t *request, const char *op, const struct node *node, struct fault *fault)
{
	const char *version = json_string_value(json_object_get(request, "version"));

	if (!op || !version)
		return fault_say(fault, -EPROTO, "the request is malformed");
	if (strcmp(op, "daemon.stop") == 0 || strcmp(op, "daemon.status") == 0)
		return 0;
	if (strcmp(version, WORKFS_VERSION) != 0) {
		fault_say(fault, -EPROTO, "the running daemon is version %s, not %.32s", WORKFS_VERSION,
			  version);
		return fault_remedy(fault, "end it with \"workfs stop\"");
	}
	if (request_check_place(request, "volume", "volume", node->volume->path, fault) < 0)
		return fault->code;
	return request_check_place(request, "config", "config folder", node->config_path, fault);
}

static void connection_call(struct connection *connection, const struct frame *frame)
{
	struct service *service = connection->listener->service;
	AUTO(json_decref) json_t *request = frame->type == WIRE_REQUEST ? frame_json(frame) : NULL;
	const char *op = json_string_value(json_object_get(request, "op"));
	struct fault fault;

	loop_timer_stop(&connection->timer);
	connection->state = CONNECTION_CALLING;
	if (request_check(request, op, &service->scheduler->node, &fault) < 0)
		caller_fail(&connection->caller, &fault);
	else
		operation_call(service, op, json_object_get(request, "params"), &connection->caller);
}

static int connection_receive(struct connection *connection)
{
	int r = buffer_read(&connection->in, connection->fd, 16384);
	struct frame frame;
	struct fault fault;

	if (r <= 0)
		return r == -EAGAIN ? 0 : -EPIPE;
	while (connection->state != CONNECTION_ANSWERED &&
	       (r = frame_take(&connection->in, WIRE_REQUEST_LIMIT, &frame)) > 0) {
		if (connection->state == CONNECTION_NEW)
			connection_call(connection, &frame);
		else if (frame.type == WIRE_STDIN && frame.size <= WIRE_STDIN_CHUNK)
			caller_input(&connection->caller, frame.data, frame.size);
		else if (frame.type == WIRE_CANCEL)
			caller_cancel(&connection->caller);
		else
			return -EPROTO;
	}
	if (buffer_size(&connection->in) == 0)
		buffer_clear(&connection->in);
	if (r != -EMSGSIZE || connection->state != CONNECTION_NEW)
		return r;
	loop_timer_stop(&connection->timer);
	fault_say(&fault, -E2BIG, "the request is larger than %d MiB", WIRE_REQUEST_LIMIT >> 20);
	caller_fail(&connection->caller, &fault);
	return 0;
}

static void connection_on_ready(void *data, unsigned ready)
{
	struct connection *connection = data;

	if ((ready & ~POLLOUT) && connection->state != CONNECTION_ANSWERED &&
	    connection_receive(connection) < 0)
		connection->broken = true;
	connection_update(connection);
	if (connection->state == CONNECTION_CALLING && buffer_size(&connection->out) == 0)
		caller_drained(&connection->caller);
}

void connection_start(struct listener *listener, int fd)
{
	struct connection *connection = calloc(1, sizeof(*connection));
	struct ucred peer = { 0 };
	socklen_t size = sizeof(peer);

	if (!connection || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 ||
	    (peer.uid != 0 && peer.uid != geteuid()) ||
	    loop_watch_start(&connection->watch, listener->loop, fd, POLLIN, connection_on_ready,
			     connection) < 0) {
		free(connection);
		close(fd);
		return;
	}
	connection->listener = listener;
	connection->fd = fd;
	connection->started_us = clock_steady_us();
	connection->caller = (struct caller){ .methods = &methods, .uid = peer.uid, .gid = peer.gid };
	connection->caller.principal.role = ROLE_SOCKET;
	list_append(&listener->connections, &connection->link);
	listener->connection_count++;
	loop_timer_start(&connection->timer, listener->loop, REQUEST_WAIT_MS, connection_wind_up, connection);
}
