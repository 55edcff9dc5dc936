/* Pure functions on the URLs of git's remotes. Results are malloc'd, or NULL. */
#pragma once

#include <stddef.h>

/* As git does for a submodule: each "../" takes a name off parent. NULL if that would take off the host. */
char *url_resolve(const char *parent, const char *url);

/* Undoes percent-encoding, but for control characters. */
char *url_decode(const char *text, size_t size);
