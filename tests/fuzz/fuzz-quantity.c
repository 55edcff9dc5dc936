#include <string.h>

#include "base/cleanup.h"
#include "sched/cluster/quantity.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);
	int64_t bytes = text ? quantity_parse(text) : -EINVAL;
	char written[QUANTITY_TEXT_SIZE];

	if (bytes < 0 ? bytes != -EINVAL : quantity_parse(quantity_format(bytes, written)) != bytes)
		abort();
	return 0;
}
