#include "worktree/publish/nested.h"

#include <limits.h>
#include <stdio.h>

#include "worktree/common/refs.h"

#define ENTRIES_MAX 20000000
#define REPOSITORIES_MAX 10000
#define DEPTH_MAX 128

struct search {
	json_t *found;
	long budget;
	char path[PATH_MAX];
};

static bool is_git_data(const char *name)
{
	return text_equal(name, "objects") || text_equal(name, "refs") || text_equal(name, "logs") ||
	       text_equal(name, "lfs") || text_equal(name, ".git");
}

/* The search's path, of that length, is the folder's. One that can't be opened is passed by. */
// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static int search_folder(struct search *search, int parent_fd, const char *name, size_t length, int depth)
{
	AUTO(closedir) DIR *dir = depth < DEPTH_MAX ? dir_open_beneath(parent_fd, name) : NULL;
	struct dirent *entry;
	int result;

	if (!dir)
		return 0;
	bool is_git = safe_type(dirfd(dir), "objects") == S_IFDIR && safe_type(dirfd(dir), "refs") == S_IFDIR;

	if (is_git && depth > 0 &&
	    json_array_append_new(search->found, json_stringn_nocheck(search->path, length)) < 0)
		return -ENOMEM;
	while ((result = dir_next(dir, &entry)) > 0) {
		if (--search->budget < 0 || json_array_size(search->found) > REPOSITORIES_MAX)
			return -E2BIG;
		if ((entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN) ||
		    (is_git && is_git_data(entry->d_name)))
			continue;
		size_t end = length + snprintf(search->path + length, sizeof(search->path) - length, "%s/",
					       entry->d_name);

		if (end < sizeof(search->path) &&
		    (result = search_folder(search, dirfd(dir), entry->d_name, end, depth + 1)) < 0)
			break;
	}
	return result;
}

int nested_find(int dir_fd, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *found = json_array();
	struct search search = { .found = found, .budget = ENTRIES_MAX };
	int result = found ? search_folder(&search, dir_fd, ".", 0, 0) : -ENOMEM;

	if (result == -E2BIG)
		return fault_say(fault, result, "the context has more than %d files or %d repositories",
				 ENTRIES_MAX, REPOSITORIES_MAX);
	if (result < 0)
		return fault_set(fault, result, "look for the context's repositories");
	*ret = TAKE(found);
	return 0;
}
