/*
 * Walks without recursion, and with one folder open. Each folder is read once: its files go at once, and
 * its folders go on a stack. The way back up is "..", checked against the identity seen on the way down.
 */
#include "base/tree.h"

#include <fcntl.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"

/* How often to start again when someone else changes the tree. */
#define ATTEMPTS 8

struct folder {
	struct folder *next;
	bool is_entered;
	dev_t parent_dev;
	ino_t parent_ino;
	char name[];
};

struct walk {
	int fd; /* the folder that holds the top of the stack or, once that is entered, the top itself */
	struct folder *stack;
	char name[NAME_MAX + 1]; /* the last one tried, for messages */
};

static void walk_pop(struct walk *walk)
{
	struct folder *top = walk->stack;

	walk->stack = top->next;
	free(top);
}

/* Removes a file or an empty folder, and stacks any other folder. A mount point gives -EBUSY. */
static int walk_visit(struct walk *walk, const char *name, bool is_dir)
{
	size_t size = strlen(name) + 1;
	struct folder *folder;
	int r = errno_result(unlinkat(walk->fd, name, is_dir ? AT_REMOVEDIR : 0));

	if (r == -EISDIR || r == -ENOTDIR)
		r = errno_result(unlinkat(walk->fd, name, is_dir ? 0 : AT_REMOVEDIR));
	if (r == 0 || r == -ENOENT)
		return 0;
	*stpncpy(walk->name, name, NAME_MAX) = 0;
	if (r != -ENOTEMPTY && r != -EEXIST)
		return r;
	folder = calloc(1, sizeof(*folder) + size);
	if (!folder)
		return -ENOMEM;
	memcpy(folder->name, name, size);
	folder->next = walk->stack;
	walk->stack = folder;
	return 0;
}

static int walk_scan(struct walk *walk)
{
	AUTO(closedir) DIR *dir = dir_open(walk->fd);
	struct dirent *entry;
	int r;

	if (!dir)
		return errno_result(-1);
	while ((r = dir_next(dir, &entry)) > 0) {
		r = walk_visit(walk, entry->d_name, entry->d_type == DT_DIR);
		if (r < 0)
			break;
	}
	return r;
}

static int walk_down(struct walk *walk)
{
	struct folder *top = walk->stack;
	AUTO(close) int fd = -1;
	struct statx child;
	struct stat parent;

	*stpncpy(walk->name, top->name, NAME_MAX) = 0;
	/* If this fails and mattered, so does a later step. */
	dir_grant_access(walk->fd, top->name);
	fd = open_beneath(walk->fd, top->name, O_RDONLY | O_DIRECTORY, 0);
	if (fd == -ENOENT) {
		walk_pop(walk);
		return 0;
	}
	if (fd < 0)
		return fd;
	if (fstat(walk->fd, &parent) < 0 || statx(fd, "", AT_EMPTY_PATH, 0, &child) < 0)
		return errno_result(-1);
	if (child.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return -EBUSY;
	top->is_entered = true;
	top->parent_dev = parent.st_dev;
	top->parent_ino = parent.st_ino;
	fd_close(&walk->fd);
	walk->fd = fd_take(&fd);
	return walk_scan(walk);
}

static int walk_up(struct walk *walk)
{
	struct folder *top = walk->stack;
	AUTO(close) int fd = openat(walk->fd, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct stat parent;

	*stpncpy(walk->name, top->name, NAME_MAX) = 0;
	if (fd < 0 || fstat(fd, &parent) < 0)
		return errno_result(-1);
	if (parent.st_dev != top->parent_dev || parent.st_ino != top->parent_ino)
		return -ESTALE;
	fd_close(&walk->fd);
	walk->fd = fd_take(&fd);
	if (unlinkat(walk->fd, top->name, AT_REMOVEDIR) < 0 && errno != ENOENT)
		return errno_result(-1);
	walk_pop(walk);
	return 0;
}

static int walk_run(struct walk *walk, int dir_fd, const char *name)
{
	int r;

	walk->fd = errno_result(openat(dir_fd, ".", O_PATH | O_DIRECTORY | O_CLOEXEC));
	r = walk->fd < 0 ? walk->fd : walk_visit(walk, name, false);
	while (r >= 0 && walk->stack)
		r = walk->stack->is_entered ? walk_up(walk) : walk_down(walk);
	while (walk->stack)
		walk_pop(walk);
	fd_close(&walk->fd);
	return r;
}

static bool is_race(int code)
{
	return code == -ENOENT || code == -ESTALE || code == -ENOTEMPTY || code == -EEXIST ||
	       code == -ENOTDIR || code == -ELOOP;
}

int tree_remove(int dir_fd, const char *name, struct fault *fault)
{
	struct walk walk = { .fd = -1 };
	int r, attempt = 0;

	if (!name[0] || strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, ".."))
		return fault_say(fault, -EINVAL, "remove \"%s\": not the name of an entry in a folder", name);
	do
		r = walk_run(&walk, dir_fd, name);
	while (is_race(r) && ++attempt < ATTEMPTS);
	if (r >= 0)
		return 0;
	if (!walk.name[0] || !strcmp(walk.name, name))
		fault_set(fault, r, "remove \"%s\"", name);
	else
		fault_set(fault, r, "remove \"%s\" beneath \"%s\"", walk.name, name);
	return r == -EBUSY ? fault_remedy(fault, "unmount it, or close it if it is an open file on NFS") : r;
}
