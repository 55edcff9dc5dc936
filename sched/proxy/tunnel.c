#include "sched/proxy/tunnel.h"

#include <fcntl.h>
#include <sys/socket.h>

#include "sched/proxy/tunnel-hello.h"

#define PIPE_SIZE (256 << 10)

struct way {
	int from, to, pipe[2];
	size_t held; /* in the pipe */
	uint64_t *count;
	bool is_ended;
	bool is_unchecked; /* what it reads waits in first, until it is known to name no other host */
	struct buffer first;
};

static void auto_way_clear(struct way *way)
{
	fd_close(&way->pipe[0]);
	fd_close(&way->pipe[1]);
	buffer_clear(&way->first);
}

static int way_open(struct way *way)
{
	if (pipe2(way->pipe, O_CLOEXEC | O_NONBLOCK) < 0)
		return -errno;
	/* Only for speed. */
	fcntl(way->pipe[0], F_SETPIPE_SZ, PIPE_SIZE);
	return 0;
}

static int way_check(struct way *way, struct route *route)
{
	int r = buffer_read(&way->first, way->from, HELLO_SIZE_LIMIT);
	char name[HELLO_NAME_SIZE];
	enum hello hello;

	if (r < 0)
		return r;
	hello = hello_read(buffer_front(&way->first), buffer_size(&way->first), name);
	if (hello == HELLO_PARTIAL && r > 0)
		return 0;
	if (hello == HELLO_BROKEN)
		return route_refuse(route, 403, "the TLS ClientHello sent to %s can't be read", route->host);
	if (hello == HELLO_NAMED && route_check_server_name(route, name) < 0)
		return -EACCES;
	way->is_unchecked = false;
	*way->count += buffer_size(&way->first);
	return 0;
}

static int way_move(struct way *way)
{
	int r;

	if (buffer_size(&way->first))
		return buffer_write(&way->first, way->to);
	if (!way->held) {
		r = errno_result(splice(way->from, NULL, way->pipe[1], NULL, PIPE_SIZE, SPLICE_F_NONBLOCK));
		if (r < 0)
			return r;
		way->held = r;
		way->is_ended = r == 0;
		if (way->is_ended)
			return errno_result(shutdown(way->to, SHUT_WR));
	}
	r = errno_result(splice(way->pipe[0], NULL, way->to, NULL, way->held, SPLICE_F_NONBLOCK));
	if (r < 0)
		return r;
	way->held -= r;
	*way->count += r;
	return 0;
}

static struct pollfd way_wish(const struct way *way)
{
	if (way->is_ended)
		return (struct pollfd){ .fd = -1 };
	if (way->held || (!way->is_unchecked && buffer_size(&way->first)))
		return (struct pollfd){ .fd = way->to, .events = POLLOUT };
	return (struct pollfd){ .fd = way->from, .events = POLLIN };
}

static int way_step(struct way *way, struct route *route)
{
	int r = way->is_unchecked ? way_check(way, route) : way_move(way);

	return r == -EAGAIN ? 0 : r;
}

void tunnel_run(struct route *route, int job_fd, int server_fd)
{
	AUTO(way_clear)
	struct way up = { job_fd, server_fd, { -1, -1 }, .count = &route->sent, .is_unchecked = true };
	AUTO(way_clear) struct way down = { server_fd, job_fd, { -1, -1 }, .count = &route->received };
	int r = way_open(&up) ?: way_open(&down);

	while (r == 0 && !(up.is_ended && down.is_ended)) {
		struct pollfd wishes[] = { way_wish(&up), way_wish(&down) };

		r = proxy_wait(route->proxy, wishes, COUNT_OF(wishes));
		if (r == 0 && wishes[1].revents)
			r = way_step(&down, route);
		if (r == 0 && wishes[0].revents) {
			r = way_step(&up, route);
			/* A server that stops listening may still have answered. */
			if (r == -EPIPE || r == -ECONNRESET || r == -ENOTCONN) {
				up.is_ended = true;
				r = shutdown(server_fd, SHUT_WR) < 0 && errno != ENOTCONN ? -errno : 0;
			}
		}
		if (up.is_ended)
			route_end_sending(route);
	}
	if (r == -ETIMEDOUT)
		route_note(route, "cut after %u idle seconds", route->proxy->idle_seconds);
	else if (r == -EMFILE || r == -ENFILE || r == -ENOMEM)
		route_fail(route, 502, "the proxy ran out of descriptors or memory");
}
