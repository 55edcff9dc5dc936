#include "tools/cli/mcp-socket.h"

#include "api/common/wire.h"
#include "base/clock.h"
#include "base/frame.h"
#include "base/jsonx.h"
#include "tools/client/call.h"
#include "tools/client/channel.h"
#include "tools/client/launch.h"

#define READ_SIZE 65536

struct socket_call *socket_call_new(const struct places *places, const char *operation, const json_t *params)
{
	struct socket_call *call = calloc(1, sizeof(*call));

	if (!call)
		return NULL;
	call->fd = -1;
	call->deadline_us = clock_steady_us() + CALL_PATIENCE_SECONDS * INT64_C(1000000);
	call_build_request(&(struct call){ .op = operation, .params = (json_t *)params }, places,
			   &call->request, &call->refusal);
	return call;
}

void socket_call_free(struct socket_call *call)
{
	list_remove(&call->link);
	fd_close(&call->fd);
	buffer_clear(&call->request);
	buffer_clear(&call->in);
	free(call);
}

static void socket_call_end(struct socket_call *call, const json_t *result, const struct fault *fault)
{
	call->is_over = true;
	mcp_call_finish(&call->call, result, fault);
}

/* 1: connected. 0: try again. */
static int socket_call_connect(const struct socket_call *call, const struct places *places,
			       struct fault *fault)
{
	int r;

	if (call->refusal.code) {
		*fault = call->refusal;
		return fault->code;
	}
	if (clock_steady_us() > call->deadline_us) {
		fault_say(fault, -ETIMEDOUT, "no daemon took the request within %d s", CALL_PATIENCE_SECONDS);
		return fault_remedy(fault, "see %s/%s", places->runtime, WIRE_LOG);
	}
	r = channel_open(places, fault);
	if (r == 0 && (r = launch_on_demand(places, call->deadline_us, fault)) > 0)
		r = channel_open(places, fault);
	return r;
}

void socket_call_send(struct socket_call *call, const struct places *places)
{
	struct fault fault;
	int r = socket_call_connect(call, places, &fault);

	if (r < 0)
		socket_call_end(call, NULL, &fault);
	else if (r > 0 && channel_send(&call->request) == 0)
		call->fd = channel_take();
	channel_close();
}

static void socket_call_lose(struct socket_call *call)
{
	struct fault fault;

	fault_say(&fault, MCP_LOST, "the connection to the daemon was lost");
	socket_call_end(call, NULL, &fault);
}

static void socket_call_take(struct socket_call *call, const struct frame *frame)
{
	bool is_last = frame->type == WIRE_RESULT || frame->type == WIRE_FAULT;
	AUTO(json_decref) json_t *value = is_last ? frame_json(frame) : NULL;
	struct fault fault;

	if (frame->type == WIRE_STDOUT || frame->type == WIRE_STDERR) {
		mcp_call_output(&call->call, frame->type == WIRE_STDERR, frame->data, frame->size);
	} else if (frame->type == WIRE_RETRY) {
		call->has_heard = false;
		fd_close(&call->fd);
	} else if (is_last && !value) {
		socket_call_lose(call);
	} else if (frame->type == WIRE_RESULT) {
		socket_call_end(call, value, NULL);
	} else if (frame->type == WIRE_FAULT) {
		jsonx_fault_get(value, &fault);
		socket_call_end(call, NULL, &fault);
	}
}

void socket_call_receive(struct socket_call *call)
{
	int r = buffer_read(&call->in, call->fd, READ_SIZE);
	struct frame frame;

	/* The daemon closed with part of the request unread, so it did nothing. */
	if (r == -ECONNRESET && !call->has_heard) {
		fd_close(&call->fd);
		return;
	}
	if (r <= 0) {
		socket_call_lose(call);
		return;
	}
	call->has_heard = true;
	while (!call->is_over && call->fd >= 0 && (r = frame_take(&call->in, WIRE_REPLY_LIMIT, &frame)) > 0)
		socket_call_take(call, &frame);
	if (r < 0)
		socket_call_lose(call);
}
