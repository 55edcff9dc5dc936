#include "worktree/common/safe-file.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/refs.h"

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

int safe_write(int dir_fd, const char *path, const char *data, size_t size, struct fault *fault)
{
	const char *name = basename(path);
	AUTO(free) char *parent = strndup(path, name - path);
	AUTO(close) int parent_fd = -1;
	AUTO(close) int fd = -1;
	int r;

	parent_fd = parent ? safe_make_dir(dir_fd, parent, fault) : fault_set(fault, -ENOMEM, "write a file");
	if (parent_fd < 0)
		return parent_fd;
	unlinkat(parent_fd, DRAFT, 0);
	r = fd = open_beneath(parent_fd, DRAFT, O_WRONLY | O_CREAT | O_EXCL, 0666);
	r = r < 0 ? r : io_write_all(fd, data, size);
	r = r < 0 ? r : errno_result(close(fd_take(&fd)));
	r = r < 0 ? r : errno_result(renameat(parent_fd, DRAFT, parent_fd, name));
	if (r >= 0)
		return 0;
	unlinkat(parent_fd, DRAFT, 0);
	return fault_set(fault, r, "write \"%.300s\"", path);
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

int safe_read(int dir_fd, const char *path, size_t limit, char **ret, size_t *ret_size)
{
	int r = untrusted_read(dir_fd, path, limit, ret, ret_size, NULL);

	return r == -EISDIR ? -EINVAL : r;
}
