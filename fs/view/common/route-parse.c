/* Builds the tree of routes from JSON. */
#include <limits.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/view/common/route.h"

void route_free(struct route *route)
{
	if (!route)
		return;
	for (size_t i = 0; i < route->child_count; i++)
		route_free(route->children[i]);
	free(route->children);
	free(route->name);
	free(route->text);
	free(route->mount_text);
	free(route->hidden_from);
	free(route);
}

/* How many names a relative path has, or 0 unless each is an ordinary one. */
static size_t path_depth(const char *path)
{
	for (size_t depth = 1;; depth++) {
		size_t size = strcspn(path, "/");

		if (size > NAME_MAX || (size <= 2 && strspn(path, ".") >= size))
			return 0;
		if (!path[size])
			return depth;
		path += size + 1;
	}
}

static int field_path(const json_t *json, const char *key, size_t depth_max, char **ret, struct fault *fault)
{
	size_t depth;

	if (jsonx_bytes_get(json_object_get(json, key), ret) < 0)
		return fault_say(fault, -EINVAL, "\"%s\" is missing or is not text", key);
	depth = path_depth(*ret);
	if (depth == 0 || strlen(*ret) >= PATH_MAX)
		return fault_say(fault, -EINVAL,
				 "\"%s\" must be relative, with no empty, overlong, . or .. part", key);
	if (depth > depth_max)
		return fault_say(fault, -EINVAL, "\"%s\" has more parts than %zu", key, depth_max);
	return 0;
}

static struct route *child_make(struct route *parent, const char *name)
{
	AUTO(route_free) struct route *child = NULL;
	size_t index = route_child_index(parent, name);
	struct route **children;

	if (index < parent->child_count && strcmp(parent->children[index]->name, name) == 0)
		return parent->children[index];
	children = reallocarray(parent->children, parent->child_count + 1, sizeof(void *));
	if (!children)
		return NULL;
	parent->children = children;
	child = calloc(1, sizeof(*child));
	if (!child)
		return NULL;
	child->name = strdup(name);
	if (!child->name)
		return NULL;
	child->path_hash = XXH64(name, strlen(name), parent->path_hash);
	memmove(children + index + 1, children + index, (parent->child_count++ - index) * sizeof(void *));
	children[index] = child;
	return TAKE(child);
}

static int kind_set(struct route *route, enum route_kind kind, struct fault *fault)
{
	if (route->kind != ROUTE_PARENT && !(kind == ROUTE_MOUNT_POINT && route->kind == kind))
		return fault_say(fault, -EINVAL, "\"%s\" already has a route", route->name);
	route->kind = kind;
	return 0;
}

/* Finds or makes the route at path. Its parts after the first plain_depth become mount points. */
static struct route *route_make(struct route *route, const char *path, size_t plain_depth,
				struct fault *fault)
{
	for (size_t depth = 1; *path; depth++) {
		size_t size = strcspn(path, "/");
		char name[NAME_MAX + 1] = { 0 };

		memcpy(name, path, size);
		path += size + (path[size] == '/');
		route = child_make(route, name);
		if (!route) {
			fault_set(fault, -ENOMEM, "keep it");
			return NULL;
		}
		if (depth > plain_depth && kind_set(route, ROUTE_MOUNT_POINT, fault) < 0)
			return NULL;
	}
	return route;
}

static int parse_mount_point(struct route *root, const char *path, const json_t *json, struct fault *fault)
{
	AUTO(free) char *from = NULL;

	if (field_path(json, "from", ROUTE_DEPTH_MAX, &from, fault) < 0)
		return fault->code;
	if (!path_beneath(path, from))
		return fault_say(fault, -EINVAL, "\"path\" is not beneath \"from\"");
	return route_make(root, path, path_depth(from), fault) ? 0 : fault->code;
}

