#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "fs/view/common/route.h"
#include "tests/unit/unit.h"

/* Takes JSON with ' for ". */
static int parse(const char *text, struct route **ret, struct fault *fault)
{
	AUTO(free) char *copy = strdup(text);
	AUTO(json_decref) json_t *json = NULL;

	for (char *at = copy; (at = strchr(at, '\''));)
		*at = '"';
	json = json_loads(copy, 0, NULL);
	ck_assert_msg(json, "%s", text);
	return routes_parse(json, "demo", ret, fault);
}

static struct place place_at(const struct route *root, const char *path)
{
	AUTO(free) char *copy = strdup(path);
	struct place place = place_root(root);

	for (char *rest = copy; rest;)
		place = place_child(&place, strsep(&rest, "/"));
	return place;
}

static const struct {
	const char *reason, *routes, *cause;
} refusals[] = {
	{ "not an array", "{}", "array" },
	{ "no kind", "[{'path':'a'}]", "\"kind\"" },
	{ "an unknown kind", "[{'path':'a','kind':'x'}]", "unknown kind" },
	{ "an absolute path", "[{'path':'/a','kind':'hidden'}]", "relative" },
	{ "an empty path", "[{'path':'','kind':'hidden'}]", "relative" },
	{ "a source that leaves", "[{'path':'a','kind':'folder','source':'b/../..'}]", "\"source\"" },
	{ "a flag as text", "[{'path':'a','kind':'folder','source':'b','read_only':'yes'}]",
	  "true or false" },
	{ "the context itself", "[{'path':'demo','kind':'hidden'}]", "already" },
	{ "two on a path", "[{'path':'a','kind':'hidden'},{'path':'a','kind':'read_only'}]", "route 2" },
	{ "a mount point elsewhere", "[{'path':'a/b','kind':'mount_point','from':'c'}]", "beneath" },
	{ "a mapped path", "[{'path':'a','kind':'map_name','name':'b','stored':'c/d'}]", "\"stored\"" },
	{ "a link that leaves", "[{'path':'a','kind':'link','target':'../b'}]", "\"target\"" },
	{ "no content", "[{'path':'a','kind':'content'}]", "\"content\"" },
};

START_TEST(bad_routes_are_refused)
{
	struct route *root = NULL;
	struct fault fault = { 0 };

	ck_assert_msg(parse(refusals[_i].routes, &root, &fault) == -EINVAL &&
			      strstr(fault.text, refusals[_i].cause),
		      "%s: %s", refusals[_i].reason, fault.text);
}
END_TEST

static const char routes[] = "[{'path':'demo/a/ro','kind':'read_only'},"
			     "{'path':'demo/a/ro/rw','kind':'folder','source':'x'},"
			     "{'path':'demo/t/m/n','kind':'mount_point','from':'demo/t'},"
			     "{'path':'demo/w','kind':'map_name','name':'.git','stored':'.kept'},"
			     "{'path':'r/api','kind':'folder','source':'y','read_only':true}]";

static const struct {
	const char *reason, *path;
	bool routed, read_only, is_virtual, hidden, in_context_zone;
} places[] = {
	{ "a plain path", "demo/x/y", false, false, false, false, true },
	{ "a route's parent", "demo/a", true, false, false, false, true },
	{ "read-only is inherited", "demo/a/ro/x", false, true, false, false, false },
	{ "a folder route decides for itself", "demo/a/ro/rw/x", false, false, false, false, false },
	{ "from is a real folder", "demo/t", true, false, false, false, true },
	{ "the way to a mount point", "demo/t/m", true, true, true, false, false },
	{ "a mount point is empty", "demo/t/m/n/x", false, true, true, true, false },
	{ "a mapped name", "demo/w/x/.git", false, false, false, false, true },
	{ "its stored name", "demo/w/x/.kept", false, false, false, true, true },
	{ "a parent outside the context", "r", true, true, true, false, false },
	{ "a read-only folder", "r/api/x", false, true, false, false, false },
	{ "another context", "other", false, true, true, true, false },
};

START_TEST(places_follow_routes)
{
	AUTO(route_free) struct route *root = NULL;
	struct fault fault;
	struct place place;

	ASSERT_OK(parse(routes, &root, &fault), &fault);
	place = place_at(root, places[_i].path);
	ck_assert_msg(!!place.route == places[_i].routed && place.read_only == places[_i].read_only &&
			      place.is_virtual == places[_i].is_virtual &&
			      place.hidden == places[_i].hidden &&
			      (place.zone == place_at(root, "demo").zone) == places[_i].in_context_zone,
		      "%s", places[_i].reason);
}
END_TEST

START_TEST(random_routes_hide_exactly_their_paths)
{
	AUTO(json_decref) json_t *json = json_array();
	AUTO(route_free) struct route *root = NULL;
	uint64_t seed = _i + 1;
	bool hidden[100] = { 0 };
	struct fault fault;
	char path[32];

	for (int i = 0; i < 60; i++) {
		unsigned pick = unit_random(&seed, COUNT_OF(hidden));

		snprintf(path, sizeof(path), "demo/%u/%u", pick / 10, pick % 10);
		if (!hidden[pick])
			json_array_append_new(json, json_pack("{ssss}", "path", path, "kind", "hidden"));
		hidden[pick] = true;
	}
	ASSERT_OK(routes_parse(json, "demo", &root, &fault), &fault);
	for (unsigned i = 0; i < COUNT_OF(hidden); i++) {
		snprintf(path, sizeof(path), "demo/%u/%u", i / 10, i % 10);
		ck_assert_msg(place_at(root, path).hidden == hidden[i], "%s", path);
	}
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_loop_test(tests, bad_routes_are_refused, 0, COUNT_OF(refusals));
	tcase_add_loop_test(tests, places_follow_routes, 0, COUNT_OF(places));
	tcase_add_loop_test(tests, random_routes_hide_exactly_their_paths, 0, 10);
}
