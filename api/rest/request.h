/* Turns a /v1 request into an operation's parameters. The operation checks their values. */
#pragma once

#include "api/http/bridge.h"

#define REST_PAGE_MAX 1000

/* A route's data. */
struct rest_action {
	const char *operation;
	const char *query[8], *body[12]; /* the names that each may hold; any other is refused */
	const struct bridge_hooks *hooks;
};

static inline const struct rest_action *rest_action(const struct exchange *exchange)
{
	return exchange_route(exchange)->data;
}

/* What the path, the query and the body give. NULL: the request has been refused. */
json_t *rest_params(struct exchange *exchange);

/* Removes a parameter that is not for the operation, or has another name there. */
json_t *rest_param_take(json_t *params, const char *name);
void rest_param_rename(json_t *params, const char *from, const char *to);

/* The handler of a route that needs no more than its action. */
void rest_call(struct exchange *exchange);

/* Answers {NAME: items, "next_cursor": text or null}. next is text, a number, null or NULL. */
void rest_reply_page(struct exchange *exchange, const char *name, json_t *items, const json_t *next);
