#include "sched/helpers/view-routes.h"

#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/state.h"
#include "worktree/layout.h"
#include "worktree/manifest.h"

static json_t *route_new(const char *folder, const char *name, const char *kind)
{
	AUTO(free) char *path = path_join(folder, name);

	return path ? json_pack("{s:o, s:s}", "path", jsonx_bytes(path), "kind", kind) : NULL;
}

/* A job's /tmp is its scratch, so a volume beneath /tmp needs a mount point there, which is never stored. */
static json_t *mount_point_new(const char *context, const char *beneath_tmp)
{
	AUTO(free) char *scratch = path_join(context, CONTEXT_SCRATCH);
	AUTO(json_decref) json_t *route = scratch ? route_new(scratch, beneath_tmp, "mount_point") : NULL;

	if (!route || json_object_set_new(route, "from", json_string(scratch)) < 0)
		return NULL;
	return TAKE(route);
}

/*
 * A volume for a checkout, in a folder that no listing shows. It has only the new worktree, at the paths that
 * this will have, and an empty scratch.
 */
static int aside_add(json_t *routes, const char *context, const char *name, json_t *entry,
		     const char *seen_at)
{
	const char *secret = json_string_value(json_object_get(entry, MANIFEST_ASIDE));
	const char *beneath_tmp = path_beneath(seen_at, "/tmp") ?: "";
	AUTO(json_decref) json_t *only = json_pack("{s:{s:O}}", "worktrees", name, entry);
	char scratch[PATH_MAX], files[PATH_MAX], source[PATH_MAX];
	json_t *route;
	size_t index;

	snprintf(scratch, sizeof(scratch), "%s/" CONTEXT_SCRATCH "%s%s", context, *beneath_tmp ? "/" : "",
		 beneath_tmp);
	snprintf(files, sizeof(files), "%s/" WORKTREES_DIR "/%s", context, name);
	snprintf(source, sizeof(source), STATE_DIR "/" STATE_CONTEXTS "/%s/" STAGING_FORMAT, context, name);
	AUTO(json_decref)
	json_t *own = json_pack("[{s:s, s:o, s:s}, {s:s, s:s, s:s}]", "kind", "mount_point", "path",
				jsonx_bytes(scratch), "from", ASIDE_DIR, "kind", "folder", "path", files,
				"source", source);

	if (!secret || !only || !own || manifest_add_routes(only, context, seen_at, own) < 0)
		return -ENOMEM;
	json_array_foreach (own, index, route) {
		AUTO(free) char *path = NULL;
		char moved[PATH_MAX];

		if (jsonx_bytes_get(json_object_get(route, "path"), &path) < 0)
			return -ENOMEM;
		snprintf(moved, sizeof(moved), ASIDE_DIR "/%s/%s", secret, path);
		if (json_object_set_new(route, "path", jsonx_bytes(moved)) < 0)
			return -ENOMEM;
	}
	return json_array_extend(routes, own) < 0 ? -ENOMEM : 0;
}

json_t *view_routes_make(const char *context, const json_t *manifest, const char *seen_at, bool for_jobs)
{
	AUTO(json_decref) json_t *routes = json_pack("[o]", route_new(context, CONTEXT_FILE, "read_only"));
	const char *beneath_tmp = for_jobs ? path_beneath(seen_at, "/tmp") : NULL, *name;
	AUTO(json_decref) json_t *shown = json_deep_copy(manifest);
	json_t *entry;

	json_object_foreach (json_object_get(manifest, "worktrees"), name, entry) {
		if (!json_object_get(entry, MANIFEST_ASIDE))
			continue;
		if (json_object_del(json_object_get(shown, "worktrees"), name) < 0 ||
		    (for_jobs && aside_add(routes, context, name, entry, seen_at) < 0))
			return NULL;
	}
	if (manifest && !shown)
		return NULL;
	if (beneath_tmp && beneath_tmp[0] &&
	    json_array_append_new(routes, mount_point_new(context, beneath_tmp)) < 0)
		return NULL;
	return routes && manifest_add_routes(shown, context, seen_at, routes) >= 0 ? TAKE(routes) : NULL;
}

json_t *view_routes_share(json_t *routes, const char *context, const json_t *manifest, const char *seen_at)
{
	AUTO(json_decref) json_t *theirs = view_routes_make(context, manifest, seen_at, false);
	AUTO(json_decref) json_t *ours = routes;

	if (!ours || !theirs)
		return NULL;
	/* Both end with the routes of the worktrees. */
	for (size_t back = 1; back < json_array_size(theirs); back++) {
		json_t *content =
			json_object_get(json_array_get(theirs, json_array_size(theirs) - back), "content");
		json_t *route = json_array_get(ours, json_array_size(ours) - back);
		const char *path = json_string_value(json_object_get(route, "path")) ?: "";

		/* libgit2 would trip over a length other than the file's, and only a comment differs. */
		if (strcmp(basename(path), "alternates") == 0)
			continue;
		if (content && !json_equal(content, json_object_get(route, "content")) &&
		    json_object_set(route, "mount_content", content) < 0)
			return NULL;
	}
	return TAKE(ours);
}
