#include "base/dir.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/path.h"

#define TEMP_FILE "replacement"

DIR *dir_adopt(int fd)
{
	DIR *dir = fd < 0 ? NULL : fdopendir(fd);

	if (fd < 0)
		errno = -fd;
	else if (!dir)
		fd_close(&fd);
	return dir;
}

DIR *dir_open(int dir_fd)
{
	return dir_adopt(errno_result(openat(dir_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)));
}

DIR *dir_open_beneath(int dir_fd, const char *path)
{
	return dir_adopt(open_beneath(dir_fd, path, O_RDONLY | O_DIRECTORY, 0));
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

int dir_move(int dir_fd, const char *name, int to_fd, const char *to_name)
{
	int r = errno_result(renameat(dir_fd, name, to_fd, to_name));

	if (r == -EACCES && dir_grant_access(dir_fd, name) == 0)
		r = errno_result(renameat(dir_fd, name, to_fd, to_name));
	return r;
}

int dir_prune(DIR *dir, time_t before_s)
{
	struct dirent *entry;
	struct stat status;
	int r;

	while ((r = dir_next(dir, &entry)) > 0)
		// NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): dir_next's errors are negative
		if (fstatat(dirfd(dir), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
		    status.st_mtime < before_s)
			unlinkat(dirfd(dir), entry->d_name, 0);
	return r;
}

static int file_fill(int fd, const struct file_content *content)
{
	const struct stat *like = content->like;
	int r = io_write_all(fd, content->data, content->size);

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
	return content->is_durable ? errno_result(fsync(fd)) : 0;
}

int file_create(int dir_fd, const char *name, const struct file_content *content)
{
	int fd = open_beneath(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL, content->mode), r;

	if (fd < 0)
		return fd;
	r = file_fill(fd, content);
	/* Network storage may report a failed write only now. */
	if (close(fd) < 0 && r >= 0)
		r = errno_result(-1);
	if (r < 0)
		unlinkat(dir_fd, name, 0);
	return r;
}

int file_put(int temp_dir_fd, const char *temp_name, int dir_fd, const char *name,
	     const struct file_content *content)
{
	int r = file_create(temp_dir_fd, temp_name, content);

	if (r == -EEXIST && unlinkat(temp_dir_fd, temp_name, 0) == 0)
		r = file_create(temp_dir_fd, temp_name, content);
	if (r < 0)
		return r;
	r = errno_result(renameat(temp_dir_fd, temp_name, dir_fd, name));
	if (r < 0)
		unlinkat(temp_dir_fd, temp_name, 0);
	return r;
}

int file_replace(int temp_dir_fd, int dir_fd, const char *name, const char *text, const struct stat *like)
{
	struct file_content content = { text, strlen(text), .mode = 0644, .like = like, .is_durable = true };

	return file_put(temp_dir_fd, TEMP_FILE, dir_fd, name, &content) ?: dir_sync(dir_fd);
}
