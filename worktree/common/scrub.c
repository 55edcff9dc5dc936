#include "worktree/common/scrub.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define SCHEME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+-._"

/* Returns the length of the longest start of text, at most size, that has none of these characters. */
static size_t span_without(const char *text, size_t size, const char *characters)
{
	size_t length = 0;

	while (length < size && !strchr(characters, text[length]))
		length++;
	return length;
}

/*
 * Appends what may be shown of the part of a URL after "://". A password that was not escaped may hold any
 * of "/?#", so a later "@" counts too, unless it begins a folder's name or the URL has no host.
 */
static char *append_clean(char *out, const char *rest, size_t size)
{
	size_t authority = span_without(rest, size, "/?#"), start = 0;
	bool has_colon = memchr(rest, ':', authority);

	for (size_t i = 0; i < size && rest[0] != '/'; i++) {
		if (rest[i] == '@' && (i < authority || has_colon || rest[i - 1] != '/'))
			start = i + 1;
	}
	/* That "@" may as well have been inside a query, so what follows it can't be shown either. */
	if (start > authority && span_without(rest, size, "?#") < start)
		return out;
	return mempcpy(out, rest + start, span_without(rest + start, size - start, "?#"));
}

char *scrub_url(const char *url)
{
	size_t scheme = strspn(url, SCHEME_CHARACTERS);
	const char *at = strrchr(url, '@');
	char *clean;

	if (!strncmp(url + scheme, "::", 2))
		return strndup(url, scheme + 2);
	if (strncmp(url + scheme, "://", 3) != 0) {
		bool has_password = url[strcspn(url, ":/@")] == ':' && at;

		return strdup(has_password ? at + 1 : url);
	}
	clean = strdup(url);
	if (clean)
		*append_clean(clean + scheme + 3, url + scheme + 3, strlen(url + scheme + 3)) = 0;
	return clean;
}

char *scrub_text(const char *text)
{
	char *clean = malloc(strlen(text) + 1), *out = clean;
	const char *mark;

	if (!clean)
		return NULL;
	while ((mark = strstr(text, "://"))) {
		const char *rest = mark + 3;
		size_t size = strcspn(rest, " \t\r\n");

		while (size > 0 && strchr("'\":,)", rest[size - 1]))
			size--;
		out = append_clean(mempcpy(out, text, rest - text), rest, size);
		text = rest + size;
	}
	memcpy(out, text, strlen(text) + 1);
	return clean;
}
