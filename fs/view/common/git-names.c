#include "fs/view/common/git-names.h"

#include <string.h>

const struct git_name git_names[GIT_NAME_COUNT] = {
	{ GIT_CONFIG_NAME, GIT_CONFIG_STORED, "config.new" GIT_NAME_SUFFIX },
	{ "config.worktree", "config.worktree" GIT_NAME_SUFFIX, "config.worktree.new" GIT_NAME_SUFFIX },
	{ "hooks", "hooks" GIT_NAME_SUFFIX, "hooks.new" GIT_NAME_SUFFIX },
	/* These hold what "--continue" runs. A copy would offer to finish the same work twice. */
	{ "rebase-merge", "rebase-merge" GIT_NAME_SUFFIX, NULL },
	{ "sequencer", "sequencer" GIT_NAME_SUFFIX, NULL },
};

const struct git_name *git_name_find(const char *name)
{
	for (size_t i = 0; i < GIT_NAME_COUNT; i++)
		if (strcmp(name, git_names[i].name) == 0)
			return &git_names[i];
	return NULL;
}

const struct git_name *git_name_find_stored(const char *stored)
{
	for (size_t i = 0; i < GIT_NAME_COUNT; i++)
		if (strcmp(stored, git_names[i].stored) == 0)
			return &git_names[i];
	return NULL;
}

bool git_name_is_reserved(const char *name)
{
	if (!strstr(name, GIT_NAME_SUFFIX))
		return false;
	for (size_t i = 0; i < GIT_NAME_COUNT; i++)
		if (git_names[i].copy && strcmp(name, git_names[i].copy) == 0)
			return true;
	return git_name_find_stored(name) || strcmp(name, GIT_SPLIT_MARK) == 0 ||
	       strcmp(name, GIT_CONFIG_DRAFT) == 0;
}
