/*
 * One TCP connection. Its timer runs whenever we wait for the client, and never while the client waits for
 * us: that is, while the connection is suspended.
 */
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "api/http/internal.h"

#define HANGUP_GRACE_MS 250 /* a client that only closed its sending side still gets a quick answer */
#define LINGER_MS 10000
#define LINGERERS_MIN 16

/* Closing a socket with input unread resets it, and the client may then never see why it was refused. */
struct lingerer {
	struct http_server *server;
	struct list link;
	int fd;
	struct loop_watch watch;
	struct loop_timer timer;
};

static void lingerer_end(void *data)
{
	struct lingerer *lingerer = data;

	lingerer->server->lingerer_count--;
	list_remove(&lingerer->link);
	loop_timer_stop(&lingerer->timer);
	loop_watch_stop(&lingerer->watch);
	fd_close(&lingerer->fd);
	free(lingerer);
}

static void lingerer_on_ready(void *data, unsigned ready)
{
	static char discarded[65536];
	struct lingerer *lingerer = data;
	int r = errno_result(recv(lingerer->fd, discarded, sizeof(discarded), MSG_DONTWAIT));

	(void)ready;
	if (r <= 0 && r != -EAGAIN)
		lingerer_end(lingerer);
}

static void lingerer_start(struct http_server *server, int fd)
{
	struct lingerer *lingerer = calloc(1, sizeof(*lingerer));

	if (!lingerer)
		return;
	if (server->lingerer_count >= LINGERERS_MIN + capacity_limit(server) / 4)
		lingerer_end(LIST_FRONT(&server->lingerers, struct lingerer, link));
	lingerer->server = server;
	lingerer->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	list_append(&server->lingerers, &lingerer->link);
	server->lingerer_count++;
	shutdown(fd, SHUT_WR);
	loop_timer_start(&lingerer->timer, server->loop, LINGER_MS, lingerer_end, lingerer);
	if (lingerer->fd < 0 || loop_watch_start(&lingerer->watch, server->loop, lingerer->fd, POLLIN,
						 lingerer_on_ready, lingerer) < 0)
		lingerer_end(lingerer);
}

void lingerers_end(struct http_server *server)
{
	LIST_EACH (lingerer, &server->lingerers, struct lingerer, link)
		lingerer_end(lingerer);
}

/* The library asks for more only when much of the kernel's buffer is free, so that buffer counts too. */
bool conn_kept_pace(struct conn *conn)
{
	const struct http_config *config = conn->server->config;
	int64_t moved = conn->moved_bytes;
	int unsent = 0;

	if (ioctl(conn->fd, SIOCOUTQ, &unsent) == 0 && unsent < conn->unsent_bytes)
		moved += conn->unsent_bytes - unsent;
	conn->unsent_bytes = unsent;
	return moved > 0 && moved >= config->min_bytes_per_second * config->client_timeout_ms / 1000;
}

