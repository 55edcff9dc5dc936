/*
 * Who is served when connections run short. Only a request in progress, of a client with a token or of
 * another node, has a place that counts against max_connections. Any other connection may be closed to make
 * room, so the port always accepts.
 */
#include <string.h>
#include <sys/resource.h>

#include "api/http/internal.h"

#define SPARE_CONNECTIONS 64 /* without a place, however many have one */
#define SPARE_PLACES 32      /* past the limit, for clients that have few */
#define FEW_PLACES 4

/* Connections, lingerers and what their requests open must leave descriptors for jobs. */
int64_t capacity_limit(const struct http_server *server)
{
	int64_t wanted = server->config->max_connections;
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur / 3 < (rlim_t)wanted)
		return (int64_t)files.rlim_cur / 3;
	return wanted;
}

/* On an open route only the handler tells a node from a stranger, and it refuses a stranger at once. */
static bool conn_has_place(const struct conn *conn)
{
	const struct exchange *exchange = conn->exchange;

	return exchange && !conn->is_dropped && exchange->has_place &&
	       (exchange->has_principal || exchange->stage == STAGE_HANDLING);
}

void capacity_make_room(struct http_server *server)
{
	int64_t limit = capacity_limit(server), placed = 0, others = 0;

	if (server->conn_count <= limit)
		return;
	LIST_EACH (conn, &server->conns, struct conn, link) {
		if (conn_has_place(conn))
			placed++;
		else if (!conn->is_evicted)
			others++;
	}
	LIST_EACH (conn, &server->conns, struct conn, link) {
		if (others <= SPARE_CONNECTIONS || placed + others <= limit)
			return;
		if (conn_has_place(conn) || conn->is_evicted)
			continue;
		conn->is_evicted = true;
		conn_drop(conn);
		others--;
	}
}

/* A context's admin can make any number of tokens for it. */
static bool is_same_client(const struct principal *one, const struct principal *other)
{
	if (principal_is_bound(one))
		return strcmp(one->context, other->context) == 0;
	return strcmp(one->token, other->token) == 0;
}

static bool capacity_has_place_for(const struct exchange *exchange, int64_t limit)
{
	int64_t placed = 0, own = 0;

	if (exchange->server->conn_count <= limit)
		return true;
	LIST_EACH (conn, &exchange->server->conns, struct conn, link) {
		if (!conn_has_place(conn))
			continue;
		placed++;
		own += is_same_client(&exchange->principal, &conn->exchange->principal);
	}
	return placed < limit || (placed < limit + SPARE_PLACES && own < FEW_PLACES && own < limit);
}

bool capacity_take_place(struct exchange *exchange)
{
	int64_t limit = capacity_limit(exchange->server);

	exchange->has_place = capacity_has_place_for(exchange, limit);
	if (exchange->has_place)
		return true;
	exchange_set_header(exchange, "Connection", "close");
	exchange_refuse(exchange, 503, "this node has reached its limit of %lld connections",
			(long long)limit);
	return false;
}
