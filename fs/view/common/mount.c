#include "fs/view/common/mount.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/path.h"
#include "base/program.h"

/* Holds a source and a path with every byte escaped. getmntent_r drops the rest of a longer line. */
#define LINE_SIZE (9 * PATH_MAX)

struct entry {
	struct entry *earlier;
	bool is_view, has_source;
	char path[];
};

static void table_free(struct entry *entry)
{
	for (struct entry *earlier; entry; entry = earlier) {
		earlier = entry->earlier;
		free(entry);
	}
}
DEFINE_AUTO(entry, table_free)

/* The mounts, latest first. has_source marks views with that source, or all views if it is NULL. */
static int table_read(const char *source, struct entry **ret, struct fault *fault)
{
	AUTO(table_free) struct entry *latest = NULL;
	AUTO(free) char *line = malloc(LINE_SIZE);
	FILE *file = line ? setmntent("/proc/self/mounts", "re") : NULL;
	struct mntent fields;
	int r = 0;

	if (!file)
		return fault_set(fault, -errno, "open \"/proc/self/mounts\"");
	while (getmntent_r(file, &fields, line, LINE_SIZE)) {
		size_t size = strlen(fields.mnt_dir) + 1;
		struct entry *entry = malloc(sizeof(*entry) + size);

		if (!entry) {
			r = -ENOMEM;
			break;
		}
		entry->earlier = latest;
		entry->is_view = strcmp(fields.mnt_type, "fuse." MOUNT_SUBTYPE) == 0;
		entry->has_source = entry->is_view && (!source || strcmp(fields.mnt_fsname, source) == 0);
		memcpy(entry->path, fields.mnt_dir, size);
		latest = entry;
	}
	if (ferror(file))
		r = -EIO;
	endmntent(file);
	if (r < 0)
		return fault_set(fault, r, "read \"/proc/self/mounts\"");
	*ret = TAKE(latest);
	return 0;
}

/* How many views of source are mounted at path. -EBUSY: some are, but the mount on top is not one of them. */
static int views_count(const char *path, const char *source, struct fault *fault)
{
	AUTO(table_free) struct entry *table = NULL;
	const struct entry *top = NULL;
	int count = 0;

	if (table_read(source, &table, fault) < 0)
		return fault->code;
	for (const struct entry *entry = table; entry; entry = entry->earlier) {
		if (strcmp(entry->path, path) != 0)
			continue;
		top = top ? top : entry;
		count += entry->has_source;
	}
	if (count > 0 && !top->has_source) {
		fault_say(fault, -EBUSY, "unmount \"%s\": another mount covers the view", path);
		return fault_remedy(fault, "unmount that one first");
	}
	return count;
}

/* Spells path as the mount table does, without touching its last component, whose server may hang. */
static char *path_resolve(const char *path)
{
	AUTO(free) char *for_folder = strdup(path);
	AUTO(free) char *for_name = strdup(path);
	AUTO(free) char *folder = for_folder && for_name ? realpath(dirname(for_folder), NULL) : NULL;

	return folder ? path_join(folder, basename(for_name)) : strdup(path);
}

bool mount_abort(int connections_fd, const char *path)
{
	AUTO(close) int fd = -1;
	struct statx status;
	char control[32];

	/* MNT_FORCE aborts the connection, but takes more privilege than unmounting does. */
	if (umount2(path, UMOUNT_NOFOLLOW | MNT_DETACH | MNT_FORCE) == 0)
		return true;
	/* This needs fusectl. Asking statx for no field keeps the question from the server. */
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_SYMLINK_NOFOLLOW, 0, &status) < 0 ||
	    status.stx_dev_major != 0)
		return false;
	snprintf(control, sizeof(control), "%u/abort", status.stx_dev_minor);
	fd = openat(connections_fd, control, O_WRONLY | O_CLOEXEC);
	if (fd >= 0)
		io_write_all(fd, "1", 1);
	return false;
}