static void conn_on_timeout(void *data)
{
	struct conn *conn = data;
	const struct http_config *config = conn->server->config;

	if (conn->wait == CONN_IDLE) {
		conn_drop(conn);
	} else if (conn->wait == CONN_HEADERS) {
		reply_interrupt(conn, 408, "the headers took more than %g s",
				(double)config->client_timeout_ms / 1000);
	} else if (conn_kept_pace(conn)) {
		conn_await(conn, CONN_TRANSFER);
	} else if (conn->exchange && conn->exchange->is_queued) {
		/* Or the kernel would keep what the client does not read. */
		setsockopt(conn->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
		conn->has_hung_up = true;
		conn_drop(conn);
	} else {
		reply_interrupt(conn, 408, "the body came at less than %lld bytes a second",
				(long long)config->min_bytes_per_second);
	}
}

void conn_await(struct conn *conn, enum conn_wait wait)
{
	const struct http_config *config = conn->server->config;

	if (wait != CONN_TRANSFER) {
		list_remove(&conn->link);
		list_append(&conn->server->conns, &conn->link);
	}
	conn->wait = wait;
	conn->moved_bytes = 0;
	loop_timer_start(&conn->timer, conn->server->loop,
			 wait == CONN_IDLE ? config->idle_ms : config->client_timeout_ms, conn_on_timeout,
			 conn);
}

void conn_suspend(struct conn *conn)
{
	if (conn->is_suspended)
		return;
	conn->is_suspended = true;
	loop_timer_stop(&conn->timer);
	MHD_suspend_connection(conn->connection);
}

void conn_resume(struct conn *conn)
{
	if (conn && conn->is_direct)
		exchange_kick(conn->exchange);
	if (!conn || !conn->is_suspended || conn->is_upgraded)
		return;
	conn->is_suspended = false;
	conn_await(conn, CONN_TRANSFER);
	MHD_resume_connection(conn->connection);
	server_kick(conn->server);
}

void conn_end_direct(struct conn *conn)
{
	conn->is_direct = conn->is_upgraded = false;
	loop_watch_stop(&conn->direct_watch);
	loop_timer_stop(&conn->direct_timer);
}

/* The library can't be told to close a connection from outside a callback, so it finds the socket closed. */
static void conn_shut(struct conn *conn, int how)
{
	conn->is_dropped = true;
	conn_end_direct(conn);
	shutdown(conn->fd, how);
	conn_resume(conn);
	loop_timer_stop(&conn->timer);
	if (conn->exchange) {
		conn->exchange->has_left = true;
		exchange_kick(conn->exchange);
	}
}

void conn_drop(struct conn *conn)
{
	/* Nothing else tells the client that a direct reply is not whole. This resets the connection. */
	if (conn->is_direct &&
	    connect(conn->fd, &(struct sockaddr){ AF_UNSPEC, "" }, sizeof(struct sockaddr)) == 0)
		conn->has_hung_up = true;
	conn_shut(conn, SHUT_RDWR);
}

static void conn_on_grace_end(void *data)
{
	conn_drop(data);
}

gnutls_session_t conn_tls(const struct conn *conn)
{
	if (!conn->server->is_tls)
		return NULL;
	return MHD_get_connection_info(conn->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
}

/* Callbacks refuse a dropped connection, and a client that is still sending causes one. For others, a timer.
 */
void conn_finish(struct conn *conn)
{
	if (conn_tls(conn))
		gnutls_bye(conn_tls(conn), GNUTLS_SHUT_WR);
	conn_shut(conn, SHUT_WR);
	loop_timer_start(&conn->timer, conn->server->loop, LINGER_MS, conn_on_grace_end, conn);
}

void conn_drop_with(struct conn *conn, const struct buffer *bytes)
{
	gnutls_session_t tls = conn_tls(conn);

	if (conn->is_dropped)
		return;
	if (tls)
		gnutls_record_send(tls, buffer_front(bytes), buffer_size(bytes));
	else
		send(conn->fd, buffer_front(bytes), buffer_size(bytes), MSG_DONTWAIT | MSG_NOSIGNAL);
	conn_finish(conn);
}

static void conn_on_hangup_end(void *data)
{
	struct conn *conn = data;
	const struct exchange *exchange = conn->exchange;

	/* A reply that is all there goes out, or fails, by itself. */
	if (exchange && exchange->stage == STAGE_ENDED && exchange->is_queued && !conn->is_dropped)
		return;
	conn_drop(conn);
}

void conns_on_hangup(void *data, unsigned ready)
{
	struct http_server *server = data;
	struct epoll_event events[64];
	int count = epoll_wait(server->hangup_fd, events, COUNT_OF(events), 0);

	(void)ready;
	for (int i = 0; i < count; i++) {
		struct conn *conn = events[i].data.ptr;

		conn->has_hung_up = true;
		loop_timer_start(&conn->hangup_timer, server->loop,
				 events[i].events & (EPOLLHUP | EPOLLERR) ? 0 : HANGUP_GRACE_MS,
				 conn_on_hangup_end, conn);
	}
}

struct conn *conn_of(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

/* The library knows only the certificate that it was started with. The handshake has yet to begin. */
static void conn_take_certificate(struct conn *conn)
{
	conn->certificate = certificate_ref(conn->server->certificate);
	gnutls_credentials_set(conn_tls(conn), GNUTLS_CRD_CERTIFICATE, conn->certificate->credentials);
}

static struct conn *conn_new(struct http_server *server, struct MHD_Connection *connection)
{
	int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	struct conn *conn = malloc(sizeof(*conn));
	struct epoll_event event = { .events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = conn };

	if (!conn || epoll_ctl(server->hangup_fd, EPOLL_CTL_ADD, fd, &event) < 0) {
		free(conn);
		shutdown(fd, SHUT_RDWR);
		return NULL;
	}
	*conn = (struct conn){ .server = server, .connection = connection, .fd = fd };
	if (server->is_tls)
		conn_take_certificate(conn);
	server->conn_count++;
	list_append(&server->conns, &conn->link);
	/* Finds a client that vanished while it waits for a silent job. */
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ 60 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ 10 }, sizeof(int));
	loop_timer_start(&conn->timer, server->loop, server->config->client_timeout_ms, conn_on_timeout,
			 conn);
	capacity_make_room(server);
	return conn;
}

static void conn_free(struct conn *conn)
{
	struct http_server *server = conn->server;

	epoll_ctl(server->hangup_fd, EPOLL_CTL_DEL, conn->fd, NULL);
	if (!conn->has_hung_up && !conn->is_evicted)
		lingerer_start(server, conn->fd);
	list_remove(&conn->link);
	server->conn_count--;
	loop_timer_stop(&conn->timer);
	loop_timer_stop(&conn->hangup_timer);
	certificate_unref(conn->certificate);
	free(conn->target);
	free(conn);
	/* Out of descriptors, the library takes up accepting again only in its next run. */
	server_kick(server);
}

void conn_notify(void *data, struct MHD_Connection *connection, void **context,
		 enum MHD_ConnectionNotificationCode code)
{
	if (code == MHD_CONNECTION_NOTIFY_STARTED)
		*context = conn_new(data, connection);
	else if (*context)
		conn_free(TAKE(*context));
}
