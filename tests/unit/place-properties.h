/*
 * File tools resolve a path as the kernel does for a job, and never leave the view. The unit test and the
 * fuzz target share this check.
 *
 * A plain folder stands for a job's root, with the volume at /v and the context at /v/c. Its /tmp is a copy
 * of scratch, where a job has a mount. Everything else is a file, so no path comes back in from outside.
 */
#pragma once

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>

#include "base/path.h"
#include "sched/files/place.h"

#define STAGE_VOLUME "/v"
#define STAGE_CONTEXT "/v/c"
#define STAGE_SCRATCH "/v/c/.scratch"
#define STAGE_REPOS "/v/.repos"

static inline bool stage_fill(int root_fd, const char *folder)
{
	static const char *const links[][2] = {
		{ "a", "/v/c/d" }, { "b", "f" },    { "g", "/v/.repos" }, { "k", "d/d/" },
		{ "l", "l" },      { "m", "none" }, { "p", "../o" },      { "r", "/" },
		{ "s", "." },      { "t", "/tmp" }, { "u", ".." },        { "x", "/e" },
	};
	AUTO(close) int fd = mkdirat(root_fd, folder, 0755) ? -1 : open_beneath(root_fd, folder, O_PATH, 0);
	bool is_made = fd >= 0 && mknodat(fd, "f", S_IFREG | 0644, 0) == 0;

	for (size_t i = 0; is_made && i < COUNT_OF(links); i++)
		is_made = symlinkat(links[i][1], fd, links[i][0]) == 0;
	return is_made;
}

/* root_fd is an empty folder. */
static inline bool stage_make(int root_fd)
{
	static const char *const tops[] = { "v/c", "v/c/.scratch", "v/.repos", "tmp" };
	static const char *const inner[] = { "", "/d", "/d/d" };
	bool is_made = mkdirat(root_fd, "v", 0755) == 0 && mknodat(root_fd, "e", S_IFREG | 0644, 0) == 0 &&
		       mknodat(root_fd, "v/o", S_IFREG | 0644, 0) == 0;

	for (size_t i = 0; is_made && i < COUNT_OF(tops) * COUNT_OF(inner); i++) {
		char folder[32];

		snprintf(folder, sizeof(folder), "%s%s", tops[i / COUNT_OF(inner)],
			 inner[i % COUNT_OF(inner)]);
		is_made = stage_fill(root_fd, folder);
	}
	return is_made;
}

static inline size_t descriptor_name(int fd, char ret[PATH_MAX])
{
	char link[32];
	ssize_t size;

	snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
	size = readlink(link, ret, PATH_MAX - 1);
	size = size < 0 ? 0 : size;
	ret[size] = 0;
	return size;
}

/* Where the kernel takes a job that starts in the context. */
static inline int kernel_find(int root_fd, const char *path, bool follows, char ret[PATH_MAX])
{
	struct open_how how = { .flags = O_PATH | O_CLOEXEC | (follows ? 0 : O_NOFOLLOW),
				.resolve = RESOLVE_IN_ROOT };
	const char *in_home = path_beneath(path, "~") ? path + 1 : NULL;
	AUTO(free)
	char *whole = path[0] == '/'
			      ? strdup(path)
			      : path_join(in_home ? STAGE_CONTEXT "/.home" : STAGE_CONTEXT, in_home ?: path);
	AUTO(close) int fd = -EAGAIN;
	char found[PATH_MAX];
	size_t root_size = descriptor_name(root_fd, found);

	/* Any rename or mount on the machine can disturb a "..". */
	while (fd == -EAGAIN)
		fd = errno_result((int)syscall(SYS_openat2, root_fd, whole, &how, sizeof(how)));
	if (fd < 0)
		return fd;
	snprintf(ret, PATH_MAX, "%s", descriptor_name(fd, found) > root_size ? found + root_size : "/");
	return 0;
}

static inline bool stage_is_in_view(const char *path)
{
	return path_beneath(path, STAGE_CONTEXT) || path_beneath(path, STAGE_REPOS) ||
	       path_beneath(path, "/tmp");
}

static inline bool place_is_at(int root_fd, const struct place *place, const char *path)
{
	bool is_in_tmp = path_beneath(path, "/tmp");
	char stored[PATH_MAX + sizeof(STAGE_SCRATCH)];
	struct stat expected, named;

	snprintf(stored, sizeof(stored), "%s%s", is_in_tmp ? STAGE_SCRATCH : "",
		 path + (is_in_tmp ? strlen("/tmp") : 0));
	return place->exists && strcmp(place->path, path) == 0 &&
	       fstatat(root_fd, stored + 1, &expected, AT_SYMLINK_NOFOLLOW) == 0 &&
	       fstatat(place->dir_fd, place->name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
	       named.st_ino == expected.st_ino && place->st.st_ino == expected.st_ino;
}

/* *ret is the result of place_find. */
static inline bool place_agrees_with_kernel(int root_fd, const char *path, bool follows, int *ret)
{
	AUTO(close) int volume_fd = open_beneath(root_fd, &STAGE_VOLUME[1], O_PATH, 0);
	struct file_op op = { .volume_path = STAGE_VOLUME, .request.context = "c", .root_fd = volume_fd };
	AUTO(place_close) struct place place = PLACE_NONE;
	size_t size = strlen(path);
	char found[PATH_MAX] = "";
	int expected = kernel_find(root_fd, path, follows, found);

	*ret = place_find(&op, path, follows ? PLACE_FOLLOW : 0, &place);
	if (*ret == -EACCES)
		return expected < 0 || !stage_is_in_view(found);
	/* As rename and rmdir do, it refuses "link/" where open would follow the link. */
	if (*ret == -ENOTDIR && !follows && size > 0 && path[size - 1] == '/' && S_ISLNK(place.st.st_mode))
		return true;
	if (*ret < 0)
		return *ret == expected;
	return expected == 0 && stage_is_in_view(found) && place_is_at(root_fd, &place, found);
}