static int fusermount_spawn(char *const argv[], int socket_fd, int error_fd, pid_t *ret)
{
	const struct program_fd fds[] = { { error_fd, STDERR_FILENO }, { socket_fd, 3 } };

	return program_start(argv[0], argv, (char *[]){ "LC_ALL=C", "_FUSE_COMMFD=3", NULL }, fds,
			     socket_fd < 0 ? 1 : 2, 0, ret);
}

int fusermount_run(char *const argv[], int socket_fd, struct fault *fault)
{
	AUTO(free) char *said = NULL;
	int ends[2], status = -1, r;
	size_t size = 0;
	pid_t pid = -1;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fault_set(fault, -errno, "make a pipe");
	r = fusermount_spawn(argv, socket_fd, ends[1], &pid);
	close(ends[1]);
	if (r == 0)
		io_read_all(ends[0], 2 * PATH_MAX, &said, &size);
	close(ends[0]);
	if (r < 0) {
		fault_set(fault, r, "run fusermount3");
		return fault_remedy(fault, "install the fuse3 package");
	}
	if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) == pid && status == 0)
		return 0;
	if (size == 0)
		return fault_say(fault, -EIO, "fusermount3 failed without a message");
	if (strstr(said, ": Device or resource busy\n"))
		return fault_say(fault, -EBUSY, "Device or resource busy");
	return fault_say(fault, -EPERM, "%.*s", (int)size - (said[size - 1] == '\n'), said);
}

/* flags are umount2's. */
static int top_unmount(const char *path, int flags, struct fault *fault)
{
	AUTO(close) int connections_fd = open(MOUNT_CONNECTIONS, O_PATH | O_DIRECTORY | O_CLOEXEC);
	char *argv[] = { "fusermount3", flags & MNT_DETACH ? "-uz" : "-u", "--", (char *)path, NULL };

	if (((flags & MNT_FORCE) && mount_abort(connections_fd, path)) ||
	    umount2(path, UMOUNT_NOFOLLOW | (flags & MNT_DETACH)) == 0)
		return 0;
	if (errno != EPERM)
		return fault_set(fault, -errno, "unmount \"%s\"", path);
	if (fusermount_run(argv, -1, fault) < 0)
		return fault_wrap(fault, "unmount \"%s\"", path);
	return 0;
}

static int view_unmount(const char *path, const char *source, int flags, struct fault *fault)
{
	int count = views_count(path, source, fault), left;
	struct fault attempt = { 0 }, recount;

	if (count <= 0)
		return count;
	if (top_unmount(path, flags, &attempt) == 0)
		return 1;
	/* Someone else may have come first. */
	left = views_count(path, source, &recount);
	if (left >= 0 && left < count)
		return 1;
	*fault = attempt;
	return fault->code;
}

static int path_unmount(const char *path, int flags, struct fault *fault)
{
	AUTO(free) char *resolved = path_resolve(path);

	if (!resolved)
		return fault_set(fault, -ENOMEM, "unmount \"%s\"", path);
	return view_unmount(resolved, NULL, flags, fault);
}

int mount_remove(const char *path, struct fault *fault)
{
	return path_unmount(path, MNT_DETACH | MNT_FORCE, fault);
}

int mount_detach(const char *path, struct fault *fault)
{
	return path_unmount(path, MNT_DETACH, fault);
}

int mount_remove_unused(const char *path, struct fault *fault)
{
	return path_unmount(path, 0, fault);
}

int mount_count(const char *path, const char *source, struct fault *fault)
{
	AUTO(free) char *resolved = path_resolve(path);

	return resolved ? views_count(resolved, source, fault)
			: fault_set(fault, -ENOMEM, "find \"%s\"", path);
}

int mount_remove_all(const char *source, bool (*is_kept)(const char *path, void *data), void *data,
		     struct fault *fault)
{
	AUTO(table_free) struct entry *table = NULL;
	int r = table_read(source, &table, fault);

	for (const struct entry *entry = table; entry; entry = entry->earlier) {
		if (entry->has_source && !is_kept(entry->path, data) &&
		    view_unmount(entry->path, source, MNT_DETACH | MNT_FORCE, fault) < 0)
			r = fault->code;
	}
	return r;
}
