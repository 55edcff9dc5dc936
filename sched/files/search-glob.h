/*
 * A search's glob: one of base/glob.h, with {a,b} for alternatives, and a leading "!" for all but its
 * matches. ripgrep's own globs would override .gitignore, so that one for all of src would search
 * src/node_modules.
 */
#pragma once

#include <limits.h>

#include "base/fault.h"
#include "base/glob.h"

#define SEARCH_GLOB_BYTES_MAX 4096
#define SEARCH_GLOB_CHOICES_MAX 64

/* A zeroed one matches everything. */
struct search_glob {
	char *texts[SEARCH_GLOB_CHOICES_MAX];
	struct glob choices[SEARCH_GLOB_CHOICES_MAX];
	size_t count;
	bool is_negated, ignores_case;
};

/* Clear it also after a fault. */
int search_glob_parse(const char *text, bool ignores_case, struct search_glob *glob, struct fault *fault);
void auto_search_glob_clear(struct search_glob *glob);

/* path is from the folder searched. The second tells whether a path beneath it could match. */
bool search_glob_matches(const struct search_glob *glob, const char *path);
bool search_glob_enters(const struct search_glob *glob, const char *path);

/* A pattern in ripgrep's syntax for at least the names that a choice matches. NULL: no memory. */
char *search_glob_outline(const struct search_glob *glob, size_t choice);
