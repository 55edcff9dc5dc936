#include "fs/volume/storage.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/path.h"
#include "base/table.h"
#include "base/thread.h"

#define LOCK_PAUSE_MIN_US 1000
#define LOCK_PAUSE_MAX_US 32000
#define SMALL_FILE_MAX 4096
#define READ_TRIES 5

static void ask_server(int dir_fd)
{
	struct statx status;

	/* A failure shows in the lookup that follows. */
	statx(dir_fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_MTIME | STATX_CTIME, &status);
}

void storage_refresh(const struct volume *volume, int dir_fd)
{
	if (!volume->is_local)
		ask_server(dir_fd);
}

static void *refresh_run(void *dir_fd)
{
	ask_server(*(const int *)dir_fd);
	return NULL;
}

void storage_refresh_all(const struct volume *volume, const int *dir_fds, size_t count)
{
	if (!volume->is_local)
		thread_each(refresh_run, (void *)dir_fds, sizeof(*dir_fds), count);
}

void storage_refresh_path(int dir_fd, const char *path)
{
	AUTO(close) int fd = -1;
	char name[NAME_MAX + 1];

	ask_server(dir_fd);
	while (*path) {
		AUTO(close) __attribute__((unused)) int parent_fd = fd_take(&fd);
		int size = (int)strcspn(path, "/");

		snprintf(name, sizeof(name), "%.*s", size, path);
		dir_fd = fd = open_beneath(dir_fd, name, O_PATH | O_DIRECTORY, 0);
		if (fd < 0)
			return;
		ask_server(fd);
		path += size + (path[size] == '/');
	}
}

DIR *storage_list(const struct volume *volume, int dir_fd)
{
	storage_refresh(volume, dir_fd);
	return dir_open(dir_fd);
}

static int look_up(int dir_fd, const char *name, struct stat *ret)
{
	if (fstatat(dir_fd, name, ret, AT_SYMLINK_NOFOLLOW) == 0)
		return 1;
	return errno == ENOENT || errno == ESTALE ? 0 : errno_result(-1);
}

int storage_has(const struct volume *volume, int dir_fd, const char *name)
{
	struct stat status;

	storage_refresh(volume, dir_fd);
	return look_up(dir_fd, name, &status);
}

int storage_was_at(int dir_fd, const char *name, int fd)
{
	struct stat named, opened;
	int r = look_up(dir_fd, name, &named);

	if (r <= 0)
		return r;
	if (fstat(fd, &opened) < 0)
		return errno == ENOENT || errno == ESTALE ? 0 : errno_result(-1);
	return named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

int storage_is_at(const struct volume *volume, int dir_fd, const char *name, int fd)
{
	storage_refresh(volume, dir_fd);
	return storage_was_at(dir_fd, name, fd);
}

/*
 * NFS may still take the name for the file that it led to, but losing a name has changed that one's time.
 * Times without a fraction are too coarse to tell two files apart that had the same number.
 */
uint64_t storage_version(const struct volume *volume, int dir_fd, const char *name)
{
	struct statx status;

	if (statx(dir_fd, name, AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status) < 0 ||
	    !status.stx_ctime.tv_nsec || !status.stx_nlink)
		return 0;
	/* A local disk is quick enough to make two changes in one tick of its clock. */
	if (volume->is_local && time(NULL) - status.stx_ctime.tv_sec < 2)
		return 0;
	return file_hash(file_hash(status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec),
			 file_hash(status.stx_ino, status.stx_size));
}

int storage_open_dir(const struct volume *volume, int dir_fd, const char *name)
{
	int fd;

	storage_refresh(volume, dir_fd);
	fd = open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
	if (fd != -ENOENT)
		return fd;
	if (mkdirat(dir_fd, name, 0700) < 0 && errno != EEXIST)
		return errno_result(-1);
	storage_refresh(volume, dir_fd);
	return open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
}

/*
 * A network filesystem is asked again and again rather than left to wait: NFS's own wait backs off to 30 s,
 * and on ceph-fuse a wait that a kill interrupts can leave the lock taken until that client is unmounted.
 */
static void lock_pause(useconds_t *pause_us)
{
	usleep(*pause_us);
	*pause_us += *pause_us < LOCK_PAUSE_MAX_US ? *pause_us : 0;
}

int storage_lock_byte(const struct volume *volume, int fd, off_t byte)
{
	for (useconds_t pause_us = LOCK_PAUSE_MIN_US;;) {
		struct flock lock = { .l_type = F_WRLCK, .l_start = byte, .l_len = 1 };
		int r = errno_result(fcntl(fd, volume->is_local ? F_OFD_SETLKW : F_OFD_SETLK, &lock));

		if (r == -EAGAIN || r == -EACCES)
			lock_pause(&pause_us);
		else if (r != -EINTR)
			return r;
	}
}

int storage_flock(const struct volume *volume, int fd, int operation)
{
	for (useconds_t pause_us = LOCK_PAUSE_MIN_US;;) {
		int r = errno_result(flock(fd, volume->is_local ? operation : operation | LOCK_NB));

		if (r == -EWOULDBLOCK && !(operation & LOCK_NB))
			lock_pause(&pause_us);
		else if (r != -EINTR)
			return r;
	}
}

int storage_lock(const struct volume *volume, int dir_fd, const char *name, int operation)
{
	AUTO(close) int fd = open_beneath(dir_fd, name, O_RDWR | O_CREAT, 0600);
	int r;

	/* NFS grants an exclusive lock only on a file that is open for writing. */
	if (fd == -EROFS && (operation & LOCK_SH) && storage_has(volume, dir_fd, name) > 0)
		fd = open_beneath(dir_fd, name, O_RDONLY, 0);
	if (fd < 0)
		return fd == -ENOENT ? -ESTALE : fd;
	r = storage_flock(volume, fd, operation);
	if (r < 0)
		return r;
	r = storage_is_at(volume, dir_fd, name, fd);
	if (r <= 0)
		return r < 0 ? r : -ESTALE;
	return fd_take(&fd);
}

void auto_storage_unlock(int *fd)
{
	if (*fd >= 0)
		flock(*fd, LOCK_UN);
	fd_close(fd);
}

int storage_read_sized(const struct volume *volume, int dir_fd, const char *name, size_t limit, char **ret,
		       size_t *ret_size)
{
	int r = -ESTALE; /* another node replaced the file while we read it */

	for (int tries = 0; r == -ESTALE && tries < READ_TRIES; tries++) {
		AUTO(close) int fd = -1;

		storage_refresh(volume, dir_fd);
		fd = open_beneath(dir_fd, name, O_RDONLY | O_NONBLOCK, 0);
		r = fd < 0 ? fd : io_read_all(fd, limit, ret, ret_size);
	}
	return r;
}

int storage_read(const struct volume *volume, int dir_fd, const char *name, char **ret)
{
	return storage_read_sized(volume, dir_fd, name, SMALL_FILE_MAX, ret, &(size_t){ 0 });
}

int storage_rename_to_new(int from_fd, const char *from, int to_fd, const char *to)
{
	int r = errno_result(renameat2(from_fd, from, to_fd, to, RENAME_NOREPLACE));
	struct statx status;

	if (r != -EINVAL)
		return r;
	ask_server(to_fd);
	r = errno_result(statx(to_fd, to, AT_SYMLINK_NOFOLLOW | AT_STATX_FORCE_SYNC, STATX_TYPE, &status));
	if (r != -ENOENT)
		return r < 0 ? r : -EEXIST;
	return errno_result(renameat(from_fd, from, to_fd, to));
}
