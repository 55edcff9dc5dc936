#include <stdio.h>
#include <string.h>

#include "api/common/prelude.h"
#include "api/http/port-route.h"
#include "api/http/target.h"
#include "api/opensandbox/adapter.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/timestamp.h"
#include "fs/context/profile.h"

#define PAGE_SIZE_DEFAULT 20
#define PAGE_SIZE_MAX 1000

static json_t *sandbox_json(const char *id, const json_t *profile, const char *created)
{
	json_t *sandbox =
		json_pack("{s:s, s:{s:s}, s:s, s:[], s:{}}", "id", id, "status", "state", "Running",
			  "createdAt", created ? created : "1970-01-01T00:00:00Z", "entrypoint", "metadata");
	static const char *const keys[] = { "createdAt", "image", "metadata" };

	for (size_t i = 0; i < COUNT_OF(keys); i++) {
		if (json_object_get(profile, keys[i]))
			json_object_set(sandbox, keys[i], json_object_get(profile, keys[i]));
	}
	return sandbox;
}

void lifecycle_describe(struct exchange *exchange, const json_t *sandbox)
{
	exchange_reply_json(exchange, 200,
			    sandbox_json(adapter_sandbox(exchange), json_object_get(sandbox, "profile"),
					 string_or_null(json_object_get(sandbox, "context"), "created_at")));
}

static bool member_is_unset_or(const json_t *object, const char *key, const char *json)
{
	AUTO(json_decref) json_t *usual = json_loads(json, 0, NULL);

	return !member_is_set(object, key) || json_equal(json_object_get(object, key), usual);
}

/* A field that we don't know may be a restriction, so it is refused too. */
static int creation_check_support(const json_t *body, struct fault *fault)
{
	static const char *const known[] = { "image",    "entrypoint",   "resourceLimits",   "env",
					     "metadata", "secureAccess", "resourceRequests", "timeout" };
	const json_t *value;
	const char *key;

	json_object_foreach ((json_t *)body, key, value) {
		bool is_known = false;

		for (size_t i = 0; i < COUNT_OF(known); i++)
			is_known |= strcmp(key, known[i]) == 0;
		/* An empty network policy denies everything. */
		if (!is_known &&
		    (member_is_set(body, key) || (strcmp(key, "networkPolicy") == 0 && !json_is_null(value))))
			return fault_say(fault, -ENOSYS, "workfs does not support \"%.64s\"", key);
	}
	/* The SDK always sends these two, so its defaults can't be taken for a wish. */
	if (!member_is_unset_or(body, "entrypoint", "[\"tail\", \"-f\", \"/dev/null\"]")) {
		fault_say(fault, -ENOSYS, "workfs does not support \"entrypoint\"");
		return fault_remedy(fault, "run it as a background command");
	}
	if (!member_is_unset_or(body, "resourceLimits", "{\"cpu\": \"1\", \"memory\": \"2Gi\"}")) {
		fault_say(fault, -ENOSYS, "workfs does not support \"resourceLimits\"");
		return fault_remedy(fault, "leave them out, and set the jobs' limits in workfs.json");
	}
	return 0;
}

static int creation_check(const json_t *body, struct fault *fault)
{
	json_t *metadata = json_object_get(body, "metadata"), *value;
	const char *key;

	if (!json_is_object(body))
		return fault_say(fault, -EINVAL, "the body must be a JSON object");
	if (member_is_set(body, "metadata") && !json_is_object(metadata))
		return fault_say(fault, -EINVAL, "metadata must be an object");
	json_object_foreach (metadata, key, value) {
		if (!string_or_null(metadata, key))
			return fault_say(fault, -EINVAL, "metadata \"%.64s\" must be text", key);
	}
	if (creation_check_support(body, fault) < 0)
		return fault->code;
	return prelude_check_variables(json_object_get(body, "env"), fault);
}

