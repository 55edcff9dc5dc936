/* The address that the HTTP server, or workfs forward, listens on. */
#pragma once

#include <netinet/in.h>

#include "base/fault.h"

#define ADDRESS_TEXT_SIZE 64

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* "127.0.0.1:8080", "[::1]:0" or "localhost:8080". No name is looked up. */
int http_address_parse(const char *text, union address *ret, struct fault *fault);

/* Returns buffer. */
const char *http_address_format(const union address *address, char buffer[ADDRESS_TEXT_SIZE]);

/* Returns a listening socket, and fills in a port of 0. "[::]" takes IPv4 too. */
int http_address_listen(union address *address, struct fault *fault);
