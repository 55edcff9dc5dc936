#include <string.h>

#include "sched/sandbox/channel.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const struct order_strings strings = { .data = (char *)data, .size = size };
	AUTO(free) char **list = order_strings_list(&strings, TAG_ARGUMENT);

	if (!list || list[0] != order_strings_find(&strings, TAG_ARGUMENT))
		abort();
	for (char **item = list; *item; item++)
		if ((*item)[-1] != TAG_ARGUMENT || *item + strlen(*item) >= strings.data + size)
			abort();
	return 0;
}
