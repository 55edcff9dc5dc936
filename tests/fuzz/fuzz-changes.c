/* Other writers can make any sequence of steps reach the log, even one that no filesystem would allow. */
#include <assert.h>
#include <stdio.h>

#include "base/jsonx.h"
#include "fs/view/gate/changes.h"
#include "tests/fuzz/fuzz.h"

#define PATH_SIZE 32

static void path_from_byte(uint8_t byte, char path[PATH_SIZE])
{
	static const char *const tops[] = { "a", "b", "c\xff", ".scratch" }, *const rest[] = { "", "/a", "/b",
											       "" };

	snprintf(path, PATH_SIZE, "%s%s%s%s", tops[byte & 3], rest[byte >> 2 & 3], rest[byte >> 4 & 3],
		 rest[byte >> 6]);
}

static void step_apply(struct changes *changes, const uint8_t step[3])
{
	char one[PATH_SIZE], other[PATH_SIZE];

	path_from_byte(step[1], one);
	path_from_byte(step[2], other);
	if (step[0] % 6 == 0)
		changes_created(changes, one);
	else if (step[0] % 6 == 1)
		changes_modified(changes, one);
	else if (step[0] % 6 == 2)
		changes_deleted(changes, one);
	else if (step[0] % 6 == 3)
		changes_exchanged(changes, one, other);
	else
		changes_renamed(changes, one, other, step[0] % 6 == 4);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const kinds[] = { "created", "modified", "deleted" };
	AUTO(json_decref) json_t *report = NULL, *seen = json_object();
	struct changes *changes = changes_new();
	json_t *path;
	size_t index;

	for (size_t i = 0; i + 3 <= size; i += 3)
		step_apply(changes, data + i);
	report = changes_to_json(changes);
	changes_free(changes);
	assert(report);
	for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
		json_array_foreach (json_object_get(report, kinds[kind]), index, path) {
			assert(json_string_value(path)[0] != '.');
			assert(!json_object_get(seen, json_string_value(path)));
			json_object_set(seen, json_string_value(path), path);
		}
	}
	return 0;
}
