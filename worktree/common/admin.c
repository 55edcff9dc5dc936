#include "worktree/common/admin.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/volume/storage.h"
#include "worktree/common/safe-file.h"

#define EXCLUDE_SIZE_MAX ((size_t)16 << 20)

/* The start of gitdir differs between nodes. */
bool admin_is_foreign(const struct base *base, const char *id)
{
	AUTO(free) char *text = NULL;
	char path[PATH_MAX], ending[PATH_MAX];
	size_t size, ending_size = snprintf(ending, sizeof(ending), BACK_LINK_FORMAT, "", id, base->name);

	snprintf(path, sizeof(path), "worktrees/" ADMIN_PREFIX "%s/gitdir", id);
	if (safe_read(base->git_fd, path, PATH_MAX, &text, &size) < 0 || size == 0)
		return false;
	return size < ending_size || strcmp(text + size - ending_size, ending) != 0;
}

static int check_head(const struct base *base, const char *folder, const char *id, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	char path[PATH_MAX], taken[PATH_MAX];
	size_t size;

	snprintf(path, sizeof(path), "%s/HEAD", folder);
	snprintf(taken, sizeof(taken), "ref: " BRANCH_FORMAT "\n", id);
	if (safe_read(base->git_fd, path, PATH_MAX, &text, &size) < 0 || strcmp(text, taken) != 0)
		return 0;
	fault_say(fault, -EBUSY, "branch \"workfs/%s\" is checked out in repo \"%s\" or a worktree of it", id,
		  base->name);
	return fault_remedy(fault, "find it with: git worktree list; and switch it to another branch");
}

int admin_check_free(const struct base *base, const char *id, struct fault *fault)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(base->git_fd, "worktrees");
	struct dirent *entry;

	if (admin_is_foreign(base, id)) {
		fault_say(fault, -EEXIST, "\"%s/worktrees/" ADMIN_PREFIX "%s\" belongs to another worktree",
			  base->git_dir, id);
		return fault_remedy(fault, "remove that one with: git worktree remove");
	}
	if (!git_repository_is_bare(base->repository) && check_head(base, ".", id, fault) < 0)
		return fault->code;
	while (dir && dir_next(dir, &entry) > 0) {
		char folder[NAME_MAX + 16];

		snprintf(folder, sizeof(folder), "worktrees/%s", entry->d_name);
		if (strncmp(entry->d_name, ADMIN_PREFIX, strlen(ADMIN_PREFIX)) != 0 &&
		    check_head(base, folder, id, fault) < 0)
			return fault->code;
	}
	return 0;
}

int admin_make(const struct base *base, const char *id, struct fault *fault)
{
	AUTO(close) int fd = -1;
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "worktrees/" ADMIN_PREFIX "%s", id);
	fd = safe_make_dir(base->git_fd, path, fault);
	if (fd < 0 || safe_printf(fd, "locked", fault, LOCKED_FORMAT, id, base->name) < 0 ||
	    safe_printf(fd, "commondir", fault, COMMON_DIR_TEXT) < 0 ||
	    safe_printf(fd, "HEAD", fault, "ref: " BRANCH_FORMAT "\n", id) < 0 ||
	    safe_printf(fd, "gitdir", fault, BACK_LINK_FORMAT, base->volume->path, id, base->name) < 0)
		return fault_wrap(fault, "make \"%s/%s\"", base->git_dir, path);
	return fd_take(&fd);
}

/* A base that can't be written to can still be read, so a failure stops nothing. */
void admin_exclude_nested(const struct base *base)
{
	static const char lines[] = "\n# workfs: the git folders of jobs' nested repositories, and their "
				    "config and hooks\n*" NESTED_GIT_NAME "\n";
	AUTO(free) char *text = NULL;
	size_t size;
	int r = safe_read(base->git_fd, "info/exclude", EXCLUDE_SIZE_MAX, &text, &size);

	if (r < 0 ? r != -ENOENT : strstr(text, "\n*" NESTED_GIT_NAME "\n") != NULL)
		return;
	mkdirat(base->git_fd, "info", 0777);
	AUTO(close) int fd = open_beneath(base->git_fd, "info/exclude", O_WRONLY | O_CREAT | O_APPEND, 0666);

	if (fd >= 0)
		io_write_all(fd, lines, strlen(lines));
}

int admin_clear(const struct base *base, const char *id, struct fault *fault)
{
	AUTO(close) int fd = -1;
	char name[NAME_MAX + 1], gitdir[PATH_MAX];

	storage_refresh(base->volume, base->git_fd);
	fd = open_beneath(base->git_fd, "worktrees", O_RDONLY | O_DIRECTORY, 0);
	if (fd < 0 && fd != -ENOENT)
		return fault_set(fault, fd, "open \"%s/worktrees\"", base->git_dir);
	snprintf(name, sizeof(name), ADMIN_PREFIX "%s", id);
	snprintf(gitdir, sizeof(gitdir), "%s/gitdir", name);
	if (fd >= 0 && !admin_is_foreign(base, id)) {
		/* First, so that trusted git never meets half a worktree. */
		unlinkat(fd, gitdir, 0);
		if (tree_remove(fd, name, fault) < 0)
			return fault_wrap(fault, "clear \"%s/worktrees\"", base->git_dir);
	}
	return 0;
}
