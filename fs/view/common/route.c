/* Applying routes to names. route-parse.c builds them. */
#include "fs/view/common/route.h"

#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "fs/view/common/git-names.h"

#define STAND_IN(entry, ...)                                                                                 \
	(&(struct route){ .name = (char[]){ entry }, .path_hash = __LINE__, __VA_ARGS__ })
#define STAND_IN_FILE(entry, content) STAND_IN(entry, .kind = ROUTE_CONTENT, .text = (char[]){ content })

/* An empty repository, which git-dir.h shows in place of a trusted user's. */
static struct route *stand_in_entries[] = {
	STAND_IN_FILE("HEAD", "ref: refs/heads/jobs-do-not-see-this-repository\n"),
	STAND_IN_FILE(GIT_CONFIG_NAME, GIT_PLACEHOLDER_CONFIG),
	STAND_IN("empty", .kind = ROUTE_PARENT),
	STAND_IN("objects", .kind = ROUTE_PARENT),
	STAND_IN("refs", .kind = ROUTE_PARENT),
};
static const struct route stand_in = { .children = stand_in_entries,
				       .child_count = COUNT_OF(stand_in_entries) };

size_t route_child_index(const struct route *route, const char *name)
{
	size_t low = 0, high = route->child_count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (strcmp(route->children[middle]->name, name) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const struct route *route_child(const struct route *route, const char *name)
{
	size_t index;

	if (!route)
		return NULL;
	index = route_child_index(route, name);
	if (index == route->child_count || strcmp(route->children[index]->name, name) != 0)
		return NULL;
	return route->children[index];
}

struct place place_root(const struct route *root)
{
	return (struct place){ .route = root, .read_only = true, .is_virtual = true };
}

/* Depends only on what the route says, so inodes outlive a replacement that keeps their route. */
static uint64_t zone_of(const struct place *dir, const struct route *route)
{
	uint64_t parts[] = { dir->zone, route->path_hash, route->kind, route->read_only };

	return XXH64(parts, sizeof(parts), route->text ? XXH64(route->text, strlen(route->text), 0) : 0);
}

struct place place_child(const struct place *dir, const char *name)
{
	const struct route *route = route_child(dir->route, name);
	struct place place = { .route = route,
			       .map = dir->map,
			       .zone = dir->zone,
			       .read_only = dir->read_only,
			       .is_virtual = dir->is_virtual,
			       .hidden = dir->hidden,
			       .is_untrusted = dir->is_untrusted,
			       .is_stand_in = dir->is_stand_in };
	uint64_t key = dir->stand_in_key;

	if (key && !route && dir->map && strcmp(name, dir->map->name) == 0)
		return (struct place){ .route = &stand_in,
				       .zone = XXH64(&key, sizeof(key), dir->zone),
				       .read_only = true,
				       .is_virtual = true,
				       .is_stand_in = true };
	if (!route || route->kind == ROUTE_PARENT)
		place.hidden = (!route && dir->is_virtual) || git_name_is_reserved(name) ||
			       (dir->map && strcmp(name, dir->map->stored) == 0);
	if (!route)
		return place;
	if (route->map)
		place.map = route->map;
	place.is_untrusted |= route->map || route->kind == ROUTE_FOLDER;
	if (route->kind != ROUTE_PARENT || dir->is_virtual)
		place.zone = zone_of(dir, route);
	if (place_is_anchor(&place)) {
		place.is_virtual = false;
		place.read_only = route->read_only;
	} else if (route->kind != ROUTE_PARENT) {
		place.is_virtual |= route->kind == ROUTE_CONTENT || route->kind == ROUTE_LINK ||
				    route->kind == ROUTE_MOUNT_POINT;
		place.hidden = route->kind == ROUTE_HIDDEN;
		place.read_only = true;
	}
	return place;
}

bool place_is_anchor(const struct place *place)
{
	return place->route && (place->route->kind == ROUTE_CONTEXT || place->route->kind == ROUTE_FOLDER);
}

const char *place_stored_name(const struct place *dir, const char *name)
{
	const struct git_name *git = dir->is_split ? git_name_find(name) : NULL;
	const struct route *route;

	if (git)
		return git->stored;
	if (!dir->map || strcmp(name, dir->map->name) != 0)
		return name;
	route = route_child(dir->route, name);
	return route && route->kind != ROUTE_PARENT ? name : dir->map->stored;
}

const char *place_shown_name(const struct place *dir, const char *stored)
{
	const char *name = stored;

	if (git_name_is_reserved(stored)) {
		const struct git_name *git = git_name_find_stored(stored);

		return git && !route_child(dir->route, git->name) ? git->name : NULL;
	}
	if (dir->map && strcmp(stored, dir->map->name) == 0)
		return NULL;
	if (dir->map && strcmp(stored, dir->map->stored) == 0)
		name = dir->map->name;
	return route_child(dir->route, name) ? NULL : name;
}
