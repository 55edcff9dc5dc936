/* Holds the table of /v1 routes and the OpenAPI document against each other. */
#include <stdio.h>
#include <string.h>

#include "api/rest/openapi-text.h"
#include "api/rest/request.h"
#include "api/rest/rest.h"
#include "base/jsonx.h"
#include "tests/unit/unit.h"

static json_t *resolve(json_t *document, json_t *value)
{
	const char *reference = json_string_value(json_object_get(value, "$ref"));
	char kind[32], name[32];

	if (!reference)
		return value;
	ck_assert_int_eq(sscanf(reference, "#/components/%31[^/]/%31s", kind, name), 2);
	return json_object_get(json_object_get(json_object_get(document, "components"), kind), name);
}

static json_t *find_operation(json_t *document, const struct http_route *route)
{
	AUTO(free) char *path = strdup(route->pattern);
	char *dots = strstr(path, "...}");
	const char *method;
	json_t *operation;

	if (dots)
		memcpy(dots, "}", 2);
	json_object_foreach (json_object_get(json_object_get(document, "paths"), path), method, operation) {
		/* OpenAPI has no word for any method. */
		if (strcasecmp(method, strcmp(route->method, "*") == 0 ? "get" : route->method) == 0)
			return operation;
	}
	return NULL;
}

static void check_names(const struct http_route *route, const char *const *names, const json_t *described)
{
	size_t count = 0;

	for (; names[count]; count++)
		ck_assert_msg(json_object_get(described, names[count]), "%s %s: %s is not described",
			      route->method, route->pattern, names[count]);
	ck_assert_msg(count == json_object_size(described), "%s %s takes less than is described",
		      route->method, route->pattern);
}

static void check_inputs(json_t *document, const struct http_route *route, const json_t *operation)
{
	const json_t *parameters = json_object_get(operation, "parameters");
	const struct rest_action *action = route->data;
	AUTO(json_decref) json_t *query = json_object();
	json_t *schema = NULL;

	for (size_t i = 0; i < json_array_size(parameters); i++) {
		const char *name, *place;

		ck_assert_int_eq(json_unpack(resolve(document, json_array_get(parameters, i)), "{s:s, s:s}",
					     "name", &name, "in", &place),
				 0);
		if (strcmp(place, "query") == 0)
			json_object_set_new(query, name, json_true());
	}
	json_unpack((json_t *)operation, "{s?{s:{s?{s:o}}}}", "requestBody", "content", "application/json",
		    "schema", &schema);
	check_names(route, action->query, query);
	check_names(route, action->body, json_object_get(resolve(document, schema), "properties"));
}

START_TEST(neither_has_what_the_other_lacks)
{
	AUTO(json_decref) json_t *document = json_loads(OPENAPI_TEXT, JSON_REJECT_DUPLICATES, NULL);
	size_t served = 0, described = 0;
	const char *path;
	json_t *item;

	for (const struct http_route *route = rest_adapter.routes; route->method; route++, served++) {
		const json_t *operation = find_operation(document, route);

		ck_assert_msg(operation, "%s %s is not described", route->method, route->pattern);
		if (route->data)
			check_inputs(document, route, operation);
	}
	json_object_foreach (json_object_get(document, "paths"), path, item)
		described += json_object_size(item) - (json_object_get(item, "parameters") ? 1 : 0);
	ck_assert_uint_eq(described, served);
}
END_TEST

void unit_register(TCase *tests)
{
	tcase_add_test(tests, neither_has_what_the_other_lacks);
}
