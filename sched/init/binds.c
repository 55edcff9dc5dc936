/* Jobs can change much of the way to each source and target, so both are opened without following links. */
#include "sched/init/binds.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "base/path.h"
#include "sched/sandbox/remedy.h"

struct roots {
	int volume_fd, outline_fd, view_fd;
};

static void auto_roots_close(struct roots *roots)
{
	fd_close(&roots->volume_fd);
	fd_close(&roots->outline_fd);
	fd_close(&roots->view_fd);
}

/* Returns a descriptor of the new mount. */
static int bind_mount(int source_fd, int target_fd, bool read_only)
{
	const unsigned flags = AT_EMPTY_PATH | AT_RECURSIVE;
	struct mount_attr change = { .attr_set = MOUNT_ATTR_RDONLY };
	AUTO(close) int fd = open_tree(source_fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | flags);

	if (fd < 0 || (read_only && mount_setattr(fd, "", flags, &change, sizeof(change)) < 0) ||
	    move_mount(fd, "", target_fd, "", MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) < 0)
		return errno_result(-1);
	return fd_take(&fd);
}

static int source_open(const struct roots *roots, const char *item, const char *source)
{
	if (item[0] == BIND_FOLDER || item[0] == BIND_BORROWED)
		return open_beneath(roots->volume_fd, source, O_PATH | O_DIRECTORY, 0);
	if (item[0] == BIND_PINNED)
		return open_beneath(roots->view_fd, item + 1, O_PATH | O_DIRECTORY, 0);
	return open_beneath(item[0] == BIND_OUTLINE ? roots->outline_fd : roots->view_fd, item + 1,
			    O_PATH | O_NOFOLLOW, 0);
}

static int item_apply(const struct roots *roots, const char *item, const char *source)
{
	AUTO(close) int source_fd = source_open(roots, item, source);
	AUTO(close) int target_fd = open_beneath(roots->view_fd, item + 1, O_PATH | O_NOFOLLOW, 0);
	AUTO(close) int mount_fd = -1;
	struct stat from, to;

	if (source_fd < 0 || target_fd < 0)
		return source_fd < 0 ? source_fd : target_fd;
	if (fstat(source_fd, &from) < 0 || fstat(target_fd, &to) < 0)
		return errno_result(-1);
	if (S_ISDIR(from.st_mode) != S_ISDIR(to.st_mode))
		return -ENOTDIR;
	mount_fd = bind_mount(source_fd, target_fd, item[0] != BIND_FOLDER && item[0] != BIND_PINNED);
	/* Here "missing" means that the target was replaced just now, and its successor needs the mount. */
	return mount_fd == -ENOENT ? -EAGAIN : mount_fd < 0 ? mount_fd : 0;
}

static int item_apply_if_there(const struct roots *roots, const char *item, const char *source)
{
	int r = -EAGAIN;

	for (int attempt = 0; r == -EAGAIN && attempt < 10; attempt++)
		r = item_apply(roots, item, source);
	return r == -ENOENT || r == -ENOTDIR || r == -ELOOP ? 0 : r;
}

static int explain(struct fault *fault)
{
	if (fault->code != -EACCES)
		return remedy_add(fault);
	return fault_remedy(fault,
			    "without FUSE, the daemon's user must be able to enter every folder on the way, "
			    "by its mode alone");
}

/*
 * Pins come last, the inner ones first, so each copies the mounts within it and leaves them in what it covers
 * too. A job gets there by ".." from a folder that it holds and a file tool moves.
 */
static int items_apply(const struct roots *roots, char *const *items, const char **ret_failed)
{
	size_t count = 0;
	int r = 0;

	for (const char *source = ""; r == 0 && items[count]; source = items[count++] + 1) {
		*ret_failed = items[count];
		if (items[count][0] != BIND_SOURCE && items[count][0] != BIND_PINNED)
			r = item_apply_if_there(roots, items[count], source);
	}
	while (r == 0 && count-- > 0) {
		*ret_failed = items[count];
		if (items[count][0] == BIND_PINNED)
			r = item_apply_if_there(roots, items[count], "");
	}
	return r;
}

int binds_apply(const char *view_mount, char *const *binds, struct fault *fault)
{
	AUTO(roots_close) struct roots roots = { -1, -1, -1 };
	const char *failed;
	int r;

	if (!binds[0])
		return 0;
	roots.volume_fd = open(binds[0], O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (roots.volume_fd < 0) {
		fault_set(fault, -errno, "open the volume \"%s\"", binds[0]);
		return explain(fault);
	}
	/* Through this descriptor the outline stays in sight beneath the mounts. */
	roots.outline_fd = errno_result(open(view_mount, O_PATH | O_DIRECTORY | O_CLOEXEC));
	roots.view_fd = roots.outline_fd < 0 ? roots.outline_fd
					     : bind_mount(roots.outline_fd, roots.outline_fd, true);
	if (roots.view_fd < 0) {
		fault_set(fault, roots.view_fd, "mount the view's outline \"%s\"", view_mount);
		return explain(fault);
	}
	r = items_apply(&roots, binds + 1, &failed);
	if (r == 0)
		return 0;
	fault_set(fault, r, "mount \"%s/%s\"", binds[0], failed + 1);
	return explain(fault);
}
