#include <string.h>

#include "base/cleanup.h"
#include "base/clock.h"
#include "base/timestamp.h"
#include "tests/fuzz/fuzz.h"

#define YEAR_10000_US INT64_C(253402300800000000)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);
	int64_t us = timestamp_parse(text);
	char again[CLOCK_TEXT_SIZE];

	if (us <= 0 ? us != -EINVAL : us < YEAR_10000_US && timestamp_parse(clock_format(us, again)) != us)
		abort();
	return 0;
}
