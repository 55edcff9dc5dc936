#include "tests/fuzz/fuzz.h"
#include "tests/unit/search-properties.h"

/* The bytes are read as each of ripgrep's outputs, and as a glob, a NUL and a name. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *bytes = (const char *)data;
	AUTO(free) char *glob = strndup(bytes, size);
	size_t rest = glob && strlen(glob) < size ? strlen(glob) + 1 : size;
	AUTO(free) char *name = strndup(bytes + rest, size - rest < NAME_MAX ? size - rest : NAME_MAX);

	if (!glob || !name)
		return 0;
	if (!output_is_same_when_cut(0, bytes, size, size / 2) ||
	    !output_is_same_when_cut(1, bytes, size, size / 2) || !outlines_cover(glob, size % 2, name))
		abort();
	return 0;
}
