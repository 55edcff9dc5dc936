#include "sched/helpers/view-routes.h"

#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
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

json_t *view_routes_make(const char *context, const json_t *manifest, const char *seen_at, bool for_jobs)
{
	AUTO(json_decref) json_t *routes = json_pack("[o]", route_new(context, CONTEXT_FILE, "read_only"));
	const char *beneath_tmp = for_jobs ? path_beneath(seen_at, "/tmp") : NULL;

	if (beneath_tmp && beneath_tmp[0] &&
	    json_array_append_new(routes, mount_point_new(context, beneath_tmp)) < 0)
		return NULL;
	return routes && manifest_add_routes(manifest, context, seen_at, routes) >= 0 ? TAKE(routes) : NULL;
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
