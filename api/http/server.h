/*
 * The HTTP server: libmicrohttpd, with no thread of its own, turned by the daemon's loop.
 *
 *     server.c             starts and stops the library
 *     request.c            the library's callbacks for one request, and the exchange's life
 *     admission.c          limits, Origin, routing and the token: what comes before a handler
 *     exchange.c, reply.c  what adapters call
 *     conn.c               one TCP connection: its deadlines, suspension and end
 *     direct.c             upgraded connections, and replies that overlap their request
 *     capacity.c           which connections and requests give way when there are too many
 *     kick.c               asks the loop to run the library or an exchange
 */
#pragma once

#include "api/http/certificate.h"
#include "api/http/exchange.h"

struct http_server;

/* Each takes the place of its key in workfs.json, unless it is NULL. */
struct http_options {
	const char *listen, *certificate_path, *key_path;
};

struct http_options http_options_choose(const struct http_options *given, const struct http_config *config);

/*
 * adapters are tried in their order, and end with NULL. *ret is NULL if no address is given, which the
 * functions below accept. Sets the service's http_url.
 */
int http_server_start(struct service *service, const struct http_adapter *const *adapters,
		      const struct http_options *options, struct http_server **ret, struct fault *fault);

bool http_server_has_tls(const struct http_server *server);

/* config must outlive it. certificate, unless NULL, is for the connections to come. */
void http_server_reconfigure(struct http_server *server, const struct http_config *config,
			     struct certificate *certificate);

/* New requests get 503, and unfinished uploads too. Calls that have begun get their answers. */
void http_server_stop(struct http_server *server);

/* Some exchange has yet to be ended, or its reply to be sent. */
bool http_server_is_busy(const struct http_server *server);

/* Closes the port and every connection. Exchanges then end in the loop's next turns. */
void http_server_close(struct http_server *server);

/* Only once it is closed, and no task is pending. */
void http_server_free(struct http_server *server);
