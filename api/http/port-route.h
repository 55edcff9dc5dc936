/*
 * Passes a request to a server on a context's loopback, over one port.connect, and its reply back. Bodies
 * stream both ways, and a WebSocket's frames pass as they are. port-headers.h decides about the headers.
 */
#pragma once

#include "api/http/exchange.h"

/* The port that text names. If it names none, this refuses the request and gives -1. */
int port_route_parse(struct exchange *exchange, const char *text);

/*
 * Ends the exchange, now or later. It may follow other calls of the bridge. The route must have the method
 * "*", HTTP_BODY_STREAM and is_proxy, and its pattern must end in "{path...}", which is the server's path.
 */
void port_route_start(struct exchange *exchange, const char *context, int port);
