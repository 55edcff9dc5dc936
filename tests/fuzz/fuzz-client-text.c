/* The input is a limit of one byte, then text to show and to resolve as a path. */
#include <string.h>

#include "base/jsonx.h"
#include "tests/fuzz/fuzz.h"
#include "tools/client/print.h"
#include "tools/client/resolve.h"

static void check_escape(const char *text, size_t size, size_t limit)
{
	AUTO(free) char *shown = text_escape(text, size, limit);

	if (!jsonx_is_utf8(shown, strlen(shown)))
		abort();
	for (const unsigned char *c = (unsigned char *)shown; *c; c++) {
		if (*c < 0x20 || *c == 0x7f || (c[0] == 0xc2 && c[1] < 0xa0))
			abort();
	}
}

static void check_resolve(const char *text, size_t size)
{
	AUTO(free) char *path = strndup(text, size);
	char resolved[PATH_MAX];

	if (resolve_path(path, resolved) == 0 &&
	    (resolved[0] != '/' || strstr(resolved, "//") || strstr(resolved, "/../")))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	if (size == 0)
		return 0;
	check_escape((const char *)data + 1, size - 1, data[0] == UINT8_MAX ? TEXT_WHOLE : data[0]);
	check_resolve((const char *)data + 1, size - 1);
	return 0;
}
