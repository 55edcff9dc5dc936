/* The names that git-dir.h keeps apart, and what the volume calls them. */
#pragma once

#include <stdbool.h>

#define GIT_NAME_SUFFIX ".git-workfs"
#define GIT_CONFIG_NAME "config"
#define GIT_CONFIG_STORED GIT_CONFIG_NAME GIT_NAME_SUFFIX
#define GIT_CONFIG_DRAFT "draft" GIT_NAME_SUFFIX
#define GIT_SPLIT_MARK "split" GIT_NAME_SUFFIX
#define GIT_NAME_COUNT 5

/* With a working tree of its own, git that runs in a placeholder's folder leaves the files there alone. */
#define GIT_PLACEHOLDER_CONFIG "[core]\n\trepositoryformatversion = 0\n\tworktree = empty\n"

/* Something in a git directory that can make git run a program. */
struct git_name {
	const char *name;   /* what git calls it; on the volume, trusted git's */
	const char *stored; /* the jobs' */
	const char *copy;   /* trusted git's while a split is under way; NULL if it gets none */
};

extern const struct git_name git_names[GIT_NAME_COUNT];

/* NULL for any other name. */
const struct git_name *git_name_find(const char *name);
const struct git_name *git_name_find_stored(const char *stored);

/* True for the names that only workfs gives. No view shows or makes one, in any folder. */
bool git_name_is_reserved(const char *name);
