#include <string.h>

#include "api/http/port-headers.h"
#include "api/http/words.h"
#include "base/cleanup.h"
#include "tests/fuzz/fuzz.h"

static void try_location(const char *text)
{
	AUTO(free) char *resolved = port_location_resolve(text, "/a/b", 80);

	if (!resolved)
		return;
	resolved[strcspn(resolved, "?#")] = 0;
	if (resolved[0] != '/' || strstr(resolved, "/..") || strstr(resolved, "\\..") ||
	    strcasestr(resolved, "/%2e%2e"))
		abort();
}

/* A list has each of its own words. */
static void try_words(const char *text)
{
	const char *list = text, *word;
	size_t size;

	while ((word = words_next(&list, &size))) {
		AUTO(free) char *copy = strndup(word, size);

		if (copy && (size == 0 || !words_have(text, copy)))
			abort();
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO(free) char *text = strndup((const char *)data, size);

	if (!text)
		return 0;
	try_location(text);
	try_words(text);
	if ((port_request_header_passes(text) || port_reply_header_passes(text)) && strpbrk(text, ": \r\n"))
		abort();
	if (port_text_has_token(text) && !strstr(text, "wfs_"))
		abort();
	return 0;
}
