/* Whatever routes are accepted, nothing outside the context is writable unless a folder route says so. */
#include "base/jsonx.h"
#include "fs/view/common/route.h"
#include "tests/fuzz/fuzz.h"

static void walk(const struct place *dir, bool anchored)
{
	for (size_t i = 0; i < dir->route->child_count; i++) {
		const struct route *route = dir->route->children[i];
		struct place place = place_child(dir, route->name);
		bool beneath_anchor = anchored || place_is_anchor(&place);

		if (place.route != route || (!beneath_anchor && !(place.is_virtual && place.read_only)))
			abort();
		walk(&place, beneath_anchor);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(json_decref) json_t *json = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
	AUTO(route_free) struct route *root = NULL;
	struct fault fault;

	if (routes_parse(json, "demo", &root, &fault) == 0) {
		struct place top = place_root(root);

		walk(&top, false);
	}
	return 0;
}
