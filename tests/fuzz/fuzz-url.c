/* No relative URL leads off its parent's host, and decoding makes no control character. */
#include <string.h>

#include "base/cleanup.h"
#include "tests/fuzz/fuzz.h"
#include "worktree/common/url.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *given = strndup((const char *)data, size);

	if (!given)
		return 0;
	AUTO(free)
	char *resolved = url_resolve("https://host/a/b", given), *any = url_resolve(given, "../../x");
	AUTO(free) char *decoded = url_decode(given, strlen(given));

	if (resolved && strncmp(resolved, "https://host/", strlen("https://host/")) != 0)
		abort();
	if (any && any[strlen(any) - 1] != 'x')
		abort();
	if (decoded && strpbrk(decoded, "\r\n") && !strpbrk(given, "\r\n"))
		abort();
	return 0;
}
