#include "base/path.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "base/cleanup.h"
#include "build-info.h"

#define DOTS_TRIES_MAX 1000

static bool path_has_dots(const char *path)
{
	for (const char *at = path; (at = strstr(at, "..")); at++)
		if ((at == path || at[-1] == '/') && (!at[2] || at[2] == '/'))
			return true;
	return false;
}

int open_beneath(int dir_fd, const char *path, int flags, mode_t mode)
{
	bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
	struct open_how how = {
		.flags = (unsigned)flags | O_CLOEXEC | (flags & O_PATH ? 0 : O_NOCTTY),
		.mode = creates ? mode & 07777 : 0,
		.resolve = RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS,
	};
	int tries = 0, fd;

	/* Linux refuses a ".." if anything on the machine was renamed or mounted during the lookup. */
	do
		fd = errno_result(TEMP_FAILURE_RETRY(syscall(SYS_openat2, dir_fd, path, &how, sizeof(how))));
	while (fd == -EAGAIN && path_has_dots(path) && ++tries < DOTS_TRIES_MAX);
	return fd;
}

int path_make_dirs(const char *path, mode_t mode)
{
	AUTO(free) char *parent = NULL;
	char *slash;
	int r;

	if (mkdir(path, mode) == 0 || errno == EEXIST)
		return 0;
	if (errno != ENOENT)
		return -errno;
	parent = strdup(path);
	if (!parent)
		return -ENOMEM;
	slash = strrchr(parent, '/');
	if (!slash || slash == parent)
		return -ENOENT;
	*slash = 0;
	r = path_make_dirs(parent, slash[1] ? 0755 : mode);
	if (r < 0)
		return r;
	return mkdir(path, mode) == 0 || errno == EEXIST ? 0 : -errno;
}

const char *path_beneath(const char *path, const char *parent)
{
	size_t size = strcmp(parent, "/") == 0 ? 0 : strlen(parent);

	if (strncmp(path, parent, size) != 0)
		return NULL;
	if (path[size] == '/')
		return path + size + 1;
	return path[size] ? NULL : path + size;
}

char *path_join(const char *left, const char *right)
{
	char *path;

	return asprintf(&path, "%s/%s", strcmp(left, "/") == 0 ? "" : left, right) < 0 ? NULL : path;
}

bool path_search_next(const char **rest, const char *name, char ret[PATH_MAX])
{
	while (*rest) {
		const char *folder = *rest;
		int length = (int)strcspn(folder, ":");

		*rest = folder[length] ? folder + length + 1 : NULL;
		if (snprintf(ret, PATH_MAX, "%.*s/%s", length ?: 1, length ? folder : ".", name) < PATH_MAX)
			return true;
	}
	return false;
}

int path_open_command(const char *name)
{
	const char *rest = getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin";
	char path[PATH_MAX];

	while (path_search_next(&rest, name, path))
		if (path[0] == '/' && access(path, X_OK) == 0)
			return errno_result(open(path, O_PATH | O_CLOEXEC));
	return -ENOENT;
}

int path_find_program(const char *name, char **ret)
{
	static const char *const places[] = { ".", WORKFS_BIN_TO_LIBEXEC };
	char self[PATH_MAX];
	ssize_t size = readlink("/proc/self/exe", self, sizeof(self) - 1);
	char *slash = size > 0 ? memrchr(self, '/', size) : NULL;

	if (!slash)
		return -ENOENT;
	*slash = 0;
	for (size_t i = 0; i < COUNT_OF(places); i++) {
		AUTO(free) char *path = NULL;

		if (asprintf(&path, "%s/%s/%s", self, places[i], name) < 0) {
			path = NULL;
			return -ENOMEM;
		}
		if (access(path, X_OK) == 0) {
			*ret = TAKE(path);
			return 0;
		}
	}
	return -ENOENT;
}

void path_nearest(const char *path, char nearest[PATH_MAX])
{
	struct stat status;
	char *slash;

	snprintf(nearest, PATH_MAX, "%s", path);
	while (stat(nearest, &status) < 0 && errno == ENOENT && (slash = strrchr(nearest, '/')) && nearest[1])
		slash[slash == nearest] = 0;
}
