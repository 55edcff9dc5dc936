/* Deleting a context, and finishing a delete after a crash. state.h explains the step that commits. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/path.h"
#include "fs/volume/claim.h"
#include "fs/volume/expiry.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"
#include "fs/volume/tree.h"

/* A lock outlives its close for a moment on ceph-fuse, and in a child between fork and exec. */
#define BUSY_ATTEMPTS 10
#define BUSY_PAUSE_US 10000

static bool is_remains_of(const char *name, const char *id)
{
	size_t size = strlen(id);

	return !strncmp(name, id, size) && name[size] == STATE_TRASH_MARK;
}

/* Removes what is left of id, or of all if that is NULL. Goes on past a failure. Returns how many it found.
 */
static int empty_trash(const struct volume *volume, const char *id, struct fault *fault)
{
	AUTO(closedir) DIR *dir = NULL;
	struct dirent *entry;
	int r, failure = 0, count = 0;

	storage_refresh(volume, volume->trash_fd);
	dir = storage_scan(volume->trash_fd);
	if (!dir)
		return fault_set(fault, -errno, "open \"" STATE_DIR "/" STATE_TRASH "\"");
	while ((r = storage_next(dir, &entry)) > 0) {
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

static int retire_if_deleted(const struct volume *volume, const char *id)
{
	AUTO(close) int fd = open_beneath(volume->contexts_fd, id, O_RDONLY | O_DIRECTORY, 0);
	int r;

	if (fd < 0)
		return fd == -ENOENT || fd == -ESTALE || fd == -ENOTDIR ? 0 : fd;
	r = storage_has(volume, fd, STATE_DELETED);
	return r <= 0 ? r : state_retire(volume, id, fd);
}

static int retire_all_deleted(const struct volume *volume, struct fault *fault)
{
	AUTO(closedir) DIR *dir = NULL;
	struct dirent *entry;
	int r, failure = 0;

	storage_refresh(volume, volume->contexts_fd);
	dir = storage_scan(volume->contexts_fd);
	if (!dir)
		return fault_set(fault, -errno, "open \"" STATE_DIR "/" STATE_CONTEXTS "\"");
	while ((r = storage_next(dir, &entry)) > 0) {
		r = retire_if_deleted(volume, entry->d_name);
		if (r < 0)
			failure = fault_set(fault, r, "sweep \"" STATE_DIR "/" STATE_CONTEXTS "/%s\"",
					    entry->d_name);
	}
	return r < 0 ? fault_set(fault, r, "read \"" STATE_DIR "/" STATE_CONTEXTS "\"") : failure;
}

int volume_sweep(struct volume *volume, struct fault *fault)
{
	int r = retire_all_deleted(volume, fault);

	if (claim_sweep(volume, fault) < 0)
		r = fault->code;
	return empty_trash(volume, NULL, fault) < 0 ? fault->code : r;
}

/* The one step that deletes. With no folder left to move, retiring the state is that step. */
static int commit(const struct volume *volume, const char *id, int state_fd, struct fault *fault)
{
	AUTO(close) int fd = state_open_workspace(volume, id, O_PATH, fault);
	int r;

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	r = errno_result(renameat(volume->fd, id, state_fd, STATE_DELETED));
	/* A folder must be writable to get a new parent. */
	if (r == -EACCES && storage_grant_access(volume->fd, id) == 0)
		r = errno_result(renameat(volume->fd, id, state_fd, STATE_DELETED));
	if (r >= 0)
		r = storage_sync_dir(volume->fd);
	if (r >= 0)
		return 0;
	fault_set(fault, r, "move \"%s/%s\" into \"" STATE_DIR "\"", volume->path, id);
	return r == -EBUSY ? fault_remedy(fault, "it is a mount point: unmount it") : r;
}

static bool is_due(const struct volume *volume, const char *id, struct expiry *expiry)
{
	expiry->verdict = expiry_judge(volume, id, expiry->default_ttl_days, &expiry->reason);
	return expiry->verdict == VERDICT_DUE;
}

/* A dry run's try_detach, which makes no state. Whoever holds the lease holds this lock too. */
static int try_probe(const struct volume *volume, const char *id, struct expiry *expiry, struct fault *fault)
{
	AUTO(close) int state_fd = open_beneath(volume->contexts_fd, id, O_RDONLY | O_DIRECTORY, 0);
	AUTO(storage_unlock)
	int fd = state_fd < 0 ? state_fd : open_beneath(state_fd, STATE_USE_LOCK, O_RDWR, 0);
	int r = fd < 0 ? fd : errno_result(flock(fd, LOCK_EX | LOCK_NB));

	if (r < 0 && r != -ENOENT)
		return fault_set(fault, r, "lock \"" STATE_USE_LOCK "\"");
	expiry->is_removed = is_due(volume, id, expiry);
	return 0;
}

/* -EWOULDBLOCK: it is in use. Without expiry, its age doesn't matter. */
static int try_detach(const struct volume *volume, const char *id, struct expiry *expiry, struct fault *fault)
{
	AUTO(storage_unlock) int use_fd = -1;
	AUTO(storage_unlock) int lease_fd = -1;
	AUTO(close) int state_fd = state_enter(volume, id, LOCK_EX | LOCK_NB, &use_fd);
	int r;

	if (state_fd < 0)
		return fault_set(fault, state_fd, "lock \"" STATE_USE_LOCK "\"");
	lease_fd = storage_lock(volume, state_fd, STATE_LEASE_LOCK, LOCK_EX | LOCK_NB);
	if (lease_fd < 0)
		return fault_set(fault, lease_fd, "lock \"" STATE_LEASE_LOCK "\"");
	if (expiry && !is_due(volume, id, expiry))
		return 0;
	if (commit(volume, id, state_fd, fault) < 0)
		return fault->code;
	if (expiry)
		expiry->is_removed = true;
	r = state_retire(volume, id, state_fd);
	return r < 0 ? fault_set(fault, r, "move its state to \"" STATE_DIR "/" STATE_TRASH "\"") : 0;
}

static int detach(const struct volume *volume, const char *id, struct expiry *expiry, struct fault *fault)
{
	for (int attempt = 0; attempt < BUSY_ATTEMPTS; attempt++) {
		int r = (expiry && expiry->is_dry_run ? try_probe : try_detach)(volume, id, expiry, fault);

		if (r != -EWOULDBLOCK)
			return r;
		usleep(BUSY_PAUSE_US);
	}
	fault_say(fault, -EBUSY, "it is in use by a job, a mount or another node");
	return fault_remedy(fault, "end its jobs and unmount it; another node lets go once it is idle");
}

int context_delete(struct volume *volume, const char *id, struct fault *fault)
{
	struct fault missing;
	bool exists;
	int r;

	if (context_check_id(id, fault) < 0 || state_check_root(volume, fault) < 0)
		return fault->code;
	r = state_open_workspace(volume, id, O_PATH, &missing);
	if (r < 0 && r != -ENOENT) {
		*fault = missing;
		return r;
	}
	exists = r >= 0 || storage_has(volume, volume->contexts_fd, id) != 0;
	fd_close(&r);
	if (exists && detach(volume, id, NULL, fault) < 0)
		return fault_wrap(fault, "delete context \"%s\"", id);
	r = empty_trash(volume, id, fault);
	if (r < 0)
		return fault_wrap(fault, "context \"%s\" is deleted, but some of its files remain", id);
	if (exists || r > 0)
		return 0;
	*fault = missing;
	return fault_remedy(fault, "see the contexts with: workfs context list");
}

int context_expire(struct volume *volume, const char *id, struct expiry *expiry, struct fault *fault)
{
	if (!is_due(volume, id, expiry))
		return 0;
	if (state_check_root(volume, fault) < 0 || detach(volume, id, expiry, fault) < 0)
		return fault->code;
	if (expiry->is_removed && !expiry->is_dry_run && empty_trash(volume, id, fault) < 0)
		return fault_wrap(fault, "it is deleted, but some of its files remain");
	return 0;
}
