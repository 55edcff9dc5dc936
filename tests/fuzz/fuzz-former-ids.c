/* Whatever file is accepted gives a few names that can stand beside the context's own in a view's root. */
#include "base/jsonx.h"
#include "fs/context/former-ids.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(json_decref) json_t *ids = former_ids_parse((const char *)data, size, "a");

	if (json_array_size(ids) > FORMER_IDS_MAX || former_ids_have(ids, "a"))
		abort();
	for (size_t i = 0; i < json_array_size(ids); i++) {
		if (context_id_flaw(json_string_value(json_array_get(ids, i))))
			abort();
	}
	return 0;
}
