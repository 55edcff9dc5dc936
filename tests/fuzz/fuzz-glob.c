/* The input is a pattern, a NUL and a path. A path that is quoted matches itself, and spans only add. */
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/cleanup.h"
#include "base/glob.h"
#include "tests/fuzz/fuzz.h"

#define INPUT_MAX 512

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *pattern = strndup((const char *)data, size < INPUT_MAX ? size : INPUT_MAX);
	size_t used = strlen(pattern) + (strlen(pattern) < size);
	AUTO(free)
	char *path = strndup((const char *)data + used, size - used < INPUT_MAX ? size - used : INPUT_MAX);
	char other[2 * INPUT_MAX + 8], *end = other;
	struct glob glob;

	if (!strpbrk(pattern, "?[\\") && glob_stars_match(pattern, path) != (fnmatch(pattern, path, 0) == 0))
		abort();
	snprintf(other, sizeof(other), "**/%s/**", pattern);
	if (glob_matches(pattern, path) && glob_compile(other, &glob) && !glob_matches(other, path))
		abort();
	for (const char *at = path; *at; *end++ = *at++)
		if (strchr("*?[\\", *at))
			*end++ = '\\';
	*end = 0;
	if (glob_compile(other, &glob) && !glob_matches(other, path))
		abort();
	return 0;
}