static int parse_map(struct route *route, const json_t *json, struct fault *fault)
{
	static struct name_map *known;
	AUTO(free) char *name = NULL;
	AUTO(free) char *stored = NULL;
	struct name_map *map = known;

	if (field_path(json, "name", 1, &name, fault) < 0 ||
	    field_path(json, "stored", 1, &stored, fault) < 0)
		return fault->code;
	if (strcmp(name, stored) == 0)
		return fault_say(fault, -EINVAL, "\"name\" and \"stored\" are the same");
	if (route->map)
		return fault_say(fault, -EINVAL, "\"%s\" already maps a name", route->name);
	while (map && (strcmp(map->name, name) != 0 || strcmp(map->stored, stored) != 0))
		map = map->next;
	if (!map) {
		map = malloc(sizeof(*map));
		if (!map)
			return fault_set(fault, -ENOMEM, "keep it");
		*map = (struct name_map){ .next = known, .name = TAKE(name), .stored = TAKE(stored) };
		known = map;
	}
	route->map = map;
	return 0;
}

static int parse_folder(struct route *route, const json_t *json, struct fault *fault)
{
	const json_t *read_only = json_object_get(json, "read_only");

	if (kind_set(route, ROUTE_FOLDER, fault) < 0)
		return fault->code;
	if (read_only && !json_is_boolean(read_only))
		return fault_say(fault, -EINVAL, "\"read_only\" must be true or false");
	route->read_only = json_is_true(read_only);
	return field_path(json, "source", ROUTE_DEPTH_MAX, &route->text, fault);
}

static int parse_content(struct route *route, const json_t *json, struct fault *fault)
{
	if (kind_set(route, ROUTE_CONTENT, fault) < 0)
		return fault->code;
	if (jsonx_bytes_get(json_object_get(json, "content"), &route->text) < 0)
		return fault_say(fault, -EINVAL, "\"content\" is missing or is not text");
	jsonx_bytes_get(json_object_get(json, "mount_content"), &route->mount_text);
	jsonx_bytes_get(json_object_get(json, "hidden_from"), &route->hidden_from);
	if (strlen(route->text) > ROUTE_CONTENT_MAX)
		return fault_say(fault, -EINVAL, "\"content\" is longer than %d bytes", ROUTE_CONTENT_MAX);
	return 0;
}

static int parse_route(struct route *root, const json_t *json, struct fault *fault)
{
	const char *kind = json_string_value(json_object_get(json, "kind"));
	AUTO(free) char *path = NULL;
	struct route *route;

	if (!kind)
		return fault_say(fault, -EINVAL, "\"kind\" is missing or is not text");
	if (field_path(json, "path", ROUTE_DEPTH_MAX, &path, fault) < 0)
		return fault->code;
	if (strcmp(kind, "mount_point") == 0)
		return parse_mount_point(root, path, json, fault);
	route = route_make(root, path, SIZE_MAX, fault);
	if (!route)
		return fault->code;
	if (strcmp(kind, "folder") == 0)
		return parse_folder(route, json, fault);
	if (strcmp(kind, "content") == 0)
		return parse_content(route, json, fault);
	if (strcmp(kind, "link") == 0)
		return kind_set(route, ROUTE_LINK, fault)
			       ?: field_path(json, "target", 1, &route->text, fault);
	if (strcmp(kind, "read_only") == 0)
		return kind_set(route, ROUTE_READ_ONLY, fault);
	if (strcmp(kind, "hidden") == 0)
		return kind_set(route, ROUTE_HIDDEN, fault);
	if (strcmp(kind, "map_name") == 0)
		return parse_map(route, json, fault);
	return fault_say(fault, -EINVAL, "unknown kind \"%s\"", kind);
}

int routes_parse(const json_t *routes, const char *context_id, struct route **ret, struct fault *fault)
{
	AUTO(route_free) struct route *root = calloc(1, sizeof(*root));
	struct route *context = root ? child_make(root, context_id) : NULL;

	if (!context)
		return fault_set(fault, -ENOMEM, "read the routes");
	context->kind = ROUTE_CONTEXT;
	if ((routes && !json_is_array(routes)) || json_array_size(routes) > ROUTES_MAX)
		return fault_say(fault, -EINVAL, "\"routes\" must be an array of at most %d", ROUTES_MAX);
	for (size_t i = 0; i < json_array_size(routes); i++)
		if (parse_route(root, json_array_get(routes, i), fault) < 0)
			return fault_wrap(fault, "route %zu", i + 1);
	*ret = TAKE(root);
	return 0;
}
