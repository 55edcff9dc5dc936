/* workfs mcp: a session on standard input and output. It lives in the client, so it outlasts any daemon. */
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>

#include "api/common/text.h"
#include "base/clock.h"
#include "base/jsonx.h"
#include "tools/cli/commands.h"
#include "tools/cli/mcp-socket.h"

#define READ_SIZE 65536
#define BACKLOG_MAX (1 << 20) /* no input is read while more than this waits to go out */
#define RESEND_MS 20
#define WATCHED_CALLS_MAX 1024

enum {
	WATCH_IN,
	WATCH_OUT,
	WATCH_SIGNALS,
	WATCH_CALLS
};

struct stdio {
	struct mcp_session session;
	const struct places *places;
	struct list calls;
	struct buffer in, out;
	size_t scanned;   /* bytes of in that hold no newline */
	bool is_skipping; /* the rest of a line that is too long */
	struct id_scan skipped;
	bool input_ended;
	int signal_fd, signal_number;
	int64_t tick_us;
	struct fault fault; /* of a standard stream */
};

static struct stdio *stdio_of(struct mcp_session *session)
{
	return CONTAINER_OF(session, struct stdio, session);
}

static void transport_send(struct mcp_session *session, const json_t *message)
{
	struct stdio *stdio = stdio_of(session);
	AUTO(free) char *line = json_dumps(message, JSON_COMPACT);

	if (!line || buffer_append(&stdio->out, line, strlen(line)) < 0 ||
	    buffer_append(&stdio->out, "\n", 1) < 0)
		fault_set(&stdio->fault, -ENOMEM, "make a response");
}

static struct mcp_call *transport_call(struct mcp_session *session, struct mcp_request *request,
				       const char *operation, const json_t *params)
{
	struct stdio *stdio = stdio_of(session);
	struct socket_call *call = socket_call_new(stdio->places, operation, params);

	if (!call)
		return NULL;
	call->call.request = request;
	list_append(&stdio->calls, &call->link);
	return &call->call;
}

static void transport_drop(struct mcp_call *call)
{
	CONTAINER_OF(call, struct socket_call, call)->is_over = true;
}

static const struct mcp_transport transport = { transport_send, transport_call, transport_drop, NULL };

static void stdio_take_line(struct stdio *stdio, const char *line, size_t size)
{
	AUTO(json_decref) json_t *message = NULL;
	AUTO(json_decref) json_t *error = NULL;

	while (size > 0 && (line[size - 1] == '\r' || line[size - 1] == ' ' || line[size - 1] == '\t'))
		size--;
	if (size == 0)
		return;
	message = mcp_parse(line, size, &error);
	if (message)
		mcp_receive(&stdio->session, message);
	else
		transport_send(&stdio->session, error);
}

static void stdio_skip(struct stdio *stdio, const char *data, size_t size, bool is_last)
{
	AUTO(json_decref) json_t *error = NULL;

	id_scan_add(&stdio->skipped, data, size);
	stdio->is_skipping = !is_last;
	if (!is_last)
		return;
	error = mcp_refuse_large(&stdio->skipped);
	transport_send(&stdio->session, error);
}

static void stdio_take_lines(struct stdio *stdio)
{
	while (buffer_size(&stdio->in) > 0 && !mcp_is_initializing(&stdio->session)) {
		const char *line = buffer_front(&stdio->in);
		const char *newline =
			memchr(line + stdio->scanned, '\n', buffer_size(&stdio->in) - stdio->scanned);
		size_t size = newline ? (size_t)(newline - line) : buffer_size(&stdio->in);

		if (size > MCP_MESSAGE_MAX || stdio->is_skipping) {
			stdio_skip(stdio, line, size, newline);
		} else if (newline || stdio->input_ended) {
			stdio_take_line(stdio, line, size);
		} else {
			stdio->scanned = size;
			return;
		}
		buffer_consume(&stdio->in, size + (newline != NULL));
		stdio->scanned = 0;
	}
}

static void stdio_read(struct stdio *stdio)
{
	int r = buffer_read(&stdio->in, STDIN_FILENO, READ_SIZE);

	if (r < 0 && r != -EAGAIN)
		fault_set(&stdio->fault, r, "read standard input");
	if (r < 0)
		return;
	stdio->input_ended = r == 0;
	stdio_take_lines(stdio);
	if (stdio->input_ended && stdio->is_skipping)
		stdio_skip(stdio, "", 0, true);
	if (stdio->input_ended)
		mcp_end_input(&stdio->session);
}

/* Standard output may be shared, so it stays blocking. A pipe that is ready takes PIPE_BUF at once. */
static void stdio_write(struct stdio *stdio)
{
	size_t size = buffer_size(&stdio->out) < PIPE_BUF ? buffer_size(&stdio->out) : PIPE_BUF;
	int r = errno_result(write(STDOUT_FILENO, buffer_front(&stdio->out), size));

	if (r >= 0)
		buffer_consume(&stdio->out, r);
	else if (r != -EAGAIN && r != -EINTR)
		fault_set(&stdio->fault, r, "write to standard output");
}