/* Of the image only the name is kept: the rest is a registry's password. */
static int creation_profile(const json_t *body, char **ret, struct fault *fault)
{
	const char *image = string_or_null(json_object_get(body, "image"), "uri");
	char now[CLOCK_TEXT_SIZE];
	AUTO(json_decref)
	json_t *profile =
		json_pack("{s:s, s:O*, s:O*, s:o*}", "createdAt", clock_format(clock_wall_us(), now), "env",
			  json_object_get(body, "env"), "metadata",
			  member_is_set(body, "metadata") ? json_object_get(body, "metadata") : NULL, "image",
			  image ? json_pack("{s:s}", "uri", image) : NULL);

	*ret = json_dumps(profile, JSON_COMPACT);
	if (!*ret)
		return fault_set(fault, -ENOMEM, "take the request");
	if (strlen(*ret) > PROFILE_SIZE_MAX)
		return fault_say(fault, -E2BIG, "a sandbox's variables and metadata may take %zu bytes",
				 PROFILE_SIZE_MAX);
	return 0;
}

static void on_created(struct exchange *exchange, void *id, const json_t *sandbox)
{
	exchange_reply_json(exchange, 202, sandbox_json(id, json_object_get(sandbox, "profile"), NULL));
}

static int creation_name(const struct exchange *exchange, char id[CONTEXT_ID_MAX + 1], struct fault *fault)
{
	const struct principal *principal = exchange_principal(exchange);
	const char *named =
		string_or_null(json_object_get(exchange_json(exchange), "metadata"), "context_id");
	char random[25];
	int r = io_random_hex(random, sizeof(random));

	if (r < 0)
		return fault_set(fault, r, "name the sandbox");
	if (named && context_check_id(named, fault) < 0)
		return fault->code;
	if (named || principal_is_bound(principal))
		snprintf(id, CONTEXT_ID_MAX + 1, "%s", named ? named : principal->context);
	else
		snprintf(id, CONTEXT_ID_MAX + 1, "sandbox-%s", random);
	return 0;
}

void lifecycle_create(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .succeeded = on_created };
	char *id = exchange_alloc(exchange, CONTEXT_ID_MAX + 1, NULL);
	const json_t *body = exchange_json(exchange);
	AUTO(free) char *profile = NULL;
	struct fault fault;

	if (!id)
		return;
	if (creation_check(body, &fault) < 0 || creation_name(exchange, id, &fault) < 0 ||
	    creation_profile(body, &profile, &fault) < 0)
		exchange_fail(exchange, &fault);
	else
		bridge_call(exchange, "profile.set",
			    json_pack("{s:s, s:s}", "context", id, "profile", profile), &hooks, id);
}

static bool metadata_matches_plain(const json_t *metadata, const char *filter)
{
	while (filter && *filter) {
		size_t size = strcspn(filter, "&"), key_size = strcspn(filter, "=&");
		const char *value = json_string_value(json_object_getn(metadata, filter, key_size));

		if (!value || key_size + 1 + strlen(value) != size ||
		    strncmp(value, filter + key_size + 1, strlen(value)) != 0)
			return false;
		filter += size + (filter[size] == '&');
	}
	return true;
}

/* The filter is KEY=VALUE&KEY=VALUE. SDKs percent-encode its keys and values once, twice or not at all. */
static bool metadata_matches(const json_t *metadata, const char *filter, int decodings)
{
	AUTO(free) char *url = NULL;
	struct target target;
	struct fault fault;
	bool matches;

	if (metadata_matches_plain(metadata, filter))
		return true;
	if (decodings == 0 || asprintf(&url, "/?%s", filter) < 0)
		return false;
	matches = target_parse(&target, url, &fault) == 0;
	for (size_t i = 0; matches && i < target.query_count; i++) {
		const char *name = target.query[i].name, *value = target.query[i].value;
		AUTO(free) char *pair = NULL;

		matches = (string_or_null(metadata, name) && string_is(metadata, name, value)) ||
			  (asprintf(&pair, "%s=%s", name, value) >= 0 && !strchr(pair, '&') &&
			   metadata_matches(metadata, pair, decodings - 1));
	}
	target_clear(&target);
	return matches;
}

static bool query_wants_running(const struct exchange *exchange)
{
	const char *name, *value;

	for (size_t i = 0; (name = exchange_query_at(exchange, i, &value)); i++) {
		if (strcmp(name, "state") == 0 && value && strcasecmp(value, "Running") == 0)
			return true;
	}
	return !exchange_query(exchange, "state");
}

