#include "worktree/common/url.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char *url_resolve(const char *parent, const char *url)
{
	const char *scheme = strstr(parent, "://");
	size_t size = strlen(parent), root = 0;
	char *resolved;

	if (scheme)
		root = strchrnul(scheme + 3, '/') - parent;
	else if (parent[strcspn(parent, ":/")] == ':')
		root = strcspn(parent, ":") + 1;
	for (;; url = strchr(url, '/') + 1) {
		while (size > root && parent[size - 1] == '/')
			size--;
		if (strncmp(url, "./", 2) == 0)
			continue;
		if (strncmp(url, "../", 3) != 0)
			break;
		if (size == root)
			return NULL;
		while (size > root && parent[size - 1] != '/')
			size--;
	}
	const char *slash = size > 0 && parent[size - 1] == ':' && parent[size] != '/' ? "" : "/";

	return asprintf(&resolved, "%.*s%s%s", (int)size, parent, slash, url) < 0 ? NULL : resolved;
}

char *url_decode(const char *text, size_t size)
{
	char *decoded = strndup(text, size), *out = decoded;

	for (const char *at = decoded; at && *at; at++, out++) {
		*out = *at;
		if (*at == '%' && isxdigit((unsigned char)at[1]) && at[1] >= '2' &&
		    isxdigit((unsigned char)at[2])) {
			*out = (char)strtol((char[]){ at[1], at[2], 0 }, NULL, 16);
			at += 2;
		}
	}
	if (out)
		*out = 0;
	return decoded;
}
