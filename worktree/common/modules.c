#include "worktree/common/modules.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/view/gate/git-config.h"
#include "fs/volume/storage.h"
#include "worktree/common/admin.h"
#include "worktree/common/safe-file.h"

#define DEPTH_MAX 64

int module_unlink(int git_fd, struct fault *fault)
{
	AUTO(free) char *config = NULL;
	const char *line;
	size_t size;

	if (safe_read(git_fd, "config", GIT_CONFIG_MAX, &config, &size) < 0 ||
	    !(line = strstr(config, MODULE_WORKTREE_SETTING)))
		return 0;
	return safe_printf(git_fd, "config", fault, "%.*s%s", (int)(line - config), config,
			   strchrnul(line + 1, '\n'));
}

/* Git refuses a repository whose checkout is gone, though a failure here loses nothing. */
// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static void unlink_all(int parent_fd, const char *name, int depth)
{
	AUTO(closedir) DIR *dir = depth < DEPTH_MAX ? dir_open_beneath(parent_fd, name) : NULL;
	struct dirent *entry;
	struct fault ignored;

	if (dir && safe_type(dirfd(dir), "HEAD") == S_IFREG) {
		module_unlink(dirfd(dir), &ignored);
		unlink_all(dirfd(dir), MODULES_NAME, depth + 1);
		return;
	}
	while (dir && dir_next(dir, &entry) > 0)
		unlink_all(dirfd(dir), entry->d_name, depth + 1);
}

int modules_set_aside(const struct base *base, const char *id, json_t *kept, struct fault *fault)
{
	char from[PATH_MAX], name[NAME_MAX + 1], shown[2 * PATH_MAX], random[9];
	AUTO(close) int admin_fd = -1, store_fd = -1;
	int r;

	snprintf(from, sizeof(from), "worktrees/" ADMIN_PREFIX "%s", id);
	storage_refresh(base->volume, base->git_fd);
	r = admin_fd = open_beneath(base->git_fd, from, O_RDONLY | O_DIRECTORY, 0);
	if (r >= 0)
		r = storage_has(base->volume, admin_fd, MODULES_NAME);
	if (r == -ENOENT || r == -ENOTDIR || r == 0 || admin_is_foreign(base, id) ||
	    (r > 0 && !safe_has_entries(admin_fd, MODULES_NAME, NULL)))
		return 0;
	if (r < 0 || (r = io_random_hex(random, sizeof(random))) < 0)
		return fault_set(fault, r, "look for submodules in \"%s/%s\"", base->git_dir, from);
	if ((store_fd = safe_make_dir(base->git_fd, MODULES_DIR, fault)) < 0)
		return fault->code;
	snprintf(name, sizeof(name), "%s.kept-%s", id, random);
	snprintf(shown, sizeof(shown), "%s/" MODULES_DIR "/%s", base->git_dir, name);
	unlink_all(admin_fd, MODULES_NAME, 0);
	r = errno_result(renameat(admin_fd, MODULES_NAME, store_fd, name)) ?: dir_sync(store_fd);
	if (r < 0)
		return fault_set(fault, r, "keep its submodules in \"%s\"", shown);
	json_object_set_new(kept, shown, json_string("has the repositories of submodules from outside jobs"));
	return 0;
}
