#include "fs/volume/state.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/volume/storage.h"

/* Each further attempt means that someone deleted the context meanwhile. */
#define ENTER_ATTEMPTS 100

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

int state_retire(const struct volume *volume, const char *id, int state_fd)
{
	/* Without the lock, the second of two callers could move the state of a new context. */
	AUTO(storage_unlock) int lock_fd = storage_lock(volume, state_fd, STATE_EDIT_LOCK, LOCK_EX);
	char name[NAME_MAX + 1], random[17];
	int r = storage_is_at(volume, volume->contexts_fd, id, state_fd);

	if (r <= 0)
		return r;
	if (lock_fd < 0)
		return lock_fd;
	r = io_random_hex(random, sizeof(random));
	if (r < 0)
		return r;
	snprintf(name, sizeof(name), "%s%c%s", id, STATE_TRASH_MARK, random);
	r = errno_result(renameat(volume->contexts_fd, id, volume->trash_fd, name));
	return r < 0 ? r : storage_sync_dir(volume->contexts_fd);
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
