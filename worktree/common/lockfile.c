#include "worktree/common/lockfile.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/path.h"
#include "worktree/common/safe-file.h"

#define PATIENCE_MS 2000
#define PAUSE_MS 5
/* A lock that was last written later than this after our note is somebody else's. */
#define OURS_WITHIN_SECONDS 5

/* A note is a symbolic link whose text is the side's digit and the lock's path. */
static const char *const notes[] = { "held.0", "held.1", "held.2", "held.3" };

static int write_note(int records_fd, const char *text)
{
	if (records_fd < 0)
		return 0;
	for (size_t slot = 0; slot < COUNT_OF(notes); slot++) {
		if (symlinkat(text, records_fd, notes[slot]) == 0)
			return (int)slot;
		if (errno != EEXIST)
			return errno_result(-1);
	}
	return -ENOLCK;
}

static int try_take(struct lockfile *lock, const struct worktree *worktree, enum side side, const char *note)
{
	const char *name = basename(note + 1);
	AUTO(close) int dir_fd = safe_make_parent(side_fd(worktree, side), note + 1);

	if (dir_fd < 0)
		return dir_fd;
	int slot = write_note(worktree->records_fd, note);

	if (slot < 0)
		return slot;
	int fd = open_beneath(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL, 0666);

	if (fd < 0) {
		unlinkat(worktree->records_fd, notes[slot], 0);
		return fd;
	}
	*lock = (struct lockfile){ .worktree = worktree, .slot = slot, .dir_fd = fd_take(&dir_fd), .fd = fd };
	snprintf(lock->name, sizeof(lock->name), "%s", name);
	return 0;
}

int lockfile_take(struct lockfile *lock, const struct worktree *worktree, enum side side, const char *path,
		  struct fault *fault)
{
	char note[PATH_MAX];
	int result = 0;

	snprintf(note, sizeof(note), "%d%s.lock", side, path);
	for (int waited_ms = 0; waited_ms < PATIENCE_MS; waited_ms += PAUSE_MS) {
		result = try_take(lock, worktree, side, note);
		/* Git removes empty folders of refs at any time. */
		if (result != -EEXIST && result != -ENOENT)
			break;
		usleep(PAUSE_MS * 1000);
	}
	if (result == -EEXIST) {
		fault_say(fault, -EBUSY, "another git process holds \"%s.lock\" in %s", path,
			  side == SIDE_BASE ? "the base" : "the context's repository");
		return fault_remedy(fault, "if none is running, remove that file");
	}
	return result < 0 ? fault_set(fault, result, "lock \"%s\"", path) : 0;
}

static void forget(struct lockfile *lock)
{
	unlinkat(TAKE(lock->worktree)->records_fd, notes[lock->slot], 0);
	fd_close(&lock->fd);
	fd_close(&lock->dir_fd);
}

int lockfile_commit(struct lockfile *lock, const void *data, size_t size, const struct timespec *modified,
		    struct fault *fault)
{
	char target[NAME_MAX + 1];
	int result = io_write_all(lock->fd, data, size);

	snprintf(target, sizeof(target), "%.*s", (int)(strlen(lock->name) - strlen(".lock")), lock->name);
	if (result < 0)
		return fault_set(fault, result, "write \"%s\"", lock->name);
	if ((!lock->skips_flush && fsync(lock->fd) < 0) ||
	    (modified && futimens(lock->fd, (struct timespec[]){ *modified, *modified }) < 0) ||
	    renameat(lock->dir_fd, lock->name, lock->dir_fd, target) < 0)
		return fault_set(fault, errno_result(-1), "replace \"%s\"", target);
	AUTO(close) int dir_fd = fd_take(&lock->dir_fd);

	forget(lock);
	if (!lock->skips_flush && fsync(dir_fd) < 0)
		return fault_set(fault, errno_result(-1), "flush \"%s\"", target);
	return 0;
}

void auto_lockfile_drop(struct lockfile *lock)
{
	if (!lock->worktree)
		return;
	unlinkat(lock->dir_fd, lock->name, 0);
	forget(lock);
}

static void remove_if_ours(int git_fd, const char *path, const struct stat *note)
{
	AUTO(close) int dir_fd = safe_open_parent(git_fd, path, O_PATH);
	struct stat status;

	if (dir_fd >= 0 && fstatat(dir_fd, basename(path), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	    status.st_mtime <= note->st_mtime + OURS_WITHIN_SECONDS)
		unlinkat(dir_fd, basename(path), 0);
}

void lockfiles_recover(const struct worktree *worktree)
{
	for (size_t slot = 0; slot < COUNT_OF(notes); slot++) {
		char note[PATH_MAX] = "";
		struct stat status;

		if (fstatat(worktree->records_fd, notes[slot], &status, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		if (readlinkat(worktree->records_fd, notes[slot], note, sizeof(note) - 1) > 1)
			remove_if_ours(side_fd(worktree, note[0] == '0' ? SIDE_BASE : SIDE_PRIVATE), note + 1,
				       &status);
		unlinkat(worktree->records_fd, notes[slot], 0);
	}
}
