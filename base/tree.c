/*
 * Walks without recursion, and with one folder open. The folders that are still to be entered or left are on
 * a stack. The way back up is "..", checked against the identity seen on the way down.
 */
#include "base/tree.h"

#include <fcntl.h>
#include <string.h>

#include "base/path.h"

/* How often to start again when someone else changes the tree. */
#define ATTEMPTS 8

struct tree_folder {
	struct tree_folder *next;
	bool is_entered;
	uint64_t parent_dev, parent_ino;
	char name[];
};

static int walk_push(struct tree_walk *walk, const char *name)
{
	size_t size = strlen(name) + 1;
	struct tree_folder *folder = malloc(sizeof(*folder) + size);

	if (!folder)
		return -ENOMEM;
	*folder =
		(struct tree_folder){ .next = walk->stack, .parent_dev = walk->dev, .parent_ino = walk->ino };
	memcpy(folder->name, name, size);
	walk->stack = folder;
	return 0;
}

static void walk_pop(struct tree_walk *walk)
{
	struct tree_folder *top = walk->stack;

	walk->stack = top->next;
	free(top);
}

/* What is left of a result once the owner has had the chance to go on. */
static int walk_excuse(struct tree_walk *walk, int r)
{
	if (r >= 0 || r == -ECANCELED || !walk->skip)
		return r;
	walk->skip(walk, r);
	return 0;
}

/* Beneath the top only a folder's identity matters, for which network storage need not be asked. */
static int walk_examine(const struct tree_walk *walk, int fd, struct statx *ret)
{
	int flags = AT_EMPTY_PATH | (walk->fd < 0 ? walk->statx_flags : AT_STATX_DONT_SYNC);

	return fd < 0 ? fd : errno_result(statx(fd, "", flags, STATX_BASIC_STATS, ret));
}

static void walk_move(struct tree_walk *walk, int *fd, const struct statx *status)
{
	fd_close(&walk->fd);
	walk->fd = fd_take(fd);
	walk->dev = statx_dev(status);
	walk->ino = status->stx_ino;
}

/* Visits the folder's next entries. Returns 1 if it may have more. */
static int walk_batch(struct tree_walk *walk, DIR *dir)
{
	char *names[TREE_BATCH_MAX];
	bool is_dir[TREE_BATCH_MAX];
	struct dirent *entry;
	size_t count = 0;
	int r = 0, more = 1;

	while (more > 0 && count < TREE_BATCH_MAX && (more = dir_next(dir, &entry)) > 0) {
		is_dir[count] = entry->d_type == DT_DIR;
		names[count] = strdup(entry->d_name);
		if (names[count])
			count++;
		else
			more = -ENOMEM;
	}
	if (walk->preview)
		walk->preview(walk, names, count);
	for (size_t i = 0; i < count; i++) {
		if (r == 0 && (r = walk->visit(walk, names[i], is_dir[i])) > 0)
			r = walk_push(walk, names[i]);
		r = walk_excuse(walk, r);
		free(names[i]);
	}
	return r ?: walk_excuse(walk, more);
}

/* Returns 1 if it has entered the folder, and read it. */
static int walk_down(struct tree_walk *walk, int dir_fd, const char *path)
{
	AUTO(close) int fd = open_beneath(dir_fd, path, O_PATH | O_DIRECTORY, 0);
	AUTO(closedir) DIR *dir = NULL;
	struct statx status = { 0 };
	int r = walk_examine(walk, fd, &status) ?: (walk->enter ? walk->enter(walk, &status) : 1);

	*stpncpy(walk->name, path, NAME_MAX) = 0;
	/* This needs the right to search it too, so the way back up is open. */
	if (r > 0 && !(dir = dir_open(fd)))
		r = errno_result(-1);
	if (r <= 0)
		return r == -ENOENT ? 0 : walk_excuse(walk, r);
	walk_move(walk, &fd, &status);
	while ((r = walk_batch(walk, dir)) > 0)
		continue;
	return r ?: 1;
}

