/* Scrubbing only takes away, and leaves no user or query in what has a host. A submodule's URL keeps its
 * parent's host. */
#include <string.h>

#include "base/cleanup.h"
#include "tests/fuzz/fuzz.h"
#include "worktree/common/modules.h"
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
	AUTO(free)
	char *below = module_resolve_url("a://host/b/c", given),
	     *beside = module_resolve_url(given, "../d");

	if ((below && strncmp(below, "a://host/", 9) != 0) || (beside && strlen(beside) > strlen(given) + 2))
		abort();
	return 0;
}
