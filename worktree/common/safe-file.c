#include "worktree/common/safe-file.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/path.h"

/* Git passes over names that end like this. */
#define DRAFT "workfs-draft.lock"

static int open_or_make(int dir_fd, const char *name)
{
	int r = dir_grant_access(dir_fd, name);

	if (r == -ENOENT && mkdirat(dir_fd, name, 0777) < 0 && errno != EEXIST)
		return -errno;
	return r == -ENOTDIR ? r : open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
}

int safe_make_dir(int dir_fd, const char *path, struct fault *fault)
{
	AUTO(free) char *copy = strdup(path);
	AUTO(close) int fd = copy ? open_beneath(dir_fd, ".", O_RDONLY | O_DIRECTORY, 0) : -ENOMEM;
	char *rest = NULL;

	for (char *name = copy ? strtok_r(copy, "/", &rest) : NULL; name && fd >= 0;
	     name = strtok_r(NULL, "/", &rest)) {
		AUTO(close) int parent_fd = fd;

		fd = open_or_make(parent_fd, name);
	}
	return fd < 0 ? fault_set(fault, fd, "make the folder \"%.300s\"", path) : fd_take(&fd);
}

int safe_make_dir_for(int dir_fd, const char *path, struct fault *fault)
{
	AUTO(free) char *parent = strndup(path, basename(path) - path);

	return parent ? safe_make_dir(dir_fd, parent, fault) : fault_set(fault, -ENOMEM, "make a folder");
}

int safe_write(int dir_fd, const char *path, const char *data, size_t size, struct fault *fault)
{
	AUTO(close) int fd = safe_make_dir_for(dir_fd, path, fault);

	if (fd < 0)
		return fd;
	int r = file_put(fd, DRAFT, fd, basename(path), &(struct file_content){ data, size, .mode = 0666 });

	return r < 0 ? fault_set(fault, r, "write \"%.300s\"", path) : 0;
}

int safe_printf(int dir_fd, const char *path, struct fault *fault, const char *format, ...)
{
	va_list arguments;
	char *text;
	int r;

	va_start(arguments, format);
	r = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (r < 0)
		return fault_set(fault, -ENOMEM, "write \"%.300s\"", path);
	r = safe_write(dir_fd, path, text, r, fault);
	free(text);
	return r;
}

int safe_open_parent(int dir_fd, const char *path, int flags)
{
	AUTO(free) char *parent = strndup(path, basename(path) - path);

	return parent ? open_beneath(dir_fd, *parent ? parent : ".", flags | O_DIRECTORY, 0) : -ENOMEM;
}

mode_t safe_type(int dir_fd, const char *path)
{
	AUTO(close) int fd = open_beneath(dir_fd, path, O_PATH | O_NOFOLLOW, 0);
	struct stat status;

	return fd >= 0 && fstat(fd, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

bool safe_has_entries(int dir_fd, const char *path, const char *but)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(dir_fd, path);
	struct dirent *entry;
	int r;

	if (!dir)
		return errno != ENOENT;
	do
		r = dir_next(dir, &entry);
	while (r > 0 && but && strcmp(entry->d_name, but) == 0);
	return r != 0;
}

/* -EISDIR or -EINVAL: it is a folder, or of another type. */
static int open_regular(int dir_fd, const char *path, struct stat *ret)
{
	AUTO(close) int fd = open_beneath(dir_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);

	if (fd < 0)
		return fd == -ENXIO ? -EINVAL : fd;
	if (fstat(fd, ret) < 0)
		return errno_result(-1);
	if (S_ISDIR(ret->st_mode))
		return -EISDIR;
	return S_ISREG(ret->st_mode) ? fd_take(&fd) : -EINVAL;
}

int safe_open(int dir_fd, const char *path, int64_t *ret_size)
{
	struct stat status = { 0 };
	int fd = open_regular(dir_fd, path, &status);

	if (fd >= 0 && ret_size)
		*ret_size = status.st_size;
	return safe_is_no_file(fd) ? -ENOENT : fd;
}

int safe_read_stat(int dir_fd, const char *path, size_t limit, char **ret, size_t *ret_size,
		   struct stat *ret_stat)
{
	struct stat status = { 0 };
	AUTO(close) int fd = open_regular(dir_fd, path, &status);

	if (fd < 0)
		return fd;
	if ((uint64_t)status.st_size > limit)
		return -EFBIG;
	if (ret_stat)
		*ret_stat = status;
	return io_read_all(fd, limit, ret, ret_size);
}

int safe_read(int dir_fd, const char *path, size_t limit, char **ret, size_t *ret_size)
{
	int r = safe_read_stat(dir_fd, path, limit, ret, ret_size, NULL);

	return r == -EISDIR ? -EINVAL : r;
}

int safe_make_parent(int dir_fd, const char *path)
{
	AUTO(close) int fd = open_beneath(dir_fd, ".", O_RDONLY | O_DIRECTORY, 0);

	for (const char *slash; fd >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
		AUTO(close) int parent_fd = fd_take(&fd);
		char name[NAME_MAX + 1];

		if (slash - path > NAME_MAX)
			return -ENAMETOOLONG;
		snprintf(name, sizeof(name), "%.*s", (int)(slash - path), path);
		fd = open_beneath(parent_fd, name, O_RDONLY | O_DIRECTORY, 0);
		if (fd != -ENOENT)
			continue;
		if ((mkdirat(parent_fd, name, 0777) < 0 && errno != EEXIST) || fsync(parent_fd) < 0)
			return errno_result(-1);
		fd = open_beneath(parent_fd, name, O_RDONLY | O_DIRECTORY, 0);
	}
	return fd_take(&fd);
}

void safe_prune_parents(int dir_fd, const char *path, int kept)
{
	AUTO(free) char *copy = strdup(path);
	int depth = 0;

	for (const char *at = path; *at; at++)
		depth += *at == '/';
	for (; copy && depth > kept; depth--) {
		*strrchr(copy, '/') = 0;
		if (safe_unlink(dir_fd, copy, AT_REMOVEDIR) < 0)
			return;
	}
}

int safe_unlink(int dir_fd, const char *path, int flags)
{
	AUTO(close) int fd = safe_open_parent(dir_fd, path, O_PATH);

	return fd < 0 ? fd : errno_result(unlinkat(fd, basename(path), flags));
}
