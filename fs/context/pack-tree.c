#include "fs/context/pack-tree.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/log.h"
#include "base/path.h"
#include "fs/context/pack.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define RECEIPTS "receipts.db"
#define RECEIPTS_LOG RECEIPTS "-wal"
#define MERGE_DEPTH_MAX 64

/*
 * The header of a receipts.db with the highest format number. A workfs that knows nothing of packing takes
 * the context for a new one, and without this would run its keys again.
 */
static const char stub[100] = {
	'S', 'Q', 'L', 'i', 't',         'e',    ' ',    'f',    'o',        'r', 'm', 'a',
	't', ' ', '3', 0,   [60] = 0x7f, '\xff', '\xff', '\xff', [68] = 'w', 'k', 'f', 's'
};

bool pack_takes_state(const char *name)
{
	/* SQLite would act on a journal, which ours never has. */
	static const char *const left_out[] = { "*.lock",      ".*",          DRAFTS,        STATE_PACKED,
						PACK_ARCHIVE,  "usage",       STATE_DELETED, STATE_DRAFT,
						"replacement", "*-shm",       "*-journal",   "*.new",
						STATE_HISTORY, STATE_UNDOING, STATE_EDITING };

	for (size_t i = 0; i < COUNT_OF(left_out); i++) {
		if (fnmatch(left_out[i], name, 0) == 0)
			return false;
	}
	return true;
}

int pack_find(const struct volume *volume, const char *id, struct stat *ret)
{
	AUTO(close) int fd = -1;
	int r;

	storage_refresh(volume, volume->contexts_fd);
	fd = open_beneath(volume->contexts_fd, id, O_PATH | O_DIRECTORY, 0);
	if (fd < 0)
		return fd == -ENOENT || fd == -ESTALE || fd == -ENOTDIR ? 0 : fd;
	r = storage_has(volume, fd, STATE_PACKED);
	if (r <= 0 || storage_has(volume, fd, STATE_DELETED) > 0)
		return r < 0 ? r : 0;
	if (fstatat(fd, PACK_ARCHIVE, ret, AT_SYMLINK_NOFOLLOW) < 0)
		*ret = (struct stat){ 0 };
	return 1;
}

bool pack_tree_has_stub(int state_fd)
{
	AUTO(close) int fd = -1;
	char bytes[sizeof(stub)];
	struct stat status;

	/* Closing a descriptor of a real one would drop this process's locks on it. */
	if (fstatat(state_fd, RECEIPTS, &status, 0) < 0 || status.st_size != sizeof(stub))
		return false;
	fd = open_beneath(state_fd, RECEIPTS, O_RDONLY, 0);
	return fd >= 0 && read(fd, bytes, sizeof(bytes)) == sizeof(bytes) &&
	       !memcmp(bytes, stub, sizeof(stub));
}

static bool is_folder(int dir_fd, const char *name)
{
	struct stat status;

	return fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode);
}

/* A folder must be writable to get a new parent. */
static int move(int from_fd, const char *from, int to_fd, const char *to)
{
	int r = storage_rename_to_new(from_fd, from, to_fd, to);

	if (r == -EACCES && dir_grant_access(from_fd, from) == 0)
		r = storage_rename_to_new(from_fd, from, to_fd, to);
	return r;
}

/* The name is never without a file. */
static int take_receipts(int state_fd, int to_fd)
{
	struct file_content content = { stub, sizeof(stub), .mode = 0600, .is_durable = true };

	if (faccessat(state_fd, RECEIPTS_LOG, F_OK, 0) == 0)
		return -EBUSY;
	if (linkat(state_fd, RECEIPTS, to_fd, RECEIPTS, 0) < 0)
		return errno == ENOENT ? 0 : errno_result(-1);
	return dir_sync(to_fd) ?: file_put(state_fd, RECEIPTS ".new", state_fd, RECEIPTS, &content);
}

int pack_tree_take_state(const struct volume *volume, int state_fd, int tree_fd)
{
	AUTO(close) int to_fd = storage_open_dir(volume, tree_fd, PACK_STATE);
	AUTO(closedir) DIR *dir = dir_open(state_fd);
	struct dirent *entry;
	int r = dir ? to_fd : errno_result(-1);

	if (r >= 0)
		r = dir_sync(tree_fd);
	if (r >= 0)
		r = take_receipts(state_fd, to_fd);
	while (r >= 0 && (r = dir_next(dir, &entry)) > 0) {
		if (pack_takes_state(entry->d_name) && is_folder(state_fd, entry->d_name))
			r = move(state_fd, entry->d_name, to_fd, entry->d_name);
	}
	return r < 0 ? r : dir_sync(to_fd);
}

