#include "sched/proxy/tunnel-tls.h"

#include <openssl/err.h>
#include <sys/socket.h>

#include "sched/egress/tls.h"

#define PIECE_SIZE (16 << 10) /* one TLS record */

static short wish_of(BIO *job)
{
	return BIO_should_write(job) ? POLLOUT : POLLIN;
}

static int shake_hands(struct route *route, int job_fd, BIO *job)
{
	while (BIO_do_handshake(job) <= 0)
		if (!BIO_should_retry(job) ||
		    proxy_wait(route->proxy, &(struct pollfd){ .fd = job_fd, .events = wish_of(job) }, 1) < 0)
			return route_fail(
				route, 502,
				"the job's TLS handshake with the proxy failed: %s (does its client "
				"trust the CA in SSL_CERT_FILE, and speak HTTP/1.1?)",
				ERR_reason_error_string(ERR_get_error()) ?: "it hung up");
	return 0;
}

static int accept_tls(struct route *route, int job_fd, BIO **job)
{
	AUTO(SSL_CTX_free) SSL_CTX *context = NULL;
	struct fault fault;
	BIO *filter;

	if (!route->proxy->ca)
		return route_fail(route, 502, "the proxy has no CA, so it can't read requests to this host");
	if (tls_server_context(route->proxy->ca, route->host, &context, &fault) < 0)
		return route_fail(route, 502, "%s", fault.text);
	filter = BIO_new_ssl(context, 0);
	if (!filter)
		return route_fail(route, 502, "the proxy ran out of memory");
	*job = BIO_push(filter, *job);
	return shake_hands(route, job_fd, *job);
}

int tunnel_accept(struct route *route, int job_fd, BIO **ret)
{
	unsigned char first;
	BIO *job;

	if (proxy_wait(route->proxy, &(struct pollfd){ .fd = job_fd, .events = POLLIN }, 1) < 0 ||
	    recv(job_fd, &first, 1, MSG_PEEK) != 1)
		return -ECANCELED;
	route->is_tls = first == SSL3_RT_HANDSHAKE;
	job = BIO_new_socket(job_fd, BIO_NOCLOSE);
	if (!job)
		return route_fail(route, 502, "the proxy ran out of memory");
	if (route->is_tls && accept_tls(route, job_fd, &job) < 0) {
		BIO_free_all(job);
		return -EIO;
	}
	*ret = job;
	return 0;
}

struct flow {
	BIO *from, *to;
	short *from_wish, *to_wish;
	char data[PIECE_SIZE];
	int start, end;
	bool is_ended;
};

/* Returns whether it got anywhere. If not, it has added what it waits for. */
static bool flow_step(struct flow *flow)
{
	bool is_empty = flow->start == flow->end;
	BIO *bio = is_empty ? flow->from : flow->to;
	short *wish = is_empty ? flow->from_wish : flow->to_wish;
	int r;

	if (flow->is_ended)
		return false;
	ERR_clear_error();
	if (is_empty)
		flow->start = flow->end = 0;
	r = is_empty ? BIO_read(bio, flow->data, PIECE_SIZE)
		     : BIO_write(bio, flow->data + flow->start, flow->end - flow->start);
	if (r <= 0 && BIO_should_retry(bio)) {
		*wish = (short)(*wish | wish_of(bio));
		return false;
	}
	if (r <= 0)
		flow->is_ended = true;
	else
		*(is_empty ? &flow->end : &flow->start) += r;
	return true;
}

void tunnel_pump(const struct proxy *proxy, BIO *job, int job_fd, int plain_fd)
{
	BIO *plain = BIO_new_socket(plain_fd, BIO_NOCLOSE);
	struct pollfd wishes[2];
	struct flow up = {
		.from = job, .to = plain, .from_wish = &wishes[0].events, .to_wish = &wishes[1].events
	};
	struct flow down = {
		.from = plain, .to = job, .from_wish = &wishes[1].events, .to_wish = &wishes[0].events
	};

	while (plain && !down.is_ended) {
		bool has_moved;
		int r;

		wishes[0].events = wishes[1].events = 0;
		has_moved = flow_step(&up);
		if (has_moved && up.is_ended)
			shutdown(plain_fd, SHUT_WR);
		if (flow_step(&down) || has_moved)
			continue;
		wishes[0].fd = wishes[0].events ? job_fd : -1;
		wishes[1].fd = wishes[1].events ? plain_fd : -1;
		r = proxy_wait(proxy, wishes, COUNT_OF(wishes));
		/* Unless the job has stopped reading, plain_fd's other end keeps the time, and may answer
		 * 504. */
		if (r < 0 && (r != -ETIMEDOUT || down.start < down.end))
			break;
	}
	BIO_free(plain);
}
