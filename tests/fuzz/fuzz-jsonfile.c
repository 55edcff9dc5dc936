/* Any file that is accepted, as .context.json is, can be walked and changed with no other key lost. */
#include "base/jsonfile.h"
#include "base/jsonx.h"
#include "tests/fuzz/fuzz.h"

static json_t *walk(const struct jsonfile *file)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(file->root);
	json_t *object = json_object();
	int r;

	while ((r = jsonfile_next(file, &member)) > 0) {
		if (json_object_set_new(object, json_string_value(member.key),
					jsonfile_exact(file, &member)) < 0)
			abort();
	}
	if (r < 0)
		abort();
	return object;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(json_decref) json_t *expected = NULL;
	AUTO(json_decref) json_t *actual = NULL;
	struct fault fault;

	if (size > JSONFILE_SIZE_MAX / 2 ||
	    jsonfile_parse("input", (const char *)data, size, &file, &fault) < 0)
		return 0;
	expected = walk(file);
	if (json_object_set(expected, "a", json_true()) < 0 ||
	    jsonfile_set(file, "a", json_true(), &fault) < 0)
		abort();
	actual = walk(file);
	if (!json_equal(expected, actual))
		abort();
	return 0;
}