static int walk_up(struct tree_walk *walk, const struct tree_folder *top)
{
	AUTO(close) int fd = errno_result(openat(walk->fd, "..", O_PATH | O_DIRECTORY | O_CLOEXEC));
	struct statx status = { 0 };
	int r = walk_examine(walk, fd, &status);

	*stpncpy(walk->name, top->name, NAME_MAX) = 0;
	if (r < 0)
		return r;
	if (statx_dev(&status) != top->parent_dev || status.stx_ino != top->parent_ino)
		return -ESTALE;
	walk_move(walk, &fd, &status);
	return walk->leave ? walk->leave(walk, top->name) : 0;
}

int tree_walk(struct tree_walk *walk, int dir_fd, const char *path)
{
	int r;

	walk->fd = -1;
	r = walk_down(walk, dir_fd, path);
	while (r >= 0 && walk->stack) {
		struct tree_folder *top = walk->stack;

		r = top->is_entered ? walk_up(walk, top) : walk_down(walk, walk->fd, top->name);
		if (r == 0)
			walk_pop(walk);
		else
			top->is_entered = true;
	}
	while (walk->stack)
		walk_pop(walk);
	fd_close(&walk->fd);
	return r < 0 ? r : 0;
}

static int remove_enter(struct tree_walk *walk, const struct statx *folder)
{
	(void)walk;
	return folder->stx_attributes & STATX_ATTR_MOUNT_ROOT ? -EBUSY : 1;
}

/* Removes a file or an empty folder, and returns 1 for any other folder. A mount point gives -EBUSY. */
static int remove_visit(struct tree_walk *walk, const char *name, bool is_dir)
{
	int r = errno_result(unlinkat(walk->fd, name, is_dir ? AT_REMOVEDIR : 0));

	if (r == -EISDIR || r == -ENOTDIR)
		r = errno_result(unlinkat(walk->fd, name, is_dir ? 0 : AT_REMOVEDIR));
	if (r == 0 || r == -ENOENT)
		return 0;
	*stpncpy(walk->name, name, NAME_MAX) = 0;
	if (r != -ENOTEMPTY && r != -EEXIST)
		return r;
	/* If this fails and mattered, so does a later step. */
	dir_grant_access(walk->fd, name);
	return 1;
}

static int remove_leave(struct tree_walk *walk, const char *name)
{
	return unlinkat(walk->fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT ? 0 : errno_result(-1);
}

static int remove_once(struct tree_walk *walk, int dir_fd, const char *name)
{
	int r;

	walk->fd = dir_fd;
	r = remove_visit(walk, name, false);
	if (r <= 0 || (r = tree_walk(walk, dir_fd, name)) < 0)
		return r;
	walk->fd = dir_fd;
	walk->name[0] = 0;
	return remove_leave(walk, name);
}

static bool is_race(int code)
{
	return code == -ENOENT || code == -ESTALE || code == -ENOTEMPTY || code == -EEXIST ||
	       code == -ENOTDIR || code == -ELOOP;
}

int tree_remove(int dir_fd, const char *name, struct fault *fault)
{
	struct tree_walk walk = { .enter = remove_enter, .visit = remove_visit, .leave = remove_leave };
	int r, attempt = 0;

	if (!name[0] || strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, ".."))
		return fault_say(fault, -EINVAL, "remove \"%s\": not the name of an entry in a folder", name);
	do
		r = remove_once(&walk, dir_fd, name);
	while (is_race(r) && ++attempt < ATTEMPTS);
	if (r >= 0)
		return 0;
	if (!walk.name[0] || !strcmp(walk.name, name))
		fault_set(fault, r, "remove \"%s\"", name);
	else
		fault_set(fault, r, "remove \"%s\" beneath \"%s\"", walk.name, name);
	return r == -EBUSY ? fault_remedy(fault, "unmount it, or close it if it is an open file on NFS") : r;
}
