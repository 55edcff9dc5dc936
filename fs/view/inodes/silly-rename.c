#include "fs/view/inodes/silly-rename.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/log.h"
#include "fs/view/inodes/resolve.h"
#include "fs/view/inodes/stamp.h"
#include "fs/volume/storage.h"

#define PREFIX ".nfs"
#define INO_DIGITS 16
#define COUNTER_DIGITS 8
#define LIFETIME_S 86400
#define SWEEP_INTERVAL_US 1000000

static atomic_bool is_swept;
static _Atomic int64_t swept_us;

/* A folder that has been moved out of the way. */
struct aside {
	int dir_fd;
	char name[17];
};

static bool silly_rename_is_name(const char *name, uint64_t ino)
{
	char start[sizeof(PREFIX) + INO_DIGITS];
	size_t length = sizeof(start) - 1;

	if (strncmp(name, PREFIX, strlen(PREFIX)) != 0)
		return false;
	snprintf(start, sizeof(start), PREFIX "%016" PRIx64, ino);
	return strncmp(name, start, length) == 0 &&
	       strspn(name + length, "0123456789abcdef") == COUNTER_DIGITS && !name[length + COUNTER_DIGITS];
}

bool silly_rename_is_hidden(const struct view *view, const char *name, uint64_t ino)
{
	return !view->volume->is_local && silly_rename_is_name(name, ino);
}

uint64_t silly_rename_of_fd(int fd, uint64_t ino)
{
	char path[PATH_MAX];
	ssize_t size = readlink(FD_PATH(fd), path, sizeof(path) - 1);
	char *name;

	path[size < 0 ? 0 : size] = 0;
	name = strrchr(path, '/');
	if (!name)
		return 0;
	/* The kernel adds " (deleted)" to a name that it has dropped from its cache. */
	name[strcspn(name, " ")] = 0;
	return silly_rename_is_name(name + 1, ino) ? name_hash(NULL, name) | 1 : 0;
}

void silly_rename_expire(struct view *view, int dir_fd, const char *name)
{
	const char *setting = getenv("WORKFS_VIEW_LEFTOVER_S");
	time_t lifetime_s = setting ? strtol(setting, NULL, 10) : LIFETIME_S;
	struct backing backing;

	if (!view->read_only && backing_stat(view, dir_fd, name, &backing) == 0 &&
	    silly_rename_is_name(name, backing.st.st_ino) &&
	    stamp_now(view->volume).tv_sec - backing.st.st_ctim.tv_sec >= lifetime_s &&
	    unlinkat(dir_fd, name, 0) == 0)
		view->quota_methods.doubt(view->quota);
}

static bool holds_only_silly_names(int dir_fd, const char *name)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(dir_fd, name);
	struct dirent *entry;
	int r = -1;

	while (dir && (r = dir_next(dir, &entry)) > 0)
		if (entry->d_type == DT_DIR || !silly_rename_is_name(entry->d_name, entry->d_ino))
			return false;
	return r == 0;
}

static void auto_aside_clear(struct aside *aside)
{
	fd_close(&aside->dir_fd);
}

/* -ENOENT: it was empty by now, and has been swept. */
static int put_back(const struct aside *aside, int dir_fd, const char *name)
{
	int r = errno_result(renameat(aside->dir_fd, aside->name, dir_fd, name));
	struct fault fault;

	if (r < 0 && r != -ENOENT) {
		fault_set(&fault, r,
			  "move a folder back from \"" SILLY_RENAME_DIR "/%s\" in the context's state",
			  aside->name);
		log_fault(&fault);
	}
	return r;
}

static int set_aside(struct view *view, int dir_fd, const char *name, struct aside *ret)
{
	uint64_t random;

	if (view->volume->is_local || !holds_only_silly_names(dir_fd, name) ||
	    getrandom(&random, sizeof(random), 0) != sizeof(random))
		return -ENOTEMPTY;
	if (clock_steady_us() - swept_us >= SWEEP_INTERVAL_US)
		silly_rename_sweep(view);
	snprintf(ret->name, sizeof(ret->name), "%016" PRIx64, random);
	ret->dir_fd = storage_open_dir(view->volume, view->context->state_fd, SILLY_RENAME_DIR);
	if (ret->dir_fd < 0 || dir_move(dir_fd, name, ret->dir_fd, ret->name) < 0)
		return -ENOTEMPTY;
	is_swept = false;
	/* Another client may have put a file there since we looked. */
	if (holds_only_silly_names(ret->dir_fd, ret->name))
		return 0;
	return put_back(ret, dir_fd, name) == -ENOENT ? 0 : -ENOTEMPTY;
}

int silly_rename_rmdir(struct view *view, int dir_fd, const char *name)
{
	AUTO(aside_clear) struct aside aside = { .dir_fd = -1 };

	return set_aside(view, dir_fd, name, &aside);
}

int silly_rename_replace_dir(struct view *view, int dir_fd, const char *name, int to_fd, const char *to_name)
{
	AUTO(aside_clear) struct aside aside = { .dir_fd = -1 };
	int r = set_aside(view, to_fd, to_name, &aside);

	if (r < 0)
		return r;
	r = errno_result(renameat(dir_fd, name, to_fd, to_name));
	if (r < 0)
		put_back(&aside, to_fd, to_name);
	return r;
}

/* Removes nothing but silly names, since a process on another client may still have been working in there. */
static bool folder_sweep(struct view *view, int dir_fd, const char *name)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(dir_fd, name);
	struct dirent *entry;

	while (dir && dir_next(dir, &entry) > 0)
		silly_rename_expire(view, dirfd(dir), entry->d_name);
	if (unlinkat(dir_fd, name, AT_REMOVEDIR) < 0)
		return errno == ENOENT;
	view->quota_methods.doubt(view->quota);
	return true;
}

void silly_rename_sweep(struct view *view)
{
	AUTO(closedir) DIR *dir = NULL;
	struct dirent *entry;

	if (view->volume->is_local || view->read_only || atomic_exchange(&is_swept, true))
		return;
	storage_refresh(view->volume, view->context->state_fd);
	dir = dir_open_beneath(view->context->state_fd, SILLY_RENAME_DIR);
	while (dir && dir_next(dir, &entry) > 0)
		if (!folder_sweep(view, dirfd(dir), entry->d_name))
			is_swept = false;
	swept_us = clock_steady_us();
}
