/* Walks as tree.c does, but changes nothing, and goes on past what it can't read. */
#include "fs/volume/tally.h"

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

struct tally {
	const struct volume *volume;
	struct amount sum;
	int error;  /* the first reason why something was left out */
	void *seen; /* a tsearch tree of the roots, and of the files that have several names */
	int fd;
	struct inode_key here;
	struct folder *stack;
	tally_visitor *visitor; /* or NULL */
	void *data;
};

static void tally_skip(struct tally *tally, int code)
{
	/* What was removed or replaced meanwhile is not missing from the sum. */
	if (!tally->error && code != -ENOENT && code != -ENOTDIR && code != -ELOOP)
		tally->error = code;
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
static bool is_first_sight(struct tally *tally, struct inode_key key)
{
	struct inode_key *copy;

	if (tfind(&key, &tally->seen, key_compare))
		return false;
	copy = malloc(sizeof(*copy));
	if (!copy)
		return true;
	*copy = key;
	if (!tsearch(copy, &tally->seen, key_compare))
		free(copy);
	return true; // NOLINT(clang-analyzer-unix.Malloc): the tree has it
}

static int examine(const struct tally *tally, int fd, const char *name, struct statx *ret)
{
	int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT |
		    (tally->volume->is_local ? 0 : AT_STATX_FORCE_SYNC);

	return errno_result(statx(fd, name, flags, STATX_BASIC_STATS, ret));
}

static int tally_visit(struct tally *tally, const char *name)
{
	size_t size = strlen(name) + 1;
	struct folder *folder;
	struct statx status;
	int r = examine(tally, tally->fd, name, &status);

	if (r < 0)
		return r;
	if (tally->visitor)
		tally_skip(tally, tally->visitor(tally->data, tally->fd, name, &status));
	if (S_ISDIR(status.stx_mode) || status.stx_nlink <= 1 || is_first_sight(tally, key_of(&status)))
		tally->sum = amount_add(tally->sum, amount_of(status.stx_mode, status.stx_size));
	if (!S_ISDIR(status.stx_mode))
		return 0;
	folder = calloc(1, sizeof(*folder) + size);
	if (!folder)
		return -ENOMEM;
	memcpy(folder->name, name, size);
	folder->next = tally->stack;
	tally->stack = folder;
	return 0;
}

static void tally_scan(struct tally *tally, DIR *dir, const char *left_out)
{
	struct dirent *entry;
	int r;

	while ((r = storage_next(dir, &entry)) > 0)
		if (!left_out || strcmp(entry->d_name, left_out) != 0)
			tally_skip(tally, tally_visit(tally, entry->d_name));
	tally_skip(tally, r);
}

/* Moves to a folder and reads it, unless it is a root that has been counted. Takes fd, which may be an error.
 */
static bool tally_enter(struct tally *tally, int new_fd, const char *left_out)
{
	AUTO(close) int fd = new_fd;
	AUTO(closedir) DIR *dir = NULL;
	struct inode_key key;
	struct statx status;
	int r = fd < 0 ? fd : examine(tally, fd, "", &status);

	if (r < 0) {
		tally_skip(tally, r);
		return false;
	}
	key = key_of(&status);
	if (tally->stack ? tfind(&key, &tally->seen, key_compare) != NULL : !is_first_sight(tally, key))
		return false;
	/* This needs the right to search it too, so the way back up is open. */
	dir = storage_scan(fd);
	if (!dir) {
		tally_skip(tally, errno_result(-1));
		return false;
	}
	fd_close(&tally->fd);
	tally->fd = fd_take(&fd);
	tally->here = key;
	tally_scan(tally, dir, left_out);
	return true;
}

static bool tally_up(struct tally *tally, struct inode_key parent)
{
	AUTO(close) int fd = openat(tally->fd, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
	struct statx status;

	if (fd < 0 || examine(tally, fd, "", &status) < 0)
		return false;
	tally->here = key_of(&status);
	fd_close(&tally->fd);
	tally->fd = fd_take(&fd);
	return key_compare(&tally->here, &parent) == 0;
}

static void tally_tree(struct tally *tally, int dir_fd, const char *path, const char *left_out)
{
	bool is_lost = false;

	tally_enter(tally, open_beneath(dir_fd, path, O_PATH | O_DIRECTORY, 0), left_out);
	while (tally->stack) {
		struct folder *top = tally->stack;

		if (!is_lost && !top->is_entered) {
			top->parent = tally->here;
			top->is_entered = tally_enter(
				tally, open_beneath(tally->fd, top->name, O_PATH | O_DIRECTORY, 0), NULL);
			if (top->is_entered)
				continue;
		} else if (!is_lost) {
			is_lost = !tally_up(tally, top->parent);
		}
		tally->stack = top->next;
		free(top);
	}
	if (is_lost)
		tally->error = -ESTALE;
	fd_close(&tally->fd);
}

static int tally_once(struct tally tally, const struct context *context, const json_t *extras,
		      struct amount *ret)
{
	char git[sizeof(STATE_DIR "/" STATE_CONTEXTS "//" TALLY_GIT) + CONTEXT_ID_MAX];

	snprintf(git, sizeof(git), STATE_DIR "/" STATE_CONTEXTS "/%s/" TALLY_GIT, context->id);
	tally_tree(&tally, context->fd, ".", CONTEXT_FILE);
	storage_refresh(context->volume, context->state_fd);
	tally_tree(&tally, context->state_fd, TALLY_GIT, NULL);
	for (size_t i = 0; i < json_array_size(extras); i++) {
		AUTO(free) char *path = NULL;

		if (jsonx_bytes_get(json_array_get(extras, i), &path) < 0)
			tally_skip(&tally, -ENOMEM);
		else if (!path_beneath(path, context->id) && !path_beneath(path, git))
			tally_tree(&tally, context->volume->fd, path, NULL);
	}
	tdestroy(tally.seen, free);
	*ret = tally.sum;
	return tally.error;
}

static int tally_run(const struct context *context, const json_t *extras, tally_visitor *visitor, void *data,
		     struct amount *ret)
{
	const struct tally start = { .volume = context->volume, .fd = -1, .visitor = visitor, .data = data };
	int r, attempt = 0;

	do
		r = tally_once(start, context, extras, ret);
	while (r == -ESTALE && ++attempt < ATTEMPTS);
	return r;
}

int tally_context(const struct context *context, const json_t *extras, struct amount *ret)
{
	return tally_run(context, extras, NULL, NULL, ret);
}

int tally_walk(const struct context *context, tally_visitor *visitor, void *data)
{
	return tally_run(context, NULL, visitor, data, &(struct amount){ 0 });
}
