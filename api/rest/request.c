#include "api/rest/request.h"

#include <string.h>

#include "base/jsonx.h"

static const char *const flag_names[] = { "force",  "ignore_case", "newest_first", "no_ignore",
					  "output", "parents",     "recursive",    "regex",
					  "since",  "stat",        "text_only",    "wait",
					  NULL };
static const char *const count_names[] = { "max_bytes",       "stdout_offset", "stderr_offset",
					   "timeout_seconds", "quota_bytes",   "quota_inodes",
					   "ttl_days",        "context_lines", NULL };

static bool names_have(const char *const *names, const char *name)
{
	while (*names && strcmp(*names, name) != 0)
		names++;
	return *names;
}

/* -1 unless it is all digits, and at most max. */
static long long number_parse(const char *text, int base, long long max)
{
	char *end;
	long long number = strtoll(text, &end, base);

	return *text < '0' || *text > '9' || *end || number > max ? -1 : number;
}

static int query_value(const char *name, const char *text, json_t **ret, struct fault *fault)
{
	long long number;

	if (names_have(flag_names, name)) {
		bool is_set = !*text || strcasecmp(text, "true") == 0 || strcmp(text, "1") == 0;

		if (!is_set && strcasecmp(text, "false") != 0 && strcmp(text, "0") != 0)
			return fault_say(fault, -EINVAL, "%s must be true or false", name);
		*ret = json_boolean(is_set);
	} else if (strcmp(name, "limit") == 0) {
		number = number_parse(text, 10, REST_PAGE_MAX);
		if (number < 1)
			return fault_say(fault, -EINVAL, "limit must be a whole number from 1 to %d",
					 REST_PAGE_MAX);
		*ret = json_integer(number);
	} else if (strcmp(name, "mode") == 0) {
		number = number_parse(text, 8, 07777);
		if (number < 0)
			return fault_say(fault, -EINVAL, "mode must be in octal, such as 644");
		*ret = json_integer(number);
	} else if (names_have(count_names, name)) {
		number = number_parse(text, 10, LLONG_MAX - 1);
		if (number < 0)
			return fault_say(fault, -EINVAL, "%s must be a whole number from 0 up", name);
		*ret = json_integer(number);
	} else {
		*ret = jsonx_bytes(text);
	}
	return 0;
}

static int param_add(json_t *params, const char *name, json_t *value, struct fault *fault)
{
	return json_object_set_new(params, name, value) < 0 ? fault_set(fault, -ENOMEM, "read the request")
							    : 0;
}

static int add_path_values(const struct exchange *exchange, json_t *params, struct fault *fault)
{
	static const char *const names[] = { "context", "job", "name", "path", "approval" };

	for (size_t i = 0; i < COUNT_OF(names); i++) {
		const char *text = exchange_value(exchange, i == 0 ? "id" : names[i]);

		if (text && param_add(params, names[i], jsonx_bytes(*text ? text : "."), fault) < 0)
			return fault->code;
	}
	return 0;
}

/* The one parameter of a query that may be repeated. */
static int add_to_paths(json_t *params, const char *text, struct fault *fault)
{
	if (!json_object_get(params, "paths") && param_add(params, "paths", json_array(), fault) < 0)
		return fault->code;
	if (json_array_append_new(json_object_get(params, "paths"), jsonx_bytes(text)) < 0)
		return fault_set(fault, -ENOMEM, "read the request");
	return 0;
}

static int add_query(const struct exchange *exchange, json_t *params, struct fault *fault)
{
	const char *name, *text;

	for (size_t i = 0; (name = exchange_query_at(exchange, i, &text)); i++) {
		json_t *value = NULL;

		if (!*name)
			continue;
		if (!names_have(rest_action(exchange)->query, name))
			return fault_say(fault, -EINVAL, "this route has no query parameter \"%.64s\"", name);
		if (strcmp(name, "path") == 0) {
			if (add_to_paths(params, text ? text : "", fault) < 0)
				return fault->code;
			continue;
		}
		if (json_object_get(params, name))
			return fault_say(fault, -EINVAL, "the query gives %s twice", name);
		if (query_value(name, text ? text : "", &value, fault) < 0 ||
		    param_add(params, name, value, fault) < 0)
			return fault->code;
	}
	return 0;
}

static int add_body(const struct exchange *exchange, json_t *params, struct fault *fault)
{
	json_t *body = exchange_route(exchange)->body == HTTP_BODY_JSON ? exchange_json(exchange) : NULL;
	const char *name;
	json_t *value;

	if (body && !json_is_object(body))
		return fault_say(fault, -EINVAL, "the body must be a JSON object");
	json_object_foreach (body, name, value) {
		if (!names_have(rest_action(exchange)->body, name))
			return fault_say(fault, -EINVAL, "this route's body has no member \"%.64s\"", name);
		if (!json_is_null(value) && param_add(params, name, json_incref(value), fault) < 0)
			return fault->code;
	}
	return 0;
}

json_t *rest_params(struct exchange *exchange)
{
	AUTO(json_decref) json_t *params = json_object();
	struct fault fault;

	if (!params)
		fault_set(&fault, -ENOMEM, "read the request");
	else if (add_path_values(exchange, params, &fault) == 0 && add_query(exchange, params, &fault) == 0 &&
		 add_body(exchange, params, &fault) == 0)
		return TAKE(params);
	exchange_fail(exchange, &fault);
	return NULL;
}

json_t *rest_param_take(json_t *params, const char *name)
{
	json_t *value = json_incref(json_object_get(params, name));

	json_object_del(params, name);
	return value;
}

/* Without memory it stays, and the operation refuses it. */
void rest_param_rename(json_t *params, const char *from, const char *to)
{
	if (json_object_set(params, to, json_object_get(params, from)) == 0)
		json_object_del(params, from);
}

void rest_call(struct exchange *exchange)
{
	const struct rest_action *action = rest_action(exchange);
	json_t *params = rest_params(exchange);

	if (params)
		bridge_call(exchange, action->operation, params, action->hooks, NULL);
}

void rest_reply_page(struct exchange *exchange, const char *name, json_t *items, const json_t *next)
{
	json_t *cursor = json_is_integer(next) ? json_sprintf("%lld", json_integer_value(next))
					       : json_deep_copy(next ? next : json_null());

	exchange_reply_json(exchange, 200, json_pack("{s:O, s:o}", name, items, "next_cursor", cursor));
}
