#include "base/dir.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/path.h"

#define TEMP_FILE "replacement"

DIR *dir_open(int dir_fd)
{
	AUTO(close) int fd = openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (dir)
		fd_take(&fd);
	return dir;
}

int dir_next(DIR *dir, struct dirent **ret)
{
	struct dirent *entry;

	do {
		errno = 0;
		entry = readdir(dir);
		if (!entry)
			return errno > 0 ? -errno : 0;
	} while (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."));
	*ret = entry;
	return 1;
}

int dir_sync(int dir_fd)
{
	/* EINVAL: this filesystem has no such step. */
	return fsync(dir_fd) == 0 || errno == EINVAL ? 0 : errno_result(-1);
}

int dir_grant_access(int dir_fd, const char *name)
{
	struct stat status;

	if (fstatat(dir_fd, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
		return errno_result(-1);
	if (!S_ISDIR(status.st_mode))
		return -ENOTDIR;
	if ((status.st_mode & S_IRWXU) == S_IRWXU)
		return 0;
	return errno_result(
		fchmodat(dir_fd, name, (status.st_mode & ALLPERMS) | S_IRWXU, AT_SYMLINK_NOFOLLOW));
}

static int write_temp(int dir_fd, const char *text, const struct stat *like)
{
	AUTO(close) int fd = open_beneath(dir_fd, TEMP_FILE, O_WRONLY | O_CREAT | O_EXCL, 0644);
	int r;

	if (fd == -EEXIST && unlinkat(dir_fd, TEMP_FILE, 0) == 0)
		fd = open_beneath(dir_fd, TEMP_FILE, O_WRONLY | O_CREAT | O_EXCL, 0644);
	if (fd < 0)
		return fd;
	r = io_write_all(fd, text, strlen(text));
	if (r < 0)
		return r;
	if (like) {
		/* Root squash and ordinary users can't give a file away, but may keep its group. */
		if (fchown(fd, like->st_uid, like->st_gid) < 0 && fchown(fd, (uid_t)-1, like->st_gid) < 0 &&
		    errno == EIO)
			return -EIO;
		if (fchmod(fd, like->st_mode & ACCESSPERMS) < 0 && errno != EPERM)
			return errno_result(-1);
	}
	return errno_result(fsync(fd));
}

int file_replace(int temp_dir_fd, int dir_fd, const char *name, const char *text, const struct stat *like)
{
	int r = write_temp(temp_dir_fd, text, like);

	if (r >= 0)
		r = errno_result(renameat(temp_dir_fd, TEMP_FILE, dir_fd, name));
	if (r < 0) {
		unlinkat(temp_dir_fd, TEMP_FILE, 0);
		return r;
	}
	return dir_sync(dir_fd);
}
