#include "api/http/address.h"

#include <arpa/inet.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static bool host_parse(const char *text, size_t size, in_port_t port, union address *address)
{
	bool is_v6 = size > 2 && text[0] == '[' && text[size - 1] == ']';
	char host[ADDRESS_TEXT_SIZE];

	if (size >= sizeof(host))
		return false;
	snprintf(host, sizeof(host), "%.*s", (int)(is_v6 ? size - 2 : size), text + is_v6);
	if (is_v6) {
		address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = port };
		return inet_pton(AF_INET6, host, &address->v6.sin6_addr) == 1;
	}
	address->v4 = (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = port };
	return inet_pton(AF_INET, strcasecmp(host, "localhost") ? host : "127.0.0.1",
			 &address->v4.sin_addr) == 1;
}

int http_address_parse(const char *text, union address *ret, struct fault *fault)
{
	const char *colon = strrchr(text, ':');
	size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
	long port = digits > 0 && digits <= 5 && !colon[1 + digits] ? strtol(colon + 1, NULL, 10) : -1;

	if (port >= 0 && port <= 65535 && host_parse(text, colon - text, htons(port), ret))
		return 0;
	fault_say(fault, -EINVAL, "\"%.100s\" is not an IP address and a port to listen on", text);
	return fault_remedy(fault, "write 127.0.0.1:8080 or [::1]:8080, or 0.0.0.0:8080 for every network");
}

const char *http_address_format(const union address *address, char buffer[ADDRESS_TEXT_SIZE])
{
	char host[INET6_ADDRSTRLEN];

	if (address->any.sa_family == AF_INET6)
		snprintf(buffer, ADDRESS_TEXT_SIZE, "[%s]:%u",
			 inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host)),
			 ntohs(address->v6.sin6_port));
	else
		snprintf(buffer, ADDRESS_TEXT_SIZE, "%s:%u",
			 inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host)),
			 ntohs(address->v4.sin_port));
	return buffer;
}

int http_address_listen(union address *address, struct fault *fault)
{
	bool is_v6 = address->any.sa_family == AF_INET6;
	socklen_t size = is_v6 ? sizeof(address->v6) : sizeof(address->v4);
	AUTO(close) int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	char text[ADDRESS_TEXT_SIZE];
	int r;

	if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) == 0 &&
	    (!is_v6 || setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){ 0 }, sizeof(int)) == 0) &&
	    bind(fd, &address->any, size) == 0 && listen(fd, SOMAXCONN) == 0 &&
	    getsockname(fd, &address->any, &size) == 0)
		return fd_take(&fd);
	r = errno_result(-1);
	return fault_set(fault, r, "listen on %s", http_address_format(address, text));
}
