#include "fs/volume/state.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/volume/storage.h"

/* Each further attempt means that someone deleted the context meanwhile. */
#define ENTER_ATTEMPTS 100

/* A lock outlives its close for a moment on ceph-fuse, and in a child between fork and exec. */
#define BUSY_ATTEMPTS 10
#define BUSY_PAUSE_US 10000

int state_open_workspace(const struct volume *volume, const char *id, int flags, struct fault *fault)
{
	int fd;

	storage_refresh(volume, volume->fd);
	fd = open_beneath(volume->fd, id, flags | O_DIRECTORY, 0);
	if (fd == -ENOENT) {
		fault_say(fault, fd, "context \"%s\" does not exist", id);
		return fault_remedy(fault, "create it with: workfs context create %s", id);
	}
	if (fd == -ELOOP || fd == -ENOTDIR) {
		fault_say(fault, -ENOTDIR, "\"%s/%s\" is a link or a file, not a context's folder",
			  volume->path, id);
		return fault_remedy(fault, "move it away, or choose another id");
	}
	return fd < 0 ? fault_set(fault, fd, "open \"%s/%s\"", volume->path, id) : fd;
}

int state_check_root(const struct volume *volume, struct fault *fault)
{
	int r = storage_is_at(volume, volume->fd, STATE_DIR, volume->state_fd);

	if (r > 0)
		r = storage_is_at(volume, volume->state_fd, STATE_CONTEXTS, volume->contexts_fd);
	if (r != 0)
		return r > 0 ? 0 : fault_set(fault, r, "look for \"%s/" STATE_DIR "\"", volume->path);
	fault_say(fault, -ESTALE, "\"%s/" STATE_DIR "\" was removed or replaced while in use", volume->path);
	return fault_remedy(fault, "restart the daemon with: workfs stop");
}

int state_lock_edit(const struct volume *volume, int state_fd, struct fault *fault)
{
	int fd = storage_lock(volume, state_fd, STATE_EDIT_LOCK, LOCK_EX);

	return fd < 0 ? fault_set(fault, fd, "lock \"" STATE_EDIT_LOCK "\"") : fd;
}

int state_move_workspace(const struct volume *volume, const char *id, int dir_fd, const char *name,
			 struct fault *fault)
{
	int r = dir_move(volume->fd, id, dir_fd, name) ?: dir_sync(volume->fd);

	if (r >= 0)
		return 0;
	fault_set(fault, r, "move \"%s/%s\" into \"" STATE_DIR "\"", volume->path, id);
	return r == -EBUSY ? fault_remedy(fault, "it is a mount point: unmount it") : r;
}

int state_move_to_trash(const struct volume *volume, const char *id, int dir_fd, const char *path)
{
	char name[NAME_MAX + 1], random[17];
	int r = io_random_hex(random, sizeof(random));

	if (r < 0)
		return r;
	snprintf(name, sizeof(name), "%s%c%s", id, STATE_TRASH_MARK, random);
	return errno_result(renameat(dir_fd, path, volume->trash_fd, name));
}

static bool is_remains_of(const char *name, const char *id)
{
	size_t size = strlen(id);

	return !strncmp(name, id, size) && name[size] == STATE_TRASH_MARK;
}

int state_empty_trash(const struct volume *volume, const char *id, struct fault *fault)
{
	AUTO(closedir) DIR *dir = storage_list(volume, volume->trash_fd);
	struct dirent *entry;
	int r, failure = 0, count = 0;

	if (!dir)
		return fault_set(fault, -errno, "open \"" STATE_DIR "/" STATE_TRASH "\"");
	while ((r = dir_next(dir, &entry)) > 0) {
		if (id && !is_remains_of(entry->d_name, id))
			continue;
		count++;
		if (tree_remove(volume->trash_fd, entry->d_name, fault) < 0)
			failure =
				fault_wrap(fault, "empty \"%s/" STATE_DIR "/" STATE_TRASH "\"", volume->path);
	}
	if (r < 0)
		return fault_set(fault, r, "read \"" STATE_DIR "/" STATE_TRASH "\"");
	return failure < 0 ? failure : count;
}

int state_retire(const struct volume *volume, const char *id, int state_fd)
{
	/* Without the lock, the second of two callers could move the state of a new context. */
	AUTO(storage_unlock) int lock_fd = storage_lock(volume, state_fd, STATE_EDIT_LOCK, LOCK_EX);
	int r = storage_is_at(volume, volume->contexts_fd, id, state_fd);

	if (r <= 0)
		return r;
	if (lock_fd < 0)
		return lock_fd;
	r = state_move_to_trash(volume, id, volume->contexts_fd, id);
	return r < 0 ? r : dir_sync(volume->contexts_fd);
}

