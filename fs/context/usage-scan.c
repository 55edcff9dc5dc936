/* Walks as tree.c does, but changes nothing, and goes on past what it can't read. */
#include "fs/context/usage-scan.h"

#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

/* How often to start again when a folder is moved from under the walk. */
#define ATTEMPTS 3

struct inode_key {
	uint64_t dev, ino;
};

struct folder {
	struct folder *next;
	bool is_entered;
	struct inode_key parent;
	char name[];
};

struct scan {
	const struct volume *volume;
	struct amount sum;
	int error;  /* the first reason why something was left out */
	void *seen; /* a tsearch tree of the roots, and of the files that have several names */
	int fd;
	struct inode_key here;
	struct folder *stack;
	usage_scan_visitor *visitor; /* or NULL */
	void *data;
};

static void scan_skip(struct scan *scan, int code)
{
	/* What was removed or replaced meanwhile is not missing from the sum. */
	if (!scan->error && code != -ENOENT && code != -ENOTDIR && code != -ELOOP)
		scan->error = code;
}

static int key_compare(const void *one, const void *other)
{
	return memcmp(one, other, sizeof(struct inode_key));
}

static struct inode_key key_of(const struct statx *status)
{
	return (struct inode_key){ (uint64_t)status->stx_dev_major << 32 | status->stx_dev_minor,
				   status->stx_ino };
}

/* Without memory it says yes, which errs on the high side. */
static bool is_first_sight(struct scan *scan, struct inode_key key)
{
	struct inode_key *copy;

	if (tfind(&key, &scan->seen, key_compare))
		return false;
	copy = malloc(sizeof(*copy));
	if (!copy)
		return true;
	*copy = key;
	if (!tsearch(copy, &scan->seen, key_compare))
		free(copy);
	return true; // NOLINT(clang-analyzer-unix.Malloc): the tree has it
}

static int examine(const struct scan *scan, int fd, const char *name, struct statx *ret)
{
	int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT |
		    (scan->volume->is_local ? 0 : AT_STATX_FORCE_SYNC);

	return errno_result(statx(fd, name, flags, STATX_BASIC_STATS, ret));
}

static int scan_visit(struct scan *scan, const char *name)
{
	size_t size = strlen(name) + 1;
	struct folder *folder;
	struct statx status;
	int r = examine(scan, scan->fd, name, &status);

	if (r < 0)
		return r;
	if (scan->visitor)
		scan_skip(scan, scan->visitor(scan->data, scan->fd, name, &status));
	if (S_ISDIR(status.stx_mode) || status.stx_nlink <= 1 || is_first_sight(scan, key_of(&status)))
		scan->sum = amount_add(scan->sum, amount_of(status.stx_mode, status.stx_size));
	if (!S_ISDIR(status.stx_mode))
		return 0;
	folder = calloc(1, sizeof(*folder) + size);
	if (!folder)
		return -ENOMEM;
	memcpy(folder->name, name, size);
	folder->next = scan->stack;
	scan->stack = folder;
	return 0;
}

static void scan_folder(struct scan *scan, DIR *dir, const char *left_out)
{
	struct dirent *entry;
	int r;

	while ((r = dir_next(dir, &entry)) > 0)
		if (!left_out || strcmp(entry->d_name, left_out) != 0)
			scan_skip(scan, scan_visit(scan, entry->d_name));
	scan_skip(scan, r);
}

/* Moves to a folder and reads it, unless it is a root that has been counted. Takes fd, which may be an error.
 */
static bool scan_enter(struct scan *scan, int new_fd, const char *left_out)
{
	AUTO(close) int fd = new_fd;
	AUTO(closedir) DIR *dir = NULL;
	struct inode_key key;
	struct statx status;
	int r = fd < 0 ? fd : examine(scan, fd, "", &status);

	if (r < 0) {
		scan_skip(scan, r);
		return false;
	}
	key = key_of(&status);
	if (scan->stack ? tfind(&key, &scan->seen, key_compare) != NULL : !is_first_sight(scan, key))
		return false;
	/* This needs the right to search it too, so the way back up is open. */
	dir = dir_open(fd);
	if (!dir) {
		scan_skip(scan, errno_result(-1));
		return false;
	}
	fd_close(&scan->fd);
	scan->fd = fd_take(&fd);
	scan->here = key;
	scan_folder(scan, dir, left_out);
	return true;
}

static bool scan_up(struct scan *scan, struct inode_key parent)
{
	AUTO(close) int fd = openat(scan->fd, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct statx status;

	if (fd < 0 || examine(scan, fd, "", &status) < 0)
		return false;
	scan->here = key_of(&status);
	fd_close(&scan->fd);
	scan->fd = fd_take(&fd);
	return key_compare(&scan->here, &parent) == 0;
}

static void scan_tree(struct scan *scan, int dir_fd, const char *path, const char *left_out)
{
	bool is_lost = false;

	scan_enter(scan, open_beneath(dir_fd, path, O_PATH | O_DIRECTORY, 0), left_out);
	while (scan->stack) {
		struct folder *top = scan->stack;

		if (!is_lost && !top->is_entered) {
			top->parent = scan->here;
			top->is_entered = scan_enter(
				scan, open_beneath(scan->fd, top->name, O_PATH | O_DIRECTORY, 0), NULL);
			if (top->is_entered)
				continue;
		} else if (!is_lost) {
			is_lost = !scan_up(scan, top->parent);
		}
		scan->stack = top->next;
		free(top);
	}
	if (is_lost)
		scan->error = -ESTALE;
	fd_close(&scan->fd);
}

static int scan_once(struct scan scan, const struct context *context, const json_t *extras,
		     struct amount *ret)
{
	char git[sizeof(STATE_DIR "/" STATE_CONTEXTS "//" USAGE_SCAN_GIT) + CONTEXT_ID_MAX];

	snprintf(git, sizeof(git), STATE_DIR "/" STATE_CONTEXTS "/%s/" USAGE_SCAN_GIT, context->id);
	scan_tree(&scan, context->fd, ".", CONTEXT_FILE);
	storage_refresh(context->volume, context->state_fd);
	scan_tree(&scan, context->state_fd, USAGE_SCAN_GIT, NULL);
	for (size_t i = 0; i < json_array_size(extras); i++) {
		AUTO(free) char *path = NULL;

		if (jsonx_bytes_get(json_array_get(extras, i), &path) < 0)
			scan_skip(&scan, -ENOMEM);
		else if (!path_beneath(path, context->id) && !path_beneath(path, git))
			scan_tree(&scan, context->volume->fd, path, NULL);
	}
	tdestroy(scan.seen, free);
	*ret = scan.sum;
	return scan.error;
}

static int scan_run(const struct context *context, const json_t *extras, usage_scan_visitor *visitor,
		    void *data, struct amount *ret)
{
	const struct scan start = { .volume = context->volume, .fd = -1, .visitor = visitor, .data = data };
	int r, attempt = 0;

	do
		r = scan_once(start, context, extras, ret);
	while (r == -ESTALE && ++attempt < ATTEMPTS);
	return r;
}

int usage_scan_context(const struct context *context, const json_t *extras, struct amount *ret)
{
	return scan_run(context, extras, NULL, NULL, ret);
}

int usage_scan_walk(const struct context *context, usage_scan_visitor *visitor, void *data)
{
	return scan_run(context, NULL, visitor, data, &(struct amount){ 0 });
}
