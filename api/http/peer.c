/*
 * One TCP connection. Its timer runs whenever we wait for the client, and never while the client waits for
 * us: that is, while the connection is suspended.
 */
#include <fcntl.h>
#include <gnutls/gnutls.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "api/http/internal.h"

#define HANGUP_GRACE_MS 250 /* a client that only closed its sending side still gets a quick answer */
#define LINGER_MS 10000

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
	if (server->lingerer_count >= server->config->max_connections)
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
static bool peer_kept_pace(struct peer *peer)
{
	const struct http_config *config = peer->server->config;
	int64_t moved = peer->moved_bytes;
	int unsent = 0;

	if (ioctl(peer->fd, SIOCOUTQ, &unsent) == 0 && unsent < peer->unsent_bytes)
		moved += peer->unsent_bytes - unsent;
	peer->unsent_bytes = unsent;
	return moved > 0 && moved >= config->min_bytes_per_second * config->client_timeout_ms / 1000;
}

static void peer_on_timeout(void *data)
{
	struct peer *peer = data;
	const struct http_config *config = peer->server->config;

	if (peer->wait == PEER_IDLE) {
		peer_drop(peer);
	} else if (peer->wait == PEER_HEADERS) {
		reply_interrupt(peer, 408, "the headers took more than %g s",
				(double)config->client_timeout_ms / 1000);
	} else if (peer_kept_pace(peer)) {
		peer_await(peer, PEER_TRANSFER);
	} else if (peer->exchange && peer->exchange->is_queued) {
		/* Or the kernel would keep what the client does not read. */
		setsockopt(peer->fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
		peer->has_hung_up = true;
		peer_drop(peer);
	} else {
		reply_interrupt(peer, 408, "the body came at less than %lld bytes a second",
				(long long)config->min_bytes_per_second);
	}
}

void peer_await(struct peer *peer, enum peer_wait wait)
{
	const struct http_config *config = peer->server->config;

	peer->wait = wait;
	peer->moved_bytes = 0;
	loop_timer_start(&peer->timer, peer->server->loop,
			 wait == PEER_IDLE ? config->idle_ms : config->client_timeout_ms, peer_on_timeout,
			 peer);
}

void peer_suspend(struct peer *peer)
{
	if (peer->is_suspended)
		return;
	peer->is_suspended = true;
	loop_timer_stop(&peer->timer);
	MHD_suspend_connection(peer->connection);
}

void peer_resume(struct peer *peer)
{
	if (!peer || !peer->is_suspended)
		return;
	peer->is_suspended = false;
	peer_await(peer, PEER_TRANSFER);
	MHD_resume_connection(peer->connection);
	server_kick(peer->server);
}

/* The library can't be told to close a connection from outside a callback, so it finds the socket closed. */
static void peer_shut(struct peer *peer, int how)
{
	peer->is_dropped = true;
	shutdown(peer->fd, how);
	peer_resume(peer);
	loop_timer_stop(&peer->timer);
	if (peer->exchange) {
		peer->exchange->has_left = true;
		exchange_kick(peer->exchange);
	}
}

void peer_drop(struct peer *peer)
{
	peer_shut(peer, SHUT_RDWR);
}

static void peer_on_grace_end(void *data)
{
	peer_drop(data);
}

/* Callbacks refuse a dropped peer, and a client that is still sending causes one. For others, a timer. */
void peer_drop_with(struct peer *peer, const struct buffer *bytes)
{
	const union MHD_ConnectionInfo *tls =
		peer->server->is_tls
			? MHD_get_connection_info(peer->connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)
			: NULL;

	if (peer->is_dropped)
		return;
	if (tls)
		gnutls_record_send(tls->tls_session, buffer_front(bytes), buffer_size(bytes));
	else
		send(peer->fd, buffer_front(bytes), buffer_size(bytes), MSG_DONTWAIT | MSG_NOSIGNAL);
	peer_shut(peer, SHUT_WR);
	loop_timer_start(&peer->timer, peer->server->loop, LINGER_MS, peer_on_grace_end, peer);
}

static void peer_on_hangup_end(void *data)
{
	struct peer *peer = data;
	const struct exchange *exchange = peer->exchange;

	/* A reply that is all there goes out, or fails, by itself. */
	if (exchange && exchange->stage == STAGE_ENDED && exchange->is_queued && !peer->is_dropped)
		return;
	peer_drop(peer);
}

void peers_on_hangup(void *data, unsigned ready)
{
	struct http_server *server = data;
	struct epoll_event events[64];
	int count = epoll_wait(server->hangup_fd, events, COUNT_OF(events), 0);

	(void)ready;
	for (int i = 0; i < count; i++) {
		struct peer *peer = events[i].data.ptr;

		peer->has_hung_up = true;
		loop_timer_start(&peer->hangup_timer, server->loop,
				 events[i].events & (EPOLLHUP | EPOLLERR) ? 0 : HANGUP_GRACE_MS,
				 peer_on_hangup_end, peer);
	}
}

struct peer *peer_of(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static struct peer *peer_new(struct http_server *server, struct MHD_Connection *connection)
{
	int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
	struct peer *peer = malloc(sizeof(*peer));
	struct epoll_event event = { .events = EPOLLRDHUP | EPOLLONESHOT, .data.ptr = peer };

	if (!peer || epoll_ctl(server->hangup_fd, EPOLL_CTL_ADD, fd, &event) < 0) {
		free(peer);
		shutdown(fd, SHUT_RDWR);
		return NULL;
	}
	*peer = (struct peer){ .server = server, .connection = connection, .fd = fd };
	peer->is_surplus = ++server->peer_count > server->config->max_connections;
	list_append(&server->peers, &peer->link);
	/* Finds a client that vanished while it waits for a silent job. */
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ 60 }, sizeof(int));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ 10 }, sizeof(int));
	loop_timer_start(&peer->timer, server->loop, server->config->client_timeout_ms, peer_on_timeout,
			 peer);
	return peer;
}

static void peer_free(struct peer *peer)
{
	struct http_server *server = peer->server;

	epoll_ctl(server->hangup_fd, EPOLL_CTL_DEL, peer->fd, NULL);
	if (!peer->has_hung_up)
		lingerer_start(server, peer->fd);
	list_remove(&peer->link);
	server->peer_count--;
	loop_timer_stop(&peer->timer);
	loop_timer_stop(&peer->hangup_timer);
	free(peer->target);
	free(peer);
	/* At its limit, the library takes up accepting again only in its next run. */
	server_kick(server);
}

void peer_notify(void *data, struct MHD_Connection *connection, void **context,
		 enum MHD_ConnectionNotificationCode code)
{
	if (code == MHD_CONNECTION_NOTIFY_STARTED)
		*context = peer_new(data, connection);
	else if (*context)
		peer_free(TAKE(*context));
}
