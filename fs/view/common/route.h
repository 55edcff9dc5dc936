/*
 * Routes: the paths of a view that are not simply the context's own files. In JSON each has a "path",
 * relative to the view's root, and a "kind". Strings other than the kind are jsonx_bytes.
 *
 *   "folder"       "source": PATH, "read_only": BOOL   Served from this folder, relative to the volume.
 *   "content"      "content": TEXT                     A read-only file. "mount_content", if there is one, is
 *                                                      what a mount's users read instead. A program with the
 *                                                      argument "hidden_from" does not find it.
 *   "link"         "target": NAME                      A symbolic link to a name beside it.
 *   "read_only"                                        What is there, and beneath, can't be changed or made.
 *   "hidden"                                           Missing, and can't be made.
 *   "mount_point"  "from": PATH                        Each folder of path below "from" is an empty
 *                                                      read-only one that no listing shows.
 *   "map_name"     "name": NAME, "stored": NAME        Everywhere beneath path, name is kept on the volume
 *                                                      as stored, which is itself hidden.
 *
 * A path may have one map_name and one route of another kind. The innermost map_name counts, and it
 * leaves alone a path that has a route of another kind.
 *
 * Routes form a tree of names, which never changes once parsed. An inode's place points into that tree
 * only on the way to a route, so everywhere else a name costs one test for NULL.
 */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/fault.h"

#define ROUTES_MAX 10000
#define ROUTE_DEPTH_MAX 256
#define ROUTE_CONTENT_MAX (1024 * 1024)

enum route_kind {
	ROUTE_PARENT, /* only on the way to other routes */
	ROUTE_CONTEXT,
	ROUTE_FOLDER,
	ROUTE_CONTENT,
	ROUTE_LINK,
	ROUTE_READ_ONLY,
	ROUTE_HIDDEN,
	ROUTE_MOUNT_POINT,
};

/* Equal maps have one address, which stays valid when the routes are replaced. */
struct name_map {
	struct name_map *next;
	char *name, *stored;
};

struct route {
	char *name;
	enum route_kind kind;
	bool read_only;
	char *text; /* a folder's source, a file's content, or a link's target */
	char *mount_text, *hidden_from;
	const struct name_map *map;
	uint64_t path_hash;
	struct route **children; /* sorted by name */
	size_t child_count;
};

/* What the routes make of one path. */
struct place {
	const struct route *route;  /* NULL unless a route is here or beneath */
	const struct name_map *map; /* for the names inside */
	uint64_t zone; /* the same for paths that one route governs; nothing moves between zones */
	bool read_only;
	bool is_virtual; /* has no backing file */
	bool hidden;
	bool is_untrusted; /* beneath a folder or map_name route: whatever is there, a job may have written */
	bool is_stand_in;  /* or in one: its route is no part of the tree, and outlives it */
	_Atomic uint64_t stand_in_key; /* of a folder's inode alone: unless 0, the map's name is a stand-in */
	atomic_bool
		is_split; /* of a folder's inode alone: git-dir.h has found the jobs' files stored apart */
};

/* Returns the root, with the context's own folder beneath it. NULL counts as no routes. Not thread-safe. */
int routes_parse(const json_t *routes, const char *context_id, struct route **ret, struct fault *fault);
void route_free(struct route *route);
DEFINE_AUTO(route, route_free)

/* NULL if there is none, or if route is NULL. */
const struct route *route_child(const struct route *route, const char *name);

/* Where name is among the children, or where it would go. */
size_t route_child_index(const struct route *route, const char *name);

struct place place_root(const struct route *root);
struct place place_child(const struct place *dir, const char *name);

/* True for the top of a backing tree: it is found from the volume, not from its parent. */
bool place_is_anchor(const struct place *place);

/* The name on the volume for one in the view. */
const char *place_stored_name(const struct place *dir, const char *name);

/* The reverse, for a listing. NULL: the view has no such entry, or a route decides about it. */
const char *place_shown_name(const struct place *dir, const char *stored);
