#include "api/http/server.h"

#include <limits.h>
#include <string.h>
#include <sys/epoll.h>

#include "api/http/address.h"
#include "api/http/internal.h"
#include "api/http/nodes.h"
#include "sched/jobs/egress.h"

#define TLS_PRIORITIES "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2"
#define STOP_GRACE_MS 2000

static void server_on_ready(void *data, unsigned ready)
{
	(void)ready;
	server_turn(data);
}

static struct MHD_Daemon *library_start(struct http_server *server, int fd)
{
	const struct certificate *certificate = server->certificate;
	const struct http_config *config = server->config;
	/* Half of it is the buffer for reading, and the rest holds the parsed headers and query. */
	size_t memory = 2 * (size_t)(config->max_header_bytes + config->max_url_bytes) + (16 << 10) +
			(size_t)TARGET_QUERY_MAX * 64;
	struct MHD_OptionItem tls[] = {
		{ MHD_OPTION_HTTPS_MEM_CERT, 0,
		  certificate ? (void *)buffer_front(&certificate->chain) : NULL },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, certificate ? (void *)buffer_front(&certificate->key) : NULL },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES },
		{ MHD_OPTION_END, 0, NULL },
	};
	struct MHD_OptionItem options[] = {
		{ MHD_OPTION_LISTEN_SOCKET, fd, NULL },
		{ MHD_OPTION_CONNECTION_LIMIT, INT_MAX, NULL }, /* see capacity.c */
		{ MHD_OPTION_CONNECTION_MEMORY_LIMIT, (intptr_t)memory, NULL },
		{ MHD_OPTION_NOTIFY_CONNECTION, (intptr_t)conn_notify, server },
		{ MHD_OPTION_URI_LOG_CALLBACK, (intptr_t)request_begin, server },
		{ MHD_OPTION_NOTIFY_COMPLETED, (intptr_t)request_complete, server },
		{ MHD_OPTION_END, 0, NULL },
	};

	return MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (server->is_tls ? MHD_USE_TLS : 0),
				0, NULL, NULL, request_advance, server, MHD_OPTION_ARRAY, options,
				MHD_OPTION_ARRAY, server->is_tls ? tls : &tls[COUNT_OF(tls) - 1],
				MHD_OPTION_END);
}

static int server_watch(struct http_server *server)
{
	int fd = MHD_get_daemon_info(server->library, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
	int r = loop_watch_start(&server->watch, server->loop, fd, POLLIN, server_on_ready, server);

	if (r < 0)
		return r;
	server->hangup_fd = errno_result(epoll_create1(EPOLL_CLOEXEC));
	if (server->hangup_fd < 0)
		return server->hangup_fd;
	server_kick(server);
	return loop_watch_start(&server->hangup_watch, server->loop, server->hangup_fd, POLLIN,
				conns_on_hangup, server);
}

static int server_open(struct http_server *server, const struct http_options *options, struct fault *fault)
{
	char text[ADDRESS_TEXT_SIZE];
	union address address;
	int r;

	server->is_tls = options->certificate_path || options->key_path;
	if (http_address_parse(options->listen, &address, fault) < 0 ||
	    (server->is_tls &&
	     certificate_load(options->certificate_path, options->key_path, &server->certificate, fault) < 0))
		return fault->code;
	r = http_address_listen(&address, fault);
	if (r < 0)
		return r;
	snprintf(server->url, sizeof(server->url), "%s://%s", server->is_tls ? "https" : "http",
		 http_address_format(&address, text));
	server->library = library_start(server, r);
	if (!server->library)
		return fault_say(fault, -EIO, "libmicrohttpd could not start on %s", server->url);
	r = server_watch(server);
	if (r < 0)
		return fault_set(fault, r, "watch %s", server->url);
	if (jobs_note_listener(&server->service->scheduler->jobs, &address.any, fault) < 0)
		return fault->code;
	return nodes_start(server->service, server->url,
			   server->is_tls ? buffer_front(&server->certificate->chain) : NULL, fault);
}

struct http_options http_options_choose(const struct http_options *given, const struct http_config *config)
{
	return (struct http_options){ given->listen ?: config->listen,
				      given->certificate_path ?: config->tls_cert,
				      given->key_path ?: config->tls_key };
}

bool http_server_has_tls(const struct http_server *server)
{
	return server && server->is_tls;
}

void http_server_reconfigure(struct http_server *server, const struct http_config *config,
			     struct certificate *certificate)
{
	if (!server)
		return;
	server->config = config;
	if (!certificate)
		return;
	certificate_unref(server->certificate);
	server->certificate = certificate_ref(certificate);
}

int http_server_start(struct service *service, const struct http_adapter *const *adapters,
		      const struct http_options *options, struct http_server **ret, struct fault *fault)
{
	const struct node *node = &service->scheduler->node;
	const struct http_config *config = &node->config->http;
	struct http_options chosen = http_options_choose(options, config);
	struct http_server *server;

	*ret = NULL;
	if (!chosen.listen && (options->certificate_path || options->key_path))
		return fault_say(fault, -EINVAL, "--tls-cert and --tls-key need --listen");
	if (!chosen.listen)
		return 0;
	server = malloc(sizeof(*server));
	if (!server)
		return fault_set(fault, -ENOMEM, "start the HTTP server");
	*server = (struct http_server){ .service = service,
					.loop = node->loop,
					.config = config,
					.adapters = adapters,
					.hangup_fd = -1 };
	list_init(&server->conns);
	list_init(&server->lingerers);
	list_init(&server->readiness.waiters);
	if (server_open(server, &chosen, fault) < 0) {
		http_server_close(server);
		http_server_free(server);
		return fault->code;
	}
	service->http_url = server->url;
	*ret = server;
	return 0;
}

/* An operation that waits for a reader would hold up the stop, and so would an upgrade with no operation. */
static void server_drop_readers(void *data)
{
	struct http_server *server = data;

	LIST_EACH (conn, &server->conns, struct conn, link) {
		if ((conn->exchange && buffer_size(&conn->exchange->out) > 0) ||
		    (conn->is_upgraded && !bridge_is_calling(conn->exchange)))
			conn_drop(conn);
	}
	loop_timer_start(&server->stop_timer, server->loop, STOP_GRACE_MS, server_drop_readers, server);
}

void http_server_stop(struct http_server *server)
{
	if (!server)
		return;
	server->is_stopping = true;
	LIST_EACH (conn, &server->conns, struct conn, link) {
		const struct exchange *exchange = conn->exchange;

		if (exchange && exchange->body_length != 0 && !exchange->is_received && !exchange->status)
			reply_interrupt(conn, 503, "the daemon is stopping");
	}
	loop_timer_start(&server->stop_timer, server->loop, STOP_GRACE_MS, server_drop_readers, server);
}

bool http_server_is_busy(const struct http_server *server)
{
	return server && server->exchange_count > 0;
}

void http_server_close(struct http_server *server)
{
	if (!server || !server->library)
		return;
	server->is_stopping = true;
	/* The library aborts if it is stopped with a connection suspended. */
	LIST_EACH (conn, &server->conns, struct conn, link)
		conn_drop(conn);
	MHD_run(server->library);
	loop_watch_stop(&server->watch);
	loop_watch_stop(&server->hangup_watch);
	MHD_stop_daemon(TAKE(server->library));
	lingerers_end(server);
	loop_timer_stop(&server->timer);
	loop_timer_stop(&server->stop_timer);
	fd_close(&server->hangup_fd);
}

void http_server_free(struct http_server *server)
{
	if (server)
		certificate_unref(server->certificate);
	free(server);
}
