#include <string.h>

#include "base/cleanup.h"
#include "base/size.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);
	int64_t bytes = text ? size_parse(text) : -EINVAL;

	/* 0 lifts a limit, so no other digit may give it. */
	if (bytes > SIZE_MAX_BYTES || (bytes < 0 && bytes != -EINVAL) ||
	    (bytes == 0 && strpbrk(text, "123456789")))
		abort();
	return 0;
}
