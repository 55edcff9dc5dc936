#include "tests/fuzz/fuzz.h"
#include "worktree/publish/exchange.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(record_clear) struct record record = { 0 };
	AUTO(json_decref) json_t *map = json_object();
	char old[REF_VALUE_SIZE], value[REF_VALUE_SIZE];
	const char *name;
	json_t *entry;

	ref_parse((const char *)data, size, value);
	if (!ref_is_direct(value) && !text_equal(value, REF_BROKEN) && !ref_name_is_valid(value + 5))
		abort();
	if (reflog_parse((const char *)data, size, old, value) && *value && !ref_is_direct(value))
		abort();
	refs_parse_packed((const char *)data, size, "refs/", map);
	json_object_foreach (map, name, entry)
		if (ref_is_direct(json_string_value(entry)) != ref_name_is_valid(name))
			abort();
	if (record_init(&record) == 0)
		record_parse((const char *)data, size, &record);
	return 0;
}