static int compare_ids(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void on_profiles(struct exchange *exchange, void *data, const json_t *profiles)
{
	AUTO(free) const char **ids = calloc(json_object_size(profiles) + 1, sizeof(*ids));
	AUTO(json_decref) json_t *items = json_array();
	int64_t page = 1, size = PAGE_SIZE_DEFAULT, count = 0, pages;
	const json_t *profile;
	const char *id;

	(void)data;
	if (!ids) {
		exchange_reply_json(exchange, 500, NULL);
		return;
	}
	if (!adapter_query_count(exchange, "page", 1, &page) ||
	    !adapter_query_count(exchange, "pageSize", 1, &size))
		return;
	json_object_foreach ((json_t *)profiles, id, profile) {
		if (!member_is_set(profile, "killed") && query_wants_running(exchange) &&
		    metadata_matches(json_object_get(profile, "metadata"),
				     exchange_query(exchange, "metadata"), 2))
			ids[count++] = id;
	}
	qsort(ids, (size_t)count, sizeof(*ids), compare_ids);
	size = size > PAGE_SIZE_MAX ? PAGE_SIZE_MAX : size;
	pages = (count + size - 1) / size;
	for (int64_t i = page > pages ? count : (page - 1) * size; i < count && i < page * size; i++)
		json_array_append_new(items, sandbox_json(ids[i], json_object_get(profiles, ids[i]), NULL));
	exchange_reply_json(exchange, 200,
			    json_pack("{s:O, s:{s:I, s:I, s:I, s:I, s:b}}", "items", items, "pagination",
				      "page", (json_int_t)page, "pageSize", (json_int_t)size, "totalItems",
				      (json_int_t)count, "totalPages", (json_int_t)pages, "hasNextPage",
				      page < pages));
}

void lifecycle_list(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .succeeded = on_profiles };

	bridge_call(exchange, "profile.list", json_object(), &hooks, NULL);
}

/*
 * The endpoint is the address that the client itself used, and the token its own, so a false header misleads
 * only its sender. The SDK asks for the egress port each time that it connects, and seldom uses it.
 */
void lifecycle_endpoint(struct exchange *exchange, const json_t *sandbox)
{
	int port = port_route_parse(exchange, exchange_value(exchange, "port"));
	const char *host = exchange_header(exchange, "X-Forwarded-Host");
	const char *prefix = exchange_header(exchange, "X-Forwarded-Prefix");
	int prefix_size = prefix ? (int)strcspn(prefix, ", ") : 0;

	(void)sandbox;
	if (port < 0)
		return;
	host = host ? host : exchange_header(exchange, "Host");
	while (prefix_size > 0 && prefix[prefix_size - 1] == '/')
		prefix_size--;
	if (exchange_query(exchange, "expires"))
		exchange_refuse(exchange, 501, "workfs does not support signed endpoints");
	else if (!host || !jsonx_is_utf8(host, strlen(host)))
		exchange_refuse(exchange, 400, "the request needs a Host header");
	else
		exchange_reply_json(
			exchange, 200,
			json_pack("{s:o, s:{s:s*}}", "endpoint",
				  json_sprintf("%.*s%.*s/v1/sandboxes/%s/proxy/%d", (int)strcspn(host, ", "),
					       host, prefix_size, prefix ? prefix : "",
					       adapter_sandbox(exchange), port),
				  "headers", "OPEN-SANDBOX-API-KEY", exchange_token(exchange)));
}

/* Sandboxes don't expire, so this one lives until then. */
void lifecycle_renew(struct exchange *exchange, const json_t *sandbox)
{
	const char *until = string_or_null(exchange_json(exchange), "expiresAt");

	(void)sandbox;
	if (!until || timestamp_parse(until) < 0)
		exchange_refuse(exchange, 400, "expiresAt must be a time such as 2026-02-14T10:00:00Z");
	else
		exchange_reply_json(exchange, 200, json_pack("{s:s}", "expiresAt", until));
}
