/* Scrubbing only takes away, and leaves no user or query in what has a host. */
#include <string.h>

#include "base/cleanup.h"
#include "tests/fuzz/fuzz.h"
#include "worktree/common/scrub.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *given = strndup((const char *)data, size);
	AUTO(free) char *url = given ? scrub_url(given) : NULL, *text = given ? scrub_text(given) : NULL;

	if (!url || !text)
		return 0;
	if (strlen(url) > strlen(given) || strlen(text) > strlen(given))
		abort();
	if (!strncmp(given, "a://", 4) && (strpbrk(url, "?#") || url[4 + strcspn(url + 4, "/@")] == '@'))
		abort();
	return 0;
}
