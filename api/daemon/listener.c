#include "api/daemon/listener.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "api/common/wire.h"
#include "api/daemon/connection.h"
#include "base/clock.h"

#define CONNECTIONS_MAX 4096
#define ACCEPT_PAUSE_MS 20
#define SILENCE_US 1000000 /* before its request, at the limit */

/* Returns 1 if it took a connection. */
static int listener_accept(struct listener *listener)
{
	int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

	if (fd < 0)
		return errno == EAGAIN ? 0 : -errno;
	connection_start(listener, fd);
	return 1;
}

static void listener_resume(void *data)
{
	struct listener *listener = data;

	loop_watch_change(&listener->watch, POLLIN);
}

static void listener_drop_silent(struct listener *listener)
{
	int64_t now_us = clock_steady_us();

	LIST_EACH (connection, &listener->connections, struct connection, link) {
		if (now_us - connection->started_us > SILENCE_US)
			connection_turn_away(connection);
	}
}

/* Past the limit, or out of descriptors, clients wait in the kernel's queue. */
static void listener_on_ready(void *data, unsigned ready)
{
	struct listener *listener = data;

	(void)ready;
	if (listener->connection_count < listener->connection_limit && listener_accept(listener) >= 0)
		return;
	listener_drop_silent(listener);
	loop_watch_change(&listener->watch, 0);
	loop_timer_start(&listener->pause_timer, listener->loop, ACCEPT_PAUSE_MS, listener_resume, listener);
}

static size_t connection_limit(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) < 0 || files.rlim_cur / 3 > CONNECTIONS_MAX)
		return CONNECTIONS_MAX;
	return files.rlim_cur / 3;
}

/* 0 if there is none. */
static ino_t socket_find(int runtime_fd)
{
	struct stat status;

	if (fstatat(runtime_fd, WIRE_SOCKET, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISSOCK(status.st_mode))
		return 0;
	return status.st_ino;
}

int listener_start(struct listener *listener, struct service *service, int runtime_fd, struct fault *fault)
{
	AUTO(close) int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int r;

	*listener = (struct listener){
		.service = service,
		.loop = service->scheduler->node.loop,
		.runtime_fd = runtime_fd,
		.fd = -1,
		.connection_limit = connection_limit(),
		.last_busy_us = clock_steady_us(),
	};
	list_init(&listener->connections);
	/* By way of the descriptor, because the folder's path may be too long for an address. */
	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/" WIRE_SOCKET, runtime_fd);
	if (socket_find(runtime_fd))
		unlinkat(runtime_fd, WIRE_SOCKET, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
	    fchmodat(runtime_fd, WIRE_SOCKET, 0600, 0) < 0 || listen(fd, SOMAXCONN) < 0)
		r = -errno;
	else
		r = loop_watch_start(&listener->watch, listener->loop, fd, POLLIN, listener_on_ready,
				     listener);
	if (r < 0)
		return fault_set(fault, r, "listen on \"%s/" WIRE_SOCKET "\"",
				 service->scheduler->node.runtime_path);
	listener->fd = fd_take(&fd);
	listener->socket_ino = socket_find(runtime_fd);
	return 0;
}

bool listener_has_socket(const struct listener *listener)
{
	return socket_find(listener->runtime_fd) == listener->socket_ino;
}

void listener_stop(struct listener *listener)
{
	if (listener_has_socket(listener))
		unlinkat(listener->runtime_fd, WIRE_SOCKET, 0);
	/* From here on the kernel refuses a client that has already looked the path up. */
	shutdown(listener->fd, SHUT_RD);
	while (listener_accept(listener) > 0)
		continue;
	loop_timer_stop(&listener->pause_timer);
	loop_watch_stop(&listener->watch);
	fd_close(&listener->fd);
	LIST_EACH (connection, &listener->connections, struct connection, link)
		connection_turn_away(connection);
}

int64_t listener_idle_ms(const struct listener *listener)
{
	return listener->connection_count > 0 ? 0 : (clock_steady_us() - listener->last_busy_us) / 1000;
}
