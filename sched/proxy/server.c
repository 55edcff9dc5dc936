/*
 * The side towards the job, on libmicrohttpd, with a thread for each connection.
 *
 * That library hands a socket over only after a 101, so a CONNECT is served inside its handler, which then
 * has the connection closed. Where requests inside a CONNECT must be read, a second server gets their plain
 * bytes through a socket pair.
 */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>

#include <openssl/bio.h>
#include <openssl/crypto.h>

#include "base/clock.h"
#include "base/io.h"
#include "sched/egress/protocol.h"
#include "sched/proxy/forward.h"
#include "sched/proxy/tunnel-tls.h"
#include "sched/proxy/tunnel.h"

/* A request's headers and its reply's must fit in it together. */
#define CONNECTION_MEMORY ((size_t)128 << 10)
#define SERVER_FLAGS (MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | MHD_USE_NO_LISTEN_SOCKET)

struct server {
	struct proxy *proxy;
	const struct route *tunnel; /* the CONNECT that this server is inside, or NULL */

	/* The outer server's open connections, direct ones included. */
	pthread_mutex_t lock;
	pthread_cond_t counted;
	int count;
};

static struct MHD_Daemon *server_start(struct server *server);

/* Takes the connection, even if it fails. */
static bool server_add(struct MHD_Daemon *daemon, int fd)
{
	struct sockaddr_in nobody = { .sin_family = AF_INET };

	return MHD_add_connection(daemon, fd, (struct sockaddr *)&nobody, sizeof(nobody));
}

