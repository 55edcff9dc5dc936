#include "api/calls/params.h"
#include "base/jsonx.h"
#include "tests/fuzz/fuzz.h"

/* The first byte picks a parameter, and the rest is its value. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const keys[] = { "script", "argv", "timeout_seconds", "uid", "detach" };
	static const char *const names[] = {
		"script?", "argv?", "timeout_seconds?", "uid?", "detach?", NULL
	};
	AUTO(params_clear) struct params params = { 0 };
	AUTO(json_decref) json_t *object = NULL;
	struct fault fault;

	if (size == 0)
		return 0;
	object = json_pack(
		"{s:o}", keys[data[0] % COUNT_OF(keys)],
		json_loadb((const char *)data + 1, size - 1, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL));
	if (params_read(object, names, &params, &fault) >= 0 &&
	    (params.timeout_ms == 0 || params.timeout_ms < -1 || params.uid >= UINT32_MAX))
		abort();
	return 0;
}
