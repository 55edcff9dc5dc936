/* The input is two paths with a NUL between them. Joining and path_beneath undo each other. */
#include <assert.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/path.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *left = strndup((const char *)data, size);
	size_t used = strlen(left) + (strlen(left) < size);
	AUTO(free) char *right = strndup((const char *)data + used, size - used);
	AUTO(free) char *joined = path_join(left, right), *again = NULL;
	const char *rest = path_beneath(joined, left);

	assert(rest && strcmp(rest, right) == 0);
	rest = path_beneath(right, left);
	if (rest && rest[0]) {
		again = path_join(left, rest);
		assert(strcmp(again, right) == 0);
	}
	return 0;
}
