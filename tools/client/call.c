#include "tools/client/call.h"

#include <poll.h>
#include <stdio.h>

#include "api/common/wire.h"
#include "base/clock.h"
#include "base/jsonx.h"
#include "build-info.h"
#include "tools/client/channel.h"
#include "tools/client/launch.h"
#include "tools/client/progress.h"
#include "tools/client/terminal.h"

#define PAUSE_MAX_US 50000
#define READ_SIZE 65536

/* How an attempt stands, unless it failed. */
enum {
	CALL_PENDING,
	CALL_DONE,
	CALL_AGAIN,
};

struct attempt {
	struct buffer in;
	bool sent;  /* the whole request */
	bool heard; /* anything at all */
};

int call_build_request(const struct call *call, const struct places *places, struct buffer *out,
		       struct fault *fault)
{
	AUTO(json_decref)
	json_t *request = json_pack("{s:s, s:o, s:o, s:s, s:O}", "version", WORKFS_VERSION, "volume",
				    jsonx_bytes(places->volume), "config", jsonx_bytes(places->config), "op",
				    call->op, "params", call->params);

	if (!request || frame_put_json(out, WIRE_REQUEST, request) < 0)
		return fault_set(fault, -ENOMEM, "build the request");
	if (buffer_size(out) - FRAME_HEADER_SIZE > WIRE_REQUEST_LIMIT)
		return fault_say(fault, -E2BIG, "the command takes more than %d MiB as JSON",
				 WIRE_REQUEST_LIMIT >> 20);
	return 0;
}

static int call_lose(struct call *call, const char *how, struct fault *fault)
{
	call->lost = true;
	return fault_say(fault, -ECONNRESET, "%s", how);
}

static int call_take(struct call *call, const struct frame *frame, struct fault *fault)
{
	AUTO(json_decref) json_t *value = NULL;

	switch (frame->type) {
	case WIRE_ACCEPTED:
		snprintf(call->job, sizeof(call->job), "%.*s", (int)frame->size, frame->data);
		return CALL_PENDING;
	case WIRE_STDIN_READY:
		if (call->relay.is_terminal)
			terminal_note_input_wanted();
		call->relay.credit++;
		return CALL_PENDING;
	case WIRE_STDOUT:
	case WIRE_STDERR:
		relay_output(&call->relay, frame);
		return CALL_PENDING;
	case WIRE_PROGRESS:
		value = frame_json(frame);
		progress_show(value);
		return CALL_PENDING;
	case WIRE_RESULT:
		call->result = frame_json(frame);
		if (call->result)
			return CALL_DONE;
		break;
	case WIRE_FAULT:
		value = frame_json(frame);
		return jsonx_fault_get(value, fault);
	case WIRE_RETRY:
		if (!call->job[0])
			return CALL_AGAIN;
		break;
	default:
		break;
	}
	return call_lose(call, "the daemon's answer makes no sense", fault);
}

/* Waits for more from the daemon, or passes on some input. */
static int call_wait(struct call *call, struct attempt *attempt, struct fault *fault)
{
	struct pollfd fds[] = { { channel_fd(), POLLIN, 0 }, { STDIN_FILENO, POLLIN, 0 } };
	int r;

	if (relay_wants_input(&call->relay) && !channel_is_canceled()) {
		if (poll(fds, COUNT_OF(fds), -1) < 0)
			return errno == EINTR ? CALL_PENDING
					      : call_lose(call, "can't wait for the daemon", fault);
		if (fds[1].revents)
			relay_input(&call->relay);
		if (!fds[0].revents)
			return CALL_PENDING;
	}
	r = buffer_read(&attempt->in, channel_fd(), READ_SIZE);
	if (r > 0) {
		attempt->heard = true;
		return CALL_PENDING;
	}
	/*
	 * A Unix socket gives ECONNRESET only if its peer closed with bytes unread. When the request is all
	 * that we sent, the daemon therefore never had the whole of it.
	 */
	if (!attempt->heard && (!attempt->sent || (r == -ECONNRESET && !channel_is_canceled())))
		return CALL_AGAIN;
	return call_lose(call, "the connection to the daemon was lost", fault);
}

static int call_step(struct call *call, struct attempt *attempt, struct fault *fault)
{
	struct frame frame;
	int r;

	if (call->relay.is_detached)
		return CALL_DONE;
	if (call->relay.fault.code) {
		if (!call->runs_job) {
			*fault = call->relay.fault;
			return fault->code;
		}
		channel_cancel();
	}
	r = frame_take(&attempt->in, WIRE_REPLY_LIMIT, &frame);
	if (r < 0)
		return call_lose(call, "the daemon's answer is too large", fault);
	return r > 0 ? call_take(call, &frame, fault) : call_wait(call, attempt, fault);
}

static int call_exchange(struct call *call, const struct buffer *request, struct fault *fault)
{
	struct attempt attempt = { 0 };
	int r;

	if (call->runs_job)
		channel_catch_signals();
	r = channel_send(request);
	/* A daemon that hung up may have left an answer first. */
	if (r < 0 && r != -EPIPE && r != -ECONNRESET)
		return fault_set(fault, r, "send the request");
	attempt.sent = r == 0;
	do
		r = call_step(call, &attempt, fault);
	while (r == CALL_PENDING);
	progress_clear();
	while (r == CALL_DONE && call->awaits_close && buffer_read(&attempt.in, channel_fd(), READ_SIZE) > 0)
		buffer_clear(&attempt.in);
	buffer_clear(&attempt.in);
	return r;
}

static int call_attempt(struct call *call, const struct places *places, const struct buffer *request,
			int64_t deadline_us, struct fault *fault)
{
	int r = channel_open(places, fault);

	if (r == 0 && call->never_starts) {
		call->no_daemon = true;
		return CALL_DONE;
	}
	if (r == 0 && (r = launch_on_demand(places, deadline_us, fault)) > 0)
		r = channel_open(places, fault);
	if (r <= 0)
		return r < 0 ? r : CALL_AGAIN;
	r = channel_is_signaled() ? CALL_AGAIN : call_exchange(call, request, fault);
	channel_close();
	return r;
}

int call_run(struct call *call, const struct places *places, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer request = { 0 };
	int64_t deadline_us = clock_steady_us() + CALL_PATIENCE_SECONDS * INT64_C(1000000);
	useconds_t pause_us = 1000;
	int r = call_build_request(call, places, &request, fault);

	if (r < 0)
		return r;
	while ((r = call_attempt(call, places, &request, deadline_us, fault)) == CALL_AGAIN) {
		usleep(pause_us);
		pause_us = 2 * pause_us < PAUSE_MAX_US ? 2 * pause_us : PAUSE_MAX_US;
		if (channel_is_signaled())
			return fault_say(fault, -EINTR, "canceled before the job was submitted");
		if (clock_steady_us() > deadline_us) {
			fault_say(fault, -ETIMEDOUT, "no daemon took the request within %d s",
				  CALL_PATIENCE_SECONDS);
			return fault_remedy(fault, "see %s/%s", places->runtime, WIRE_LOG);
		}
	}
	return r < 0 ? r : 0;
}