static int socket_of(struct MHD_Connection *connection)
{
	return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

/* The reason is also the status line's, since most clients show nothing else of a CONNECT's answer. */
static void refuse_connect(const struct route *route, int job_fd)
{
	char text[3 * sizeof(route->reason) + 256];
	int size = snprintf(text, sizeof(text),
			    "HTTP/1.1 %u workfs: %s\r\nWorkfs-Reason: %s\r\nContent-Type: text/plain\r\n"
			    "Content-Length: %zu\r\nConnection: close\r\n\r\nworkfs: %s\n",
			    route->status, route->reason, route->reason,
			    strlen("workfs: \n") + strlen(route->reason), route->reason);

	send(job_fd, text, size, MSG_NOSIGNAL);
}

/* A job that has connected directly speaks some other protocol, and can be told nothing. */
static void route_turn_down(const struct route *route, int job_fd)
{
	if (route->is_direct)
		setsockopt(job_fd, SOL_SOCKET, SO_LINGER, &(struct linger){ 1, 0 }, sizeof(struct linger));
	else
		refuse_connect(route, job_fd);
}

static int route_take_up(const struct route *route, int job_fd)
{
	static const char text[] = "HTTP/1.1 200 Connection established\r\n\r\n";

	setsockopt(job_fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
	return route->is_direct ? 0 : io_write_all(job_fd, text, sizeof(text) - 1);
}

static void serve_tunnel(struct route *route, int job_fd)
{
	struct transfer transfer = { 0 };
	struct upstream_link link;
	int r = upstream_link_open(&link, route->proxy, -1);

	if (r < 0)
		route_fail(route, 502, "the proxy ran out of descriptors or memory");
	r = r ?: transfer_open(&transfer, route, &link);
	r = r ?: transfer_connect(&transfer);
	if (r < 0)
		route_turn_down(route, job_fd);
	else if (route_take_up(route, job_fd) == 0)
		tunnel_run(route, job_fd, r);
	transfer_close(&transfer);
	upstream_link_close(&link);
}

static void serve_inside(struct route *route, int job_fd, BIO *job)
{
	struct server server = { .proxy = route->proxy, .tunnel = route };
	struct MHD_Daemon *daemon = server_start(&server);
	bool is_served = false;
	int pair[2];

	if (daemon && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0) {
		is_served = server_add(daemon, pair[1]);
		if (is_served)
			tunnel_pump(route->proxy, job, job_fd, pair[0]);
		close(pair[0]);
	}
	if (daemon)
		MHD_stop_daemon(daemon);
	if (!is_served)
		route_fail(route, 502, "the proxy ran out of threads, descriptors or memory");
}

static void serve_route(struct route *route, int job_fd)
{
	BIO *job = NULL;

	if (route->verdict || route_check_host(route) < 0 || route_resolve(route) < 0) {
		route_turn_down(route, job_fd);
	} else if (!route->needs_inspection && (route->is_tls || !route->upstream)) {
		serve_tunnel(route, job_fd);
	} else {
		if (route_take_up(route, job_fd) == 0 && tunnel_accept(route, job_fd, &job) == 0)
			serve_inside(route, job_fd, job);
		BIO_free_all(job);
		/* Each request inside had an event of its own. */
		if (!route->verdict)
			route->host[0] = 0;
	}
}

static void serve_connect(struct route *route, const char *uri, int job_fd)
{
	route->is_tls = true;
	if (!route_parse_authority(uri, strlen(uri), 0, route->host, &route->port))
		route_refuse(route, 400, "a CONNECT needs HOST:PORT");
	serve_route(route, job_fd);
}

/* Returns the new number of connections. */
static int server_count(struct server *server, int change)
{
	int count;

	pthread_mutex_lock(&server->lock);
	count = server->count += change;
	pthread_cond_signal(&server->counted);
	pthread_mutex_unlock(&server->lock);
	return count;
}

/* A connection that the job has made to a host's own address. It is served as a CONNECT would be. */
struct direct {
	struct server *server;
	struct route route;
	int fd;
};

static void direct_end(struct direct *direct)
{
	struct server *server = direct->server;

	route_end_sending(&direct->route);
	route_report(&direct->route);
	close(direct->fd);
	free(direct);
	/* The process may exit as soon as it is no longer counted. */
	OPENSSL_thread_stop();
	server_count(server, -1);
}

static void *direct_serve(void *data)
{
	struct direct *direct = data;

	serve_route(&direct->route, direct->fd);
	direct_end(direct);
	return NULL;
}

/* Takes the connection. */
static void direct_start(struct server *server, const struct proxy_target *target, int fd)
{
	struct direct *direct = malloc(sizeof(*direct));
	pthread_t thread;

	if (!direct) {
		close(fd);
		return;
	}
	/* Upstream proxies seldom take a CONNECT to port 80, so there they are sent the requests. */
	*direct = (struct direct){ server,
				   { .proxy = server->proxy,
				     .port = target->port,
				     .is_tls = target->port != 80,
				     .is_direct = true,
				     .is_sending = true,
				     .started_us = clock_steady_us() },
				   fd };
	memcpy(direct->route.host, target->host, HOST_SIZE - 1);
	server_count(server, 1);
	server->proxy->sending++;
	if (pthread_create(&thread, NULL, direct_serve, direct) == 0) {
		pthread_detach(thread);
		return;
	}
	route_fail(&direct->route, 502, "the proxy ran out of threads");
	direct_end(direct);
}

static void on_connection(void *data, struct MHD_Connection *connection, void **state,
			  enum MHD_ConnectionNotificationCode code)
{
	struct upstream_link *link = *state;
	struct server *server = data;

	(void)connection;
	if (!server->tunnel)
		server_count(server, code == MHD_CONNECTION_NOTIFY_STARTED ? 1 : -1);
	if (code == MHD_CONNECTION_NOTIFY_STARTED) {
		*state = link = malloc(sizeof(*link));
		if (link)
			*link = (struct upstream_link){ .wake_fd = -1 };
	} else if (link) {
		upstream_link_close(link);
		free(link);
	}
}

static void *on_uri(void *data, const char *uri, struct MHD_Connection *connection)
{
	return forward_new(((struct server *)data)->proxy, connection, uri ?: "");
}

static void on_completed(void *data, struct MHD_Connection *connection, void **state,
			 enum MHD_RequestTerminationCode code)
{
	(void)data;
	(void)connection;
	(void)code;
	if (*state)
		forward_free(TAKE(*state));
}

static enum MHD_Result start_request(const struct server *server, struct forward *forward, const char *method)
{
	struct MHD_Connection *connection = forward->connection;
	struct upstream_link *link =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;

	/* The daemon has withdrawn the plan, and the main thread may not have noticed yet. */
	if (poll(&(struct pollfd){ .fd = server->proxy->control_fd, .events = POLLIN }, 1, 0) > 0)
		return MHD_NO;
	if (!server->tunnel && !strcmp(method, "CONNECT")) {
		serve_connect(&forward->route, forward->uri, socket_of(connection));
		return MHD_NO;
	}
	if (!link || (!link->multi && upstream_link_open(link, server->proxy, socket_of(connection)) < 0))
		return MHD_NO;
	forward_start(forward, method, server->tunnel, link);
	/* Any other client is already sending its body, and would miss an answer that came before the end. */
	if (forward->route.verdict && MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Expect"))
		return forward_answer(forward);
	return MHD_YES;
}

static enum MHD_Result on_request(void *data, struct MHD_Connection *connection, const char *url,
				  const char *method, const char *version, const char *piece, size_t *size,
				  void **state)
{
	struct forward *forward = *state;

	(void)connection;
	(void)url;
	(void)version;
	if (!forward)
		return MHD_NO;
	if (!forward->route.method)
		return start_request(data, forward, method);
	if (!*size)
		return forward_answer(forward);
	forward_send(forward, piece, *size);
	*size = 0;
	return MHD_YES;
}

static struct MHD_Daemon *server_start(struct server *server)
{
	unsigned flags = server->tunnel ? 0 : MHD_USE_THREAD_PER_CONNECTION;

	/* A little more than our own waits, so that those end first and can say why. */
	return MHD_start_daemon(SERVER_FLAGS | flags, 0, NULL, NULL, on_request, server,
				MHD_OPTION_URI_LOG_CALLBACK, on_uri, server, MHD_OPTION_NOTIFY_COMPLETED,
				on_completed, NULL, MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
				MHD_OPTION_CONNECTION_LIMIT, server->proxy->connection_limit,
				MHD_OPTION_CONNECTION_TIMEOUT, server->proxy->idle_seconds + 2,
				MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY, MHD_OPTION_END);
}

/* Returns false once no more can come. */
static bool server_take(struct server *server, struct MHD_Daemon *daemon, int connections_fd)
{
	struct proxy_target target;
	int fd, size = io_receive(connections_fd, &target, sizeof(target), &fd, 1);

	if (fd < 0)
		return size > 0;
	if (server_count(server, 0) >= (int)server->proxy->connection_limit || size != sizeof(target))
		close(fd);
	else if (target.port == 0)
		server_add(daemon, fd);
	else
		direct_start(server, &target, fd);
	return true;
}

/* A program may write, close and exit without waiting for an answer, and counts on TCP to deliver. */
static void proxy_linger(const struct proxy *proxy)
{
	struct pollfd ends[] = { { .fd = proxy->control_fd, .events = POLLIN },
				 { .fd = proxy->stop_fd, .events = POLLIN } };
	int64_t deadline_us = clock_steady_us() + PROXY_LINGER_MS * INT64_C(1000);

	while (proxy->sending > 0 && clock_steady_us() < deadline_us && poll(ends, COUNT_OF(ends), 1) == 0)
		continue;
}

int proxy_serve(struct proxy *proxy, int connections_fd, struct fault *fault)
{
	struct server server = { proxy, NULL, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0 };
	struct MHD_Daemon *daemon = server_start(&server);
	int r;

	if (!daemon)
		return fault_set(fault, errno_result(-1), "serve the job's connections");
	do {
		struct pollfd wishes[] = { { .fd = proxy->control_fd, .events = POLLIN },
					   { .fd = connections_fd, .events = POLLIN } };

		r = proxy_wait(proxy, wishes, COUNT_OF(wishes));
		if (r == 0 && (wishes[0].revents || !server_take(&server, daemon, connections_fd)))
			r = -EPIPE;
	} while (r == 0 || r == -ETIMEDOUT);
	proxy_linger(proxy);
	eventfd_write(proxy->stop_fd, 1);
	MHD_stop_daemon(daemon);
	pthread_mutex_lock(&server.lock);
	while (server.count > 0)
		pthread_cond_wait(&server.counted, &server.lock);
	pthread_mutex_unlock(&server.lock);
	return 0;
}
