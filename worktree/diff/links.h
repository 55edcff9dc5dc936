/* Finds the files that a rule denies under another of their names, as a view does. */
#pragma once

#include <sys/stat.h>

#include "base/table.h"
#include "worktree/diff/diff.h"

/* Start with { 0 }. */
struct denied_links {
	struct table files; /* a file map */
	bool is_searched;
	size_t entries_left;
	char path[PATH_MAX]; /* from the view's root */
};

/* 1 or 0. The first file with several names starts a search of the context. */
int denied_links_have(struct denied_links *links, const struct diff *diff, const struct statx *file,
		      struct fault *fault);
void auto_denied_links_clear(struct denied_links *links);