static int try_enter(const struct volume *volume, const char *id, int operation, int *ret_use_fd)
{
	AUTO(close) int fd = storage_open_dir(volume, volume->contexts_fd, id);
	AUTO(storage_unlock) int use_fd = -1;
	int r;

	if (fd < 0)
		return fd == -ENOENT ? -ESTALE : fd;
	use_fd = storage_lock(volume, fd, STATE_USE_LOCK, operation);
	if (use_fd < 0)
		return use_fd;
	/* The mark first: it goes away only after the state has moved. */
	r = storage_has(volume, fd, STATE_DELETED);
	if (r > 0)
		r = state_retire(volume, id, fd);
	else if (r == 0)
		r = storage_is_at(volume, volume->contexts_fd, id, fd);
	if (r <= 0)
		return r < 0 ? r : -ESTALE;
	*ret_use_fd = fd_take(&use_fd);
	return fd_take(&fd);
}

int state_enter(const struct volume *volume, const char *id, int operation, int *ret_use_fd)
{
	int fd = -ESTALE;

	for (int attempt = 0; fd == -ESTALE && attempt < ENTER_ATTEMPTS; attempt++)
		fd = try_enter(volume, id, operation, ret_use_fd);
	return fd;
}

static int explain_lock(int code, struct fault *fault)
{
	if (code != -EWOULDBLOCK)
		return fault_set(fault, code, "lock \"" STATE_USE_LOCK "\" and \"" STATE_LEASE_LOCK "\"");
	fault_say(fault, -EBUSY, "it is in use by a job, a mount or another node");
	return fault_remedy(fault, "end its jobs and unmount it; another node lets go once it is idle");
}

static int try_seize(const struct volume *volume, const char *id, int *ret_use_fd, int *ret_lease_fd)
{
	AUTO(storage_unlock) int use_fd = -1;
	AUTO(close) int fd = state_enter(volume, id, LOCK_EX | LOCK_NB, &use_fd);
	int lease_fd = fd < 0 ? fd : storage_lock(volume, fd, STATE_LEASE_LOCK, LOCK_EX | LOCK_NB);

	if (lease_fd < 0)
		return lease_fd;
	*ret_use_fd = fd_take(&use_fd);
	*ret_lease_fd = lease_fd;
	return fd_take(&fd);
}

int state_seize(const struct volume *volume, const char *id, int *ret_use_fd, int *ret_lease_fd,
		struct fault *fault)
{
	int fd = try_seize(volume, id, ret_use_fd, ret_lease_fd);

	for (int attempt = 1; fd == -EWOULDBLOCK && attempt < BUSY_ATTEMPTS; attempt++) {
		usleep(BUSY_PAUSE_US);
		fd = try_seize(volume, id, ret_use_fd, ret_lease_fd);
	}
	return fd < 0 ? explain_lock(fd, fault) : fd;
}

void state_knock(const struct volume *volume, const char *id)
{
	AUTO(close) int state_fd = open_beneath(volume->contexts_fd, id, O_PATH | O_DIRECTORY, 0);

	if (state_fd >= 0)
		utimensat(state_fd, STATE_USE_LOCK, NULL, AT_SYMLINK_NOFOLLOW);
}

uint64_t state_knock_stamp(const struct volume *volume, const char *id)
{
	AUTO(close) int state_fd = open_beneath(volume->contexts_fd, id, O_PATH | O_DIRECTORY, 0);
	struct statx status;

	if (state_fd < 0 || statx(state_fd, STATE_USE_LOCK, AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC,
				  STATX_CTIME, &status) < 0)
		return 0;
	return status.stx_ctime.tv_sec * UINT64_C(1000000000) + status.stx_ctime.tv_nsec;
}

/* Whoever holds the lease holds the in-use lock too. */
int state_check_unused(const struct volume *volume, const char *id, struct fault *fault)
{
	AUTO(close) int state_fd = open_beneath(volume->contexts_fd, id, O_RDONLY | O_DIRECTORY, 0);
	AUTO(storage_unlock)
	int fd = state_fd < 0 ? state_fd : open_beneath(state_fd, STATE_USE_LOCK, O_RDWR, 0);
	int r = fd < 0 ? fd : errno_result(flock(fd, LOCK_EX | LOCK_NB));

	for (int attempt = 1; r == -EWOULDBLOCK && attempt < BUSY_ATTEMPTS; attempt++) {
		usleep(BUSY_PAUSE_US);
		r = errno_result(flock(fd, LOCK_EX | LOCK_NB));
	}
	return r < 0 && r != -ENOENT ? explain_lock(r, fault) : 0;
}

bool state_has_unfinished(int state_fd, bool binds)
{
	return faccessat(state_fd, STATE_EDITING, F_OK, AT_SYMLINK_NOFOLLOW) == 0 ||
	       (!binds && faccessat(state_fd, STATE_UNDOING, F_OK, AT_SYMLINK_NOFOLLOW) == 0);
}

int state_check_settled(const struct volume *volume, const char *id, int state_fd, struct fault *fault)
{
	bool is_undo = storage_has(volume, state_fd, STATE_UNDOING) > 0;

	if (!is_undo && faccessat(state_fd, STATE_EDITING, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	fault_say(fault, -EBUSY, "an %s in context \"%s\" has not finished", is_undo ? "undo" : "edit", id);
	return fault_remedy(fault, "wait for it, or have it rolled back, with: workfs exec %s -c true", id);
}