static void stdio_take_signal(struct stdio *stdio)
{
	struct signalfd_siginfo info;

	if (read(stdio->signal_fd, &info, sizeof(info)) != sizeof(info))
		return;
	if (stdio->signal_number)
		_exit(128 + (int)info.ssi_signo);
	stdio->signal_number = (int)info.ssi_signo;
}

/* Sends calls in the order they were made. Returns how long to sleep at most. */
static int stdio_send_calls(struct stdio *stdio)
{
	bool is_held_up = false;

	LIST_EACH (call, &stdio->calls, struct socket_call, link) {
		if (!call->is_over && call->fd < 0 && !is_held_up) {
			socket_call_send(call, stdio->places);
			is_held_up = !call->is_over && call->fd < 0;
		}
		if (call->is_over)
			socket_call_free(call);
	}
	if (is_held_up)
		return RESEND_MS;
	return mcp_is_idle(&stdio->session) ? -1 : MCP_TICK_MS;
}

static bool stdio_is_done(const struct stdio *stdio)
{
	return stdio->input_ended && mcp_is_idle(&stdio->session) && buffer_size(&stdio->out) == 0;
}

static void stdio_wait(struct stdio *stdio, int timeout_ms)
{
	static struct pollfd fds[WATCH_CALLS + WATCHED_CALLS_MAX];
	static struct socket_call *calls[COUNT_OF(fds)];
	bool reads = !stdio->input_ended && buffer_size(&stdio->out) < BACKLOG_MAX &&
		     !mcp_is_initializing(&stdio->session);
	size_t count = WATCH_CALLS;

	fds[WATCH_IN] = (struct pollfd){ reads ? STDIN_FILENO : -1, POLLIN, 0 };
	fds[WATCH_OUT] = (struct pollfd){ buffer_size(&stdio->out) > 0 ? STDOUT_FILENO : -1, POLLOUT, 0 };
	fds[WATCH_SIGNALS] = (struct pollfd){ stdio->signal_fd, POLLIN, 0 };
	LIST_EACH (call, &stdio->calls, struct socket_call, link) {
		if (call->fd >= 0 && count < COUNT_OF(fds)) {
			calls[count] = call;
			fds[count++] = (struct pollfd){ call->fd, POLLIN, 0 };
		}
	}
	if (poll(fds, count, timeout_ms) <= 0)
		return;
	if (fds[WATCH_SIGNALS].revents)
		stdio_take_signal(stdio);
	if (fds[WATCH_OUT].revents)
		stdio_write(stdio);
	if (fds[WATCH_IN].revents)
		stdio_read(stdio);
	for (size_t i = WATCH_CALLS; i < count; i++) {
		if (fds[i].revents && !calls[i]->is_over)
			socket_call_receive(calls[i]);
	}
}

/* As in exec, a signal or a broken stream cancels the jobs, and their end is awaited. */
static void stdio_serve(struct stdio *stdio)
{
	for (int timeout_ms = -1; !stdio_is_done(stdio); timeout_ms = stdio_send_calls(stdio)) {
		stdio_wait(stdio, timeout_ms);
		if (clock_steady_us() >= stdio->tick_us) {
			stdio->tick_us = clock_steady_us() + MCP_TICK_MS * INT64_C(1000);
			mcp_tick(&stdio->session);
		}
		stdio_take_lines(stdio);
		if (stdio->signal_number || stdio->fault.code) {
			stdio->input_ended = true;
			buffer_clear(&stdio->in);
			mcp_abandon(&stdio->session, true);
			buffer_clear(&stdio->out);
		}
	}
}

static int signals_open(void)
{
	struct sigaction hangup;
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN)
		sigaddset(&signals, SIGHUP);
	signal(SIGPIPE, SIG_IGN);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return errno_result(signalfd(-1, &signals, SFD_CLOEXEC));
}

int mcp_run(struct client *client, struct fault *fault)
{
	AUTO(call_clear) struct call create = { .op = "context.create" };
	struct stdio stdio = {
		.session = { .transport = &transport,
			     .context = string_at(client->args.params, "context"),
			     .may_write = true,
			     .may_approve = true },
		.places = &client->places,
	};

	/* Under --json a fault would go to standard output. */
	client->json = false;
	/* A bad id, volume or configuration is reported at the start, where a client shows it. */
	if (client_call(client, &create, fault) < 0)
		return fault->code;
	stdio.signal_fd = signals_open();
	if (stdio.signal_fd < 0)
		return fault_set(fault, stdio.signal_fd, "catch signals");
	mcp_session_init(&stdio.session);
	list_init(&stdio.calls);
	stdio_serve(&stdio);
	LIST_EACH (call, &stdio.calls, struct socket_call, link)
		socket_call_free(call);
	json_decref(id_scan_finish(&stdio.skipped));
	buffer_clear(&stdio.in);
	buffer_clear(&stdio.out);
	close(stdio.signal_fd);
	*fault = stdio.fault;
	return stdio.signal_number ? 128 + stdio.signal_number : fault->code;
}
