/*
 * A reply that is sent past the library: after an upgrade, or while the request's body is still coming, when
 * the library sends nothing. After an upgrade the client's bytes are read here too, and the library keeps the
 * connection suspended.
 *
 * The library's own upgrades are not used. With TLS, those of version 0.9.75 pass through a socket pair
 * that never tells of the client's end of input.
 */
#include <gnutls/gnutls.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>

#include "api/http/internal.h"

#define READ_BYTES (64 << 10)       /* more than a TLS record, so none is left half read */
#define BACKLOG_MAX_BYTES (4 << 20) /* a client that asks for more than it reads has to wait */

static ssize_t tls_result(ssize_t r)
{
	if (r == GNUTLS_E_PREMATURE_TERMINATION)
		return 0;
	if (r >= 0)
		return r;
	return gnutls_error_is_fatal((int)r) ? -ECONNRESET : -EAGAIN;
}

static ssize_t direct_send(struct conn *conn, const struct buffer *out)
{
	gnutls_session_t tls = conn_tls(conn);

	if (tls)
		return tls_result(gnutls_record_send(tls, buffer_front(out), buffer_size(out)));
	return errno_result(send(conn->fd, buffer_front(out), buffer_size(out), MSG_DONTWAIT | MSG_NOSIGNAL));
}

static void direct_receive(struct conn *conn)
{
	static char bytes[READ_BYTES];
	gnutls_session_t tls = conn_tls(conn);
	ssize_t r = tls ? tls_result(gnutls_record_recv(tls, bytes, sizeof(bytes)))
			: errno_result(recv(conn->fd, bytes, sizeof(bytes), MSG_DONTWAIT));

	if (r == 0)
		conn->exchange->is_received = true;
	else if (r > 0 ? buffer_append(&conn->exchange->in, bytes, r) < 0 : r != -EAGAIN)
		conn_drop(conn);
}

static bool direct_wants_input(const struct conn *conn)
{
	const struct exchange *exchange = conn->exchange;

	return conn->is_upgraded && exchange->stage == STAGE_HANDLING && exchange->wants_input &&
	       !exchange->is_received && buffer_size(&exchange->in) == 0 &&
	       buffer_size(&exchange->out) < BACKLOG_MAX_BYTES;
}

static void direct_on_ready(void *data, unsigned ready)
{
	struct conn *conn = data;

	exchange_kick(conn->exchange);
	if ((ready & ~POLLOUT) && direct_wants_input(conn))
		direct_receive(conn);
}

static void direct_on_timeout(void *data);

static void direct_await_reader(struct conn *conn)
{
	conn->moved_bytes = 0;
	loop_timer_start(&conn->direct_timer, conn->server->loop, conn->server->config->client_timeout_ms,
			 direct_on_timeout, conn);
}

static void direct_on_timeout(void *data)
{
	if (conn_kept_pace(data))
		direct_await_reader(data);
	else
		conn_drop(data);
}

/* The library's "100 Continue" must go first. It has once the client sends its body. */
static bool direct_may_send(const struct exchange *exchange)
{
	return exchange->conn->is_upgraded || exchange->received_bytes > 0 || exchange->is_received ||
	       !exchange->wants_body || !exchange_header(exchange, "Expect");
}

void direct_flush(struct exchange *exchange)
{
	struct conn *conn = exchange->conn;
	struct buffer *out = &exchange->out;
	ssize_t r = 0;

	if (!conn || !conn->is_direct || !direct_may_send(exchange))
		return;
	while (buffer_size(out) > 0 && (r = direct_send(conn, out)) > 0) {
		buffer_consume(out, r);
		conn->moved_bytes += r;
	}
	if (buffer_size(out) > 0 ? r != -EAGAIN : exchange->is_broken) {
		conn_drop(conn);
		return;
	}
	loop_watch_change(&conn->direct_watch,
			  (buffer_size(out) > 0 ? POLLOUT : 0) | (direct_wants_input(conn) ? POLLIN : 0));
	if (buffer_size(out) == 0) {
		loop_timer_stop(&conn->direct_timer);
		if (exchange->stage == STAGE_ENDED)
			conn_finish(conn);
	} else if (!loop_timer_is_running(&conn->direct_timer)) {
		conn_kept_pace(conn); /* notes what the kernel holds now */
		direct_await_reader(conn);
	}
}

void direct_start(struct exchange *exchange, bool is_upgrade)
{
	struct conn *conn = exchange->conn;
	struct epoll_event event = { .events = EPOLLONESHOT, .data.ptr = conn };

	if (loop_watch_start(&conn->direct_watch, conn->server->loop, conn->fd, 0, direct_on_ready, conn) <
	    0) {
		conn_drop(conn);
		return;
	}
	conn->is_direct = exchange->is_queued = true;
	setsockopt(conn->fd, IPPROTO_TCP, TCP_CORK, &(int){ 0 }, sizeof(int));
	setsockopt(conn->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	exchange_kick(exchange);
	if (!is_upgrade)
		return;
	conn->is_upgraded = true;
	exchange->is_received = exchange->told_end = false;
	/* From now on, a client that closes its sending side has only ended its input. */
	epoll_ctl(conn->server->hangup_fd, EPOLL_CTL_MOD, conn->fd, &event);
	loop_timer_stop(&conn->hangup_timer);
	conn->has_hung_up = false;
}
