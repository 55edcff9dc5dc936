#include "tests/fuzz/fuzz.h"
#include "tests/unit/opensandbox-properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (!opensandbox_properties_hold((const char *)data, size))
		abort();
	return 0;
}
