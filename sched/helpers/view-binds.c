#include "sched/helpers/view-binds.h"

#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "sched/config/config.h"
#include "sched/init/binds.h"

/* The items so far, each with its NUL. */
struct items {
	struct buffer text;
	size_t count;
};

static void auto_items_clear(struct items *items)
{
	buffer_clear(&items->text);
}

static int items_add(struct items *items, char kind, const char *path, size_t size)
{
	items->count++;
	return buffer_append(&items->text, &kind, 1) ?: buffer_append(&items->text, path, size) ?: buffer_append(&items->text, "", 1);
}

static bool items_have(const struct items *items, char kind, const char *path, size_t size)
{
	const char *item = buffer_front(&items->text);

	for (size_t i = 0; i < items->count; i++, item += strlen(item) + 1)
		if (item[0] == kind && strncmp(item + 1, path, size) == 0 && !item[size + 1])
			return true;
	return false;
}

/* Linux keeps a mount point from being renamed, but not the writable folders above it. */
static int items_add_guard(struct items *items, char kind, const char *path)
{
	bool is_writable = false;
	int r = 0;

	for (const char *at = path; r == 0 && (at = strchr(at, '/')); at++) {
		if (items_have(items, BIND_FOLDER, path, at - path))
			is_writable = true;
		else if (is_writable && !items_have(items, BIND_PINNED, path, at - path))
			r = items_add(items, BIND_PINNED, path, at - path);
	}
	return r ?: items_add(items, kind, path, strlen(path));
}

static bool route_is(const json_t *route, const char *kind)
{
	return strcmp(json_string_value(json_object_get(route, "kind")) ?: "", kind) == 0;
}

static int items_add_route(struct items *items, const json_t *route)
{
	AUTO(free) char *path = NULL;
	AUTO(free) char *other = NULL;
	int r = jsonx_bytes_get(json_object_get(route, "path"), &path);

	/* A link is in the outline's root, which jobs see as it is. */
	if (r < 0 || route_is(route, "map_name") || route_is(route, "link"))
		return r;
	if (route_is(route, "folder")) {
		char kind = json_is_true(json_object_get(route, "read_only")) ? BIND_BORROWED : BIND_FOLDER;

		r = jsonx_bytes_get(json_object_get(route, "source"), &other);
		return r ?: items_add(items, BIND_SOURCE, other, strlen(other)) ?: items_add(items, kind, path, strlen(path));
	}
	if (route_is(route, "mount_point")) {
		r = jsonx_bytes_get(json_object_get(route, "from"), &other);
		if (r < 0)
			return r;
		*strchrnul(path + strlen(other) + 1, '/') = 0;
	} else if (!route_is(route, "content") && !route_is(route, "read_only")) {
		return -EOPNOTSUPP;
	}
	return items_add_guard(items, route_is(route, "read_only") ? BIND_READ_ONLY : BIND_OUTLINE, path);
}

static char **items_list(const struct items *items)
{
	size_t size = buffer_size(&items->text);
	char **list = calloc(1, (items->count + 1) * sizeof(*list) + size);
	char *item = list ? memcpy(list + items->count + 1, buffer_front(&items->text), size) : NULL;

	for (size_t i = 0; list && i < items->count; i++, item += strlen(item) + 1)
		list[i] = item;
	return list;
}

int view_binds_make(const char *volume_path, const char *context, const json_t *routes, char ***ret,
		    struct fault *fault)
{
	AUTO(items_clear) struct items items = { 0 };
	int r = routes ? items_add(&items, volume_path[0], volume_path + 1, strlen(volume_path + 1))
		       : -ENOMEM;
	char **list;

	r = r ?: items_add(&items, BIND_SOURCE, context, strlen(context));
	r = r ?: items_add(&items, BIND_FOLDER, context, strlen(context));
	for (size_t i = 0; r == 0 && i < json_array_size(routes); i++)
		r = items_add_route(&items, json_array_get(routes, i));
	list = r == 0 ? items_list(&items) : NULL;
	if (!list)
		return fault_set(fault, r ?: -ENOMEM, "turn the view's routes into mounts");
	*ret = list;
	return 0;
}

int view_binds_guard(const json_t *routes, const char *path, bool loses_name)
{
	if (!routes)
		return -ENOMEM;
	for (size_t i = 0; i < json_array_size(routes); i++) {
		const json_t *route = json_array_get(routes, i);
		AUTO(free) char *kept = NULL;

		if (!route_is(route, "content") && !route_is(route, "read_only"))
			continue;
		if (jsonx_bytes_get(json_object_get(route, "path"), &kept) < 0)
			return -ENOMEM;
		if (path_beneath(path, kept))
			return -EROFS;
		if (loses_name && path_beneath(kept, path))
			return -EBUSY;
	}
	return 0;
}

json_t *view_binds_waived(bool volume_is_local)
{
	return json_pack("[s, s, s, s, s, s, s, s*, s*]", "quota", "changes", "file_rules", "nested_git",
			 "set_id_bits", "context_file", "mount", volume_is_local ? NULL : "freshness",
			 volume_is_local ? NULL : "locks");
}

int view_binds_check_limits(const struct limits *limits, const char *context, struct fault *fault)
{
	if ((limits->bytes <= 0 || limits->bytes == DEFAULT_QUOTA_BYTES) &&
	    (limits->inodes <= 0 || limits->inodes == DEFAULT_QUOTA_INODES))
		return 0;
	fault_say(fault, -EINVAL, BIND_SETTING " can't enforce a quota for context \"%s\"", context);
	return fault_remedy(
		fault, "do without one: workfs context set %s --quota 0 --inodes 0; " BIND_OR_FUSE, context);
}
