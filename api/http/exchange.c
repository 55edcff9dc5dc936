/* The request's side of exchange.h. */
#include <stdalign.h>
#include <string.h>

#include "api/http/internal.h"
#include "api/http/words.h"

struct allocation {
	struct list link;
	void (*clear)(void *memory);
	alignas(max_align_t) char memory[];
};

struct service *exchange_service(const struct exchange *exchange)
{
	return exchange->server->service;
}

struct loop *exchange_loop(const struct exchange *exchange)
{
	return exchange->server->loop;
}

const struct http_route *exchange_route(const struct exchange *exchange)
{
	return exchange->route;
}

const struct principal *exchange_principal(const struct exchange *exchange)
{
	return exchange->has_principal ? &exchange->principal : NULL;
}

const char *exchange_method(const struct exchange *exchange)
{
	return exchange->method;
}

const char *exchange_path(const struct exchange *exchange)
{
	return exchange->target.path;
}

const char *exchange_token(const struct exchange *exchange)
{
	return exchange->token;
}

const char *exchange_value(const struct exchange *exchange, const char *name)
{
	return target_value(&exchange->target, name);
}

const char *exchange_query(const struct exchange *exchange, const char *name)
{
	for (size_t i = 0; i < exchange->target.query_count; i++) {
		if (!strcmp(exchange->target.query[i].name, name))
			return exchange->target.query[i].value;
	}
	return NULL;
}

const char *exchange_query_at(const struct exchange *exchange, size_t index, const char **ret_value)
{
	if (index >= exchange->target.query_count)
		return NULL;
	*ret_value = exchange->target.query[index].value;
	return exchange->target.query[index].name;
}

const char *exchange_header_after(const struct exchange *exchange, const char *name, const char *previous)
{
	const char *start = buffer_front(&exchange->request_headers);
	const char *end = start + buffer_size(&exchange->request_headers);

	for (const char *at = previous ? previous + strlen(previous) + 1 : start; at < end;) {
		const char *value = at + strlen(at) + 1;

		if (!strcasecmp(at, name))
			return value;
		at = value + strlen(value) + 1;
	}
	return NULL;
}

const char *exchange_header(const struct exchange *exchange, const char *name)
{
	return exchange_header_after(exchange, name, NULL);
}

bool exchange_header_has(const struct exchange *exchange, const char *name, const char *word)
{
	const char *list = NULL;

	while ((list = exchange_header_after(exchange, name, list))) {
		if (words_have(list, word))
			return true;
	}
	return false;
}

bool exchange_asks_upgrade(const struct exchange *exchange, const char *protocol)
{
	return strcmp(exchange->method, "GET") == 0 && !exchange->is_http_1_0 && exchange->body_length == 0 &&
	       exchange_header_has(exchange, "Connection", "upgrade") &&
	       exchange_header_has(exchange, "Upgrade", protocol);
}

json_t *exchange_json(const struct exchange *exchange)
{
	return exchange->json;
}

const char *exchange_body(const struct exchange *exchange, size_t *ret_size)
{
	*ret_size = buffer_size(&exchange->in);
	return buffer_front(&exchange->in);
}

void exchange_read(struct exchange *exchange)
{
	if (!exchange->wants_body)
		conn_resume(exchange->conn);
	exchange->wants_body = exchange->wants_input = true;
	exchange_kick(exchange);
}

struct MHD_Connection *exchange_connection(const struct exchange *exchange)
{
	return exchange->has_left ? NULL : exchange->conn->connection;
}

void exchange_set_hooks(struct exchange *exchange, const struct exchange_hooks *hooks, void *data)
{
	exchange->hooks = hooks;
	exchange->hook_data = data;
	exchange_kick(exchange);
}

bool exchange_has_left(const struct exchange *exchange)
{
	return exchange->has_left;
}

void *exchange_alloc(struct exchange *exchange, size_t size, void (*clear)(void *memory))
{
	struct allocation *allocation = calloc(1, sizeof(*allocation) + size);

	if (!allocation) {
		exchange_reply_json(exchange, 500, NULL);
		return NULL;
	}
	allocation->clear = clear;
	list_append(&exchange->allocations, &allocation->link);
	return allocation->memory;
}

void exchange_free(struct exchange *exchange)
{
	/* All are cleared first, since one may point into another. */
	LIST_EACH (allocation, &exchange->allocations, struct allocation, link) {
		if (allocation->clear)
			allocation->clear(allocation->memory);
	}
	LIST_EACH (allocation, &exchange->allocations, struct allocation, link)
		free(allocation);
	exchange->server->exchange_count--;
	exchange->server->held_bytes -= exchange->held_bytes;
	loop_timer_stop(&exchange->timer);
	token_watch_stop(&exchange->token_watch);
	reply_clear(exchange);
	target_clear(&exchange->target);
	buffer_clear(&exchange->request_headers);
	buffer_clear(&exchange->in);
	json_decref(exchange->json);
	free(exchange->method);
	free(exchange);
}
