/*
 * Covers what the policy denies with something that can't be opened. All of this runs in the job's own root,
 * before that is sealed, so a link leads where it will lead the job.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>

/* Both return a negative errno. What process 1 can't reach, the job can't either, so that is no error. */
typedef int cover_visitor(const char *path, void *data);

/*
 * Visits what matches pattern (base/glob.h) beneath folder, in which "" is the root. If pattern is empty,
 * that is folder itself. -E2BIG: there were too many names to look through.
 */
int cover_search(const char *folder, const char *pattern, cover_visitor *visit, void *data);

/* Covers path itself, even if it is a link. */
int cover_name(const char *path);

/* Covers every file and folder that cover_search finds, or what it links to. */
int cover_matches(const char *folder, const char *pattern);

/* Call last. */
int cover_finish(void);

static inline bool cover_is_unreachable(int error)
{
	return error == ENOENT || error == ENOTDIR || error == EACCES || error == ELOOP ||
	       error == ENAMETOOLONG;
}
