#include "worktree/checkout/split.h"

#include <stdio.h>
#include <string.h>

#include "fs/view/common/git-names.h"
#include "fs/view/gate/git-config.h"
#include "worktree/common/refs.h"
#include "worktree/common/safe-file.h"

/* folder is "", or ends in a slash. */
static bool is_split(int dir_fd, const char *folder)
{
	char path[PATH_MAX + sizeof(GIT_SPLIT_MARK)];

	snprintf(path, sizeof(path), "%s" GIT_SPLIT_MARK, folder);
	return safe_type(dir_fd, path) != 0;
}

int split_stored_path(int root_fd, const char *path, char ret[PATH_MAX])
{
	size_t end = 0;

	*ret = 0;
	while (*path) {
		int size = (int)strcspn(path, "/"), slash = path[size] == '/';
		char name[NAME_MAX + 1];

		snprintf(name, sizeof(name), "%.*s", size, path);
		const char *suffix = git_name_find(name) && is_split(root_fd, ret) ? GIT_NAME_SUFFIX : "";

		end += snprintf(ret + end, PATH_MAX - end, "%.*s%s%.*s", size, path, suffix, slash, "/");
		if (end >= PATH_MAX)
			return -ENAMETOOLONG;
		path += size + slash;
	}
	return 0;
}

const char *split_shown_name(int dir_fd, const char *name)
{
	const struct git_name *git = git_name_find_stored(name);

	if ((!git_name_find(name) && !git_name_is_reserved(name)) || !is_split(dir_fd, ""))
		return name;
	return git ? git->name : NULL;
}

bool split_is_generated(int dir_fd, const char *name)
{
	AUTO(free) char *text = NULL;
	size_t size = 0;

	if (!text_equal(name, GIT_CONFIG_NAME))
		return text_equal(name, GIT_SPLIT_MARK) || text_equal(name, GIT_CONFIG_DRAFT);
	return safe_read(dir_fd, name, GIT_CONFIG_MAX, &text, &size) >= 0 &&
	       git_config_is_generated(text, size);
}
