/* Contexts, and their worktrees. */
#include <string.h>

#include "api/rest/rest.h"

static void on_contexts(struct exchange *exchange, void *data, const json_t *page)
{
	(void)data;
	rest_reply_page(exchange, "contexts", json_object_get(page, "contexts"),
			json_object_get(page, "next"));
}

const struct bridge_hooks rest_context_page_hooks = { .succeeded = on_contexts };

static void on_created(struct exchange *exchange, void *data, const json_t *context,
		       const struct fault *fault)
{
	const char *id = json_string_value(json_object_get(context, "context_id"));

	(void)data;
	if (id)
		exchange_set_header(exchange, "Location", "/v1/contexts/%s", id);
	bridge_answer(exchange, context, fault);
}

const struct bridge_hooks rest_created_hooks = { .finish = on_created };

void rest_create_context(struct exchange *exchange)
{
	AUTO(json_decref) json_t *params = rest_params(exchange);

	if (!params)
		return;
	if (!json_is_string(json_object_get(params, "context_id"))) {
		exchange_refuse(exchange, 400, "the body must have \"context_id\", as text");
		return;
	}
	rest_param_rename(params, "context_id", "context");
	bridge_call(exchange, "context.create", TAKE(params), &rest_created_hooks, NULL);
}

/* The reply begins with the first bytes, so that whatever fails before them gets its own status. */
static void on_archive(struct exchange *exchange, void *data, int stream, const char *bytes, size_t size)
{
	(void)data, (void)stream;
	if (!exchange_is_streaming(exchange)) {
		exchange_set_header(exchange, "Content-Disposition", "attachment; filename=\"%s.tar.zst\"",
				    exchange_value(exchange, "id"));
		exchange_stream_begin(exchange, 200, "application/zstd", -1);
	}
	exchange_stream_write(exchange, bytes, size);
}

void rest_export_context(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .output = on_archive };
	json_t *params = rest_params(exchange);

	if (params)
		bridge_call(exchange, "context.export", params, &hooks, NULL);
}

/* The worktree whose name is the next after that one, or NULL. A context has few. */
static json_t *worktree_after(const json_t *all, const char *after)
{
	const char *least = NULL;
	json_t *found = NULL;

	for (size_t i = 0; i < json_array_size(all); i++) {
		const char *name = json_string_value(json_object_get(json_array_get(all, i), "name"));

		if (name && strcmp(name, after) > 0 && (!least || strcmp(name, least) < 0)) {
			least = name;
			found = json_array_get(all, i);
		}
	}
	return found;
}

static void on_worktrees(struct exchange *exchange, void *data, const json_t *all)
{
	const char *cursor = exchange_query(exchange, "cursor"), *limit = exchange_query(exchange, "limit");
	size_t room = limit ? strtoul(limit, NULL, 10) : REST_PAGE_MAX;
	json_t *next = worktree_after(all, cursor ? cursor : ""), *last_name = NULL;
	AUTO(json_decref) json_t *page = json_array();

	(void)data;
	for (; next && room > 0; room--) {
		if (json_array_append(page, next) < 0)
			json_decref(TAKE(page));
		last_name = json_object_get(next, "name");
		next = worktree_after(all, json_string_value(last_name));
	}
	rest_reply_page(exchange, "worktrees", page, next ? last_name : NULL);
}

static void on_ports(struct exchange *exchange, void *data, const json_t *ports)
{
	(void)data;
	rest_reply_page(exchange, "ports", (json_t *)ports, NULL);
}

void rest_list_ports(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .succeeded = on_ports };
	json_t *params = rest_params(exchange);

	if (params)
		bridge_call(exchange, "port.list", params, &hooks, NULL);
}

void rest_list_worktrees(struct exchange *exchange)
{
	static const struct bridge_hooks hooks = { .succeeded = on_worktrees };
	json_t *params = rest_params(exchange);

	if (!params)
		return;
	json_object_del(params, "cursor");
	json_object_del(params, "limit");
	bridge_call(exchange, "worktree.list", params, &hooks, NULL);
}
