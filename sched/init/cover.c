#include "sched/init/cover.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "base/cleanup.h"
#include "base/dir.h"
#include "base/glob.h"
#include "base/path.h"

#define BLANK "/dev/masked"
#define SEARCH_NAMES_MAX 1000000

struct search {
	cover_visitor *visit;
	void *data;
	size_t names;
	char path[PATH_MAX];
};

static int search_from(struct search *search, size_t length, const char *pattern);

static int search_in(struct search *search, size_t length, const char *name, const char *pattern)
{
	size_t added = snprintf(search->path + length, PATH_MAX - length, "/%s", name);

	return length + added < PATH_MAX ? search_from(search, length + added, pattern) : 0;
}

/* Walking these would add most of a second to each job, /sys with many processors. A pattern must name them.
 */
static bool is_system_folder(const char *name)
{
	static const char *const names[] = { "usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "sys" };

	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (!strcmp(name, names[i]))
			return true;
	return false;
}

static bool is_folder(DIR *folder, const struct dirent *entry)
{
	struct stat status;

	if (entry->d_type != DT_UNKNOWN)
		return entry->d_type == DT_DIR;
	return fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	       S_ISDIR(status.st_mode);
}

/* On these filesystems each subfolder adds a link. That saves listing dpkg's thousands of files. */
static bool lacks_subfolders(const char *path)
{
	struct statfs files;
	struct stat status;

	return stat(path, &status) == 0 && status.st_nlink == 2 && statfs(path, &files) == 0 &&
	       (files.f_type == EXT4_SUPER_MAGIC || files.f_type == XFS_SUPER_MAGIC ||
		files.f_type == TMPFS_MAGIC || files.f_type == SYSFS_MAGIC);
}

/* pattern begins with part, and rest follows that. */
static int search_listing(struct search *search, size_t length, const char *part, const char *pattern,
			  const char *rest)
{
	AUTO(closedir) DIR *folder = opendir(length ? search->path : "/");
	bool is_deep = !strcmp(part, "**");
	int result = 0, listed = 0;

	if (!folder)
		return cover_is_unreachable(errno) ? 0 : -errno;
	for (struct dirent *entry; !result && (listed = dir_next(folder, &entry)) > 0;) {
		const char *name = entry->d_name;

		if (++search->names > SEARCH_NAMES_MAX)
			return -E2BIG;
		if (!is_deep && glob_matches(part, name) && (!*rest || entry->d_type != DT_REG))
			result = search_in(search, length, name, rest);
		else if (is_deep && is_folder(folder, entry) && (length || !*rest || !is_system_folder(name)))
			result = search_in(search, length, name, pattern);
	}
	return listed < 0 && !cover_is_unreachable(-listed) ? listed : result;
}

/* The first length bytes of search->path are where it has got to. */
static int search_from(struct search *search, size_t length, const char *pattern)
{
	AUTO(free) char *part = NULL;
	const char *rest;

	search->path[length] = 0;
	pattern += strspn(pattern, "/");
	if (!*pattern)
		return length ? search->visit(search->path, search->data) : 0;
	part = strndup(pattern, strcspn(pattern, "/"));
	if (!part)
		return -ENOMEM;
	rest = pattern + strlen(part);
	rest += strspn(rest, "/");
	if (!strpbrk(part, "*?[\\"))
		return search_in(search, length, part, rest);
	if (!strcmp(part, "**")) {
		int result = search_from(search, length, rest);

		/* A folder stands for all that is in it. */
		if (result < 0 || (length && !*rest))
			return result;
		search->path[length] = 0;
		if (length && lacks_subfolders(search->path))
			return 0;
	}
	return search_listing(search, length, part, pattern, rest);
}

int cover_search(const char *folder, const char *pattern, cover_visitor *visit, void *data)
{
	struct search search = { .visit = visit, .data = data };
	size_t length = snprintf(search.path, PATH_MAX, "%s", strcmp(folder, "/") ? folder : "");

	return length < PATH_MAX ? search_from(&search, length, pattern) : 0;
}

int cover_name(const char *path)
{
	AUTO(close) int fd = -1;
	struct stat status, blank;

	if (lstat(path, &status) < 0)
		return cover_is_unreachable(errno) ? 0 : -errno;
	/* It can be entered, since the volume may lie beneath it. */
	if (S_ISDIR(status.st_mode))
		return errno_result(mount("tmpfs", path, "tmpfs", MS_NOSUID | MS_NODEV, "mode=111"));
	if ((mknod(BLANK, S_IFREG, 0) < 0 && errno != EEXIST) || lstat(BLANK, &blank) < 0)
		return -errno;
	/* A second cover would make a mount point of the blank itself, which could then not be removed. */
	if (status.st_dev == blank.st_dev && status.st_ino == blank.st_ino)
		return 0;
	fd = errno_result(open_tree(AT_FDCWD, BLANK, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
	return fd < 0 ? fd : errno_result(move_mount(fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH));
}

static int cover_destination(const char *path, void *data)
{
	char real[PATH_MAX];

	(void)data;
	/* Most of what a search tries is not there, and realpath takes a call for each name. */
	if (stat(path, &(struct stat){ 0 }) < 0 || !realpath(path, real))
		return cover_is_unreachable(errno) ? 0 : -errno;
	/* These are the job's own. */
	if (!strcmp(real, "/") || path_beneath(real, "/dev") || path_beneath(real, "/proc"))
		return 0;
	return cover_name(real);
}

int cover_matches(const char *folder, const char *pattern)
{
	return cover_search(folder, pattern, cover_destination, NULL);
}

int cover_finish(void)
{
	return unlink(BLANK) < 0 && errno != ENOENT ? -errno : 0;
}
