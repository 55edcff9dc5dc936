#include "tools/doctor/probe-dir.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/dir.h"
#include "base/io.h"
#include "base/path.h"
#include "base/tree.h"

#define PREFIX ".workfs-doctor."
#define RANDOM_DIGITS 16
#define STALE_SECONDS 3600
#define REMOVE_ATTEMPTS 100
#define REMOVE_PAUSE_US 10000

static bool is_probe_dir_name(const char *name)
{
	size_t size = strlen(PREFIX);

	return strncmp(name, PREFIX, size) == 0 && strspn(name + size, "0123456789abcdef") == RANDOM_DIGITS &&
	       !name[size + RANDOM_DIGITS];
}

/* The new folder tells the storage's own time, and whom it makes the owner of what we create. */
static void sweep(int parent_fd, int new_fd)
{
	AUTO(closedir) DIR *dir = dir_open(parent_fd);
	struct stat new, old;
	struct dirent *entry;
	struct fault ignored;

	if (!dir || fstat(new_fd, &new) < 0)
		return;
	while (dir_next(dir, &entry) > 0) {
		if (is_probe_dir_name(entry->d_name) &&
		    fstatat(parent_fd, entry->d_name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
		    S_ISDIR(old.st_mode) && old.st_uid == new.st_uid &&
		    old.st_mtime < new.st_mtime - STALE_SECONDS)
			tree_remove(parent_fd, entry->d_name, &ignored);
	}
}

int probe_dir_make(struct probe_dir *probe_dir, const char *parent, struct fault *fault)
{
	AUTO(close) int parent_fd = errno_result(open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	char random[RANDOM_DIGITS + 1];
	int r = parent_fd < 0 ? parent_fd : io_random_hex(random, sizeof(random));

	if (r >= 0) {
		snprintf(probe_dir->parent, sizeof(probe_dir->parent), "%s", parent);
		snprintf(probe_dir->name, sizeof(probe_dir->name), PREFIX "%s", random);
		r = errno_result(mkdirat(parent_fd, probe_dir->name, 0700));
	}
	if (r < 0) {
		probe_dir->name[0] = 0;
		return fault_set(fault, r, "make a folder in \"%s\"", parent);
	}
	r = open_beneath(parent_fd, probe_dir->name, O_RDONLY | O_DIRECTORY, 0);
	if (r < 0)
		return fault_set(fault, r, "open a new folder in \"%s\"", parent);
	sweep(parent_fd, r);
	return r;
}

int probe_dir_remove(struct probe_dir *probe_dir, struct fault *fault)
{
	AUTO(close) int parent_fd = -1;

	if (!probe_dir->name[0])
		return 0;
	parent_fd = open(probe_dir->parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (parent_fd < 0)
		return fault_set(fault, -errno, "open \"%s\"", probe_dir->parent);
	/* FUSE and NFS keep a removed file under another name until its close, which they finish later. */
	for (int attempt = 1; tree_remove(parent_fd, probe_dir->name, fault) < 0; attempt++) {
		if (attempt == REMOVE_ATTEMPTS)
			return fault_wrap(fault, "in \"%s\"", probe_dir->parent);
		usleep(REMOVE_PAUSE_US);
	}
	probe_dir->name[0] = 0;
	return 0;
}