static int move_aside(int from_fd, int to_fd, const char *name, const char *mark, const char *id)
{
	char aside[NAME_MAX + 1], random[9];
	int r = io_random_hex(random, sizeof(random));

	snprintf(aside, sizeof(aside), "%.200s.%s-%s", name, mark, random);
	if (r >= 0)
		r = move(from_fd, name, to_fd, aside);
	if (r >= 0)
		log_line("context \"%s\" got a new \"%s\" while it was packed, so one of the two is kept as "
			 "\"%s\"",
			 id, name, aside);
	return r;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than MERGE_DEPTH_MAX */
static int merge(int from_fd, const char *from, int to_fd, const char *to, const char *id, int depth)
{
	AUTO(close) int ours_fd = -1, theirs_fd = -1;
	AUTO(closedir) DIR *dir = NULL;
	struct dirent *entry;
	int r = move(from_fd, from, to_fd, to);

	if (r != -EEXIST && r != -ENOTEMPTY)
		return r;
	if (depth == MERGE_DEPTH_MAX || dir_grant_access(to_fd, to) < 0 ||
	    dir_grant_access(from_fd, from) < 0)
		return depth == 0 ? -ENOTDIR : move_aside(from_fd, to_fd, from, "packed", id);
	ours_fd = open_beneath(from_fd, from, O_RDONLY | O_DIRECTORY, 0);
	theirs_fd = open_beneath(to_fd, to, O_RDONLY | O_DIRECTORY, 0);
	if (ours_fd < 0 || theirs_fd < 0 || !(dir = dir_open(ours_fd)))
		return ours_fd < 0 ? ours_fd : theirs_fd < 0 ? theirs_fd : errno_result(-1);
	while ((r = dir_next(dir, &entry)) > 0) {
		r = merge(ours_fd, entry->d_name, theirs_fd, entry->d_name, id, depth + 1);
		if (r < 0)
			return r;
	}
	if (r >= 0)
		r = dir_sync(theirs_fd);
	/* Fails, rather than leave to the caller's clean-up what a listing has missed. */
	return r < 0 ? r : errno_result(unlinkat(from_fd, from, AT_REMOVEDIR));
}

static int restore_state(int from_fd, int state_fd, const char *id)
{
	AUTO(closedir) DIR *dir = dir_open(from_fd);
	struct dirent *entry;
	int r = dir ? 0 : errno_result(-1);

	while (r >= 0 && (r = dir_next(dir, &entry)) > 0) {
		const char *name = entry->d_name;

		r = strcmp(name, RECEIPTS) == 0 ? 0 : move(from_fd, name, state_fd, name);
		if (r == -EEXIST && !is_folder(from_fd, name))
			r = 0;
		else if (r == -EEXIST && (r = move_aside(state_fd, state_fd, name, "moved", id)) >= 0)
			r = move(from_fd, name, state_fd, name);
	}
	return r;
}

static int restore_receipts(const struct volume *volume, int from_fd, int state_fd, const char *id)
{
	AUTO(close) int fd = open_beneath(from_fd, RECEIPTS, O_PATH, 0);
	int r = 0;

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	if (storage_is_at(volume, state_fd, RECEIPTS, fd) > 0)
		return 0;
	if (storage_has(volume, state_fd, RECEIPTS) > 0 && !pack_tree_has_stub(state_fd)) {
		r = move_aside(state_fd, state_fd, RECEIPTS_LOG, "moved", id);
		if (r >= 0 || r == -ENOENT)
			r = move_aside(state_fd, state_fd, RECEIPTS, "moved", id);
	}
	return r < 0 ? r : errno_result(renameat(from_fd, RECEIPTS, state_fd, RECEIPTS));
}

/* The receipts come last, so that an older workfs runs no job in half a context. */
int pack_tree_restore(const struct volume *volume, const char *id, int state_fd, int tree_fd)
{
	AUTO(close) int from_fd = -1;
	int r;

	dir_grant_access(tree_fd, PACK_STATE);
	from_fd = storage_open_dir(volume, tree_fd, PACK_STATE);
	r = from_fd < 0 ? from_fd : restore_state(from_fd, state_fd, id);
	if (r >= 0)
		r = storage_has(volume, tree_fd, PACK_FILES);
	storage_refresh(volume, volume->fd);
	if (r > 0)
		r = merge(tree_fd, PACK_FILES, volume->fd, id, id, 0);
	if (r >= 0)
		r = dir_sync(volume->fd);
	if (r >= 0)
		r = restore_receipts(volume, from_fd, state_fd, id);
	return r < 0 ? r : dir_sync(state_fd);
}
