#include "tools/doctor/probe-volume.h"

#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define MIB (UINT64_C(1) << 20)
#define ROOM_MIN_BYTES MIB
#define ROOM_MIN_INODES 32
#define ROOM_LOW_BYTES (100 * MIB)
#define ROOM_LOW_INODES 1000
#define ROOM_REMEDY "enlarge the volume, or delete contexts"
#define NAME_SIZE 17

/* All that the storage functions ask of a volume is whether it is local. */
static const struct volume shared = { .is_local = false };

int probe_format(const char *path, struct fault *fault)
{
	AUTO(close) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO(volume_close) struct volume *volume = NULL;
	AUTO(close) int state_fd = -1;

	if (fd < 0 && errno == ENOENT)
		return verdict_say(fault, VERDICT_PASSED, "a new volume");
	if (fd < 0)
		return fault_set(fault, -errno, "open \"%s\"", path);
	storage_refresh(&shared, fd);
	state_fd = open_beneath(fd, STATE_DIR, O_RDONLY | O_DIRECTORY, 0);
	if (state_fd == -ENOENT || (state_fd >= 0 && storage_has(&shared, state_fd, "format") == 0))
		return verdict_say(fault, VERDICT_PASSED, "a new volume");
	if (volume_open(path, &volume, fault) < 0 || volume_check_case(volume, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "one that this workfs knows");
}

int probe_room(const char *path, struct fault *fault)
{
	struct statvfs status;
	uint64_t bytes, inodes;

	if (statvfs(path, &status) < 0)
		return fault_set(fault, -errno, "ask how much of \"%s\" is free", path);
	if (status.f_blocks == 0)
		return verdict_say(fault, VERDICT_NOT_TRIED, "the filesystem gives no size");
	bytes = (uint64_t)status.f_bavail * status.f_frsize;
	/* CephFS counts the inodes in use, and btrfs none. Neither has a limit. */
	inodes = status.f_files == 0 ? UINT64_MAX : status.f_favail;
	if (inodes < ROOM_LOW_INODES)
		verdict_say(fault, VERDICT_PASSED, "%ju MiB and %ju inodes are free",
			    (uintmax_t)(bytes / MIB), (uintmax_t)inodes);
	else
		verdict_say(fault, VERDICT_PASSED, "%ju MiB are free", (uintmax_t)(bytes / MIB));
	if (bytes >= ROOM_LOW_BYTES && inodes >= ROOM_LOW_INODES)
		return VERDICT_PASSED;
	fault_remedy(fault, ROOM_REMEDY);
	if (bytes >= ROOM_MIN_BYTES && inodes >= ROOM_MIN_INODES)
		return VERDICT_WARNING;
	fault->code = -ENOSPC;
	return fault->code;
}

static int text_write(int dir_fd, const char *name, const char *text, struct fault *fault)
{
	int r = file_replace(dir_fd, dir_fd, name, text, NULL);

	return r < 0 ? fault_set(fault, r, "write a file, flush it and rename it") : 0;
}

static int text_expect(int dir_fd, const char *name, const char *expected, const char *what,
		       struct fault *fault)
{
	AUTO(free) char *text = NULL;
	int r = storage_read(&shared, dir_fd, name, &text);

	if (r < 0)
		return fault_set(fault, r, "read %s", what);
	return strcmp(text, expected) == 0 ? 0 : fault_say(fault, -EIO, "%s has the wrong content", what);
}

static int write_explain(struct fault *fault)
{
	if (fault->code == -EROFS)
		return fault_remedy(fault, "mount the volume read-write");
	if (fault->code == -ENOSPC || fault->code == -EDQUOT)
		return fault_remedy(fault, ROOM_REMEDY);
	if (fault->code == -EACCES || fault->code == -EPERM)
		return fault_remedy(fault, "let user %u write to the volume, or run as its owner", geteuid());
	return fault->code;
}

int probe_write(const char *path, struct probe_dir *probe_dir, int *ret_fd, struct fault *fault)
{
	AUTO(free) char *state = path_join(path, STATE_DIR);
	AUTO(close) int fd = -1;
	struct stat status;

	/* Contexts are made in the root. */
	if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) < 0) {
		fault_set(fault, -errno, "write to \"%s\"", path);
		return write_explain(fault);
	}
	fd = probe_dir_make(probe_dir,
			    state && lstat(state, &status) == 0 && S_ISDIR(status.st_mode) ? state : path,
			    fault);
	if (fd < 0 || text_write(fd, "written", "text", fault) < 0 ||
	    text_expect(fd, "written", "text", "a new file", fault) < 0)
		return write_explain(fault);
	*ret_fd = fd_take(&fd);
	return verdict_say(fault, VERDICT_PASSED, "wrote, flushed and read a file");
}

static int folder_enter(int *fd, const char *name)
{
	AUTO(close) int parent_fd = fd_take(fd);

	storage_refresh(&shared, parent_fd);
	*fd = open_beneath(parent_fd, name, O_RDONLY | O_DIRECTORY, 0);
	return *fd;
}

int probe_second_mount(const char *path, const struct probe_dir *probe_dir, const char *second_path,
		       int *ret_fd, struct fault *fault)
{
	AUTO(close) int fd = open(second_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct stat first, second;

	if (fd < 0 || fstat(fd, &second) < 0)
		return fault_set(fault, -errno, "open \"%s\"", second_path);
	if (stat(path, &first) < 0)
		return fault_set(fault, -errno, "look at \"%s\"", path);
	if ((strcmp(probe_dir->parent, path) != 0 && folder_enter(&fd, STATE_DIR) < 0) ||
	    folder_enter(&fd, probe_dir->name) < 0)
		return fault_set(fault, fd, "find in \"%s\" a folder just made on the volume", second_path);
	*ret_fd = fd_take(&fd);
	if (first.st_dev != second.st_dev)
		return verdict_say(fault, VERDICT_PASSED, "\"%s\" is the same volume", second_path);
	verdict_say(
		fault, VERDICT_WARNING,
		"the kernel serves both as one filesystem, so what follows says nothing of other machines");
	fault_remedy(fault, "mount the volume again as a separate client; for NFS, with nosharecache");
	return VERDICT_WARNING;
}

static int name_draw(char name[NAME_SIZE], struct fault *fault)
{
	int r = io_random_hex(name, NAME_SIZE);

	return r < 0 ? fault_set(fault, r, "draw a file's name") : 0;
}

/* Runs one direction of a trial and then, between two mounts, the other. */
static int both_ways(int (*trial)(int, int, const char *, struct fault *), int here_fd, int there_fd,
		     struct fault *fault)
{
	char name[NAME_SIZE];

	if (name_draw(name, fault) < 0 || trial(here_fd, there_fd, name, fault) < 0)
		return fault->code;
	if (here_fd != there_fd && (name_draw(name, fault) < 0 || trial(there_fd, here_fd, name, fault) < 0))
		return fault->code;
	return 0;
}

static int refusal_expect(int r, const char *what, struct fault *fault)
{
	if (r >= 0)
		return fault_say(fault, -ENOLCK, "%s was granted while another was held", what);
	return r == -EWOULDBLOCK || r == -EACCES ? 0 : fault_set(fault, r, "try %s", what);
}

static int flock_try(int dir_fd, const char *name, int operation)
{
	AUTO(storage_unlock) int fd = -1;

	storage_refresh(&shared, dir_fd);
	fd = storage_lock(&shared, dir_fd, name, operation | LOCK_NB);
	return fd < 0 ? fd : 0;
}

static int flock_trial(int here_fd, int there_fd, const char *name, struct fault *fault)
{
	AUTO(storage_unlock) int fd = storage_lock(&shared, here_fd, name, LOCK_EX | LOCK_NB);
	int r;

	if (fd < 0)
		return fault_set(fault, fd, "take a flock");
	if (refusal_expect(flock_try(there_fd, name, LOCK_EX), "a flock", fault) < 0 ||
	    refusal_expect(flock_try(there_fd, name, LOCK_SH), "a shared flock", fault) < 0)
		return fault->code;
	auto_storage_unlock(&fd);
	r = flock_try(there_fd, name, LOCK_EX);
	return r < 0 ? fault_set(fault, r, "take a flock that was released") : 0;
}

int probe_flock(int here_fd, int there_fd, struct fault *fault)
{
	if (both_ways(flock_trial, here_fd, there_fd, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "excludes until released");
}

static int record_set(int fd, short type)
{
	return errno_result(fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = type, .l_len = 1 }));
}

static int record_trial(int here_fd, int there_fd, const char *name, struct fault *fault)
{
	AUTO(close) int holder = open_beneath(here_fd, name, O_RDWR | O_CREAT, 0600);
	AUTO(close) int rival = -1;
	int r = holder < 0 ? holder : record_set(holder, F_WRLCK);

	if (r < 0)
		return fault_set(fault, r, "take a record lock");
	storage_refresh(&shared, there_fd);
	rival = open_beneath(there_fd, name, O_RDWR, 0);
	if (rival < 0)
		return fault_set(fault, rival, "open a locked file");
	if (refusal_expect(record_set(rival, F_WRLCK), "a record lock", fault) < 0)
		return fault->code;
	r = record_set(holder, F_UNLCK);
	r = r ?: record_set(rival, F_WRLCK);
	r = r ?: record_set(rival, F_UNLCK);
	return r < 0 ? fault_set(fault, r, "take a record lock that was released") : 0;
}

int probe_record_locks(int here_fd, int there_fd, struct fault *fault)
{
	if (both_ways(record_trial, here_fd, there_fd, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "exclude until released");
}

static int file_make(int dir_fd, const char *name)
{
	AUTO(close) int fd = open_beneath(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL, 0600);

	return fd < 0 ? fd : 0;
}

/* Looking first leaves a cached "missing", which must not be believed afterwards. */
static int absence_expect(int dir_fd, const char *name, const char *what, struct fault *fault)
{
	int r = storage_has(&shared, dir_fd, name);

	if (r < 0)
		return fault_set(fault, r, "look for %s", what);
	return r == 0 ? 0 : fault_say(fault, -EEXIST, "%s still shows", what);
}

static int create_trial(int here_fd, int there_fd, const char *name, struct fault *fault)
{
	int r;

	if (absence_expect(there_fd, name, "a file that was never made", fault) < 0)
		return fault->code;
	r = file_make(here_fd, name);
	if (r < 0)
		return fault_set(fault, r, "create a file with O_EXCL");
	r = file_make(there_fd, name);
	if (r == 0)
		return fault_say(fault, -EIO, "O_EXCL created one file twice");
	return r == -EEXIST ? 0 : fault_set(fault, r, "create a file again with O_EXCL");
}

int probe_exclusive_create(int here_fd, int there_fd, struct fault *fault)
{
	if (both_ways(create_trial, here_fd, there_fd, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED, "O_EXCL refuses a file that exists");
}

static int visibility_trial(int here_fd, int there_fd, const char *name, struct fault *fault)
{
	if (absence_expect(there_fd, name, "a file that was never made", fault) < 0 ||
	    text_write(here_fd, name, "old", fault) < 0 ||
	    text_expect(there_fd, name, "old", "a file that the other mount made", fault) < 0 ||
	    text_write(here_fd, name, "newer", fault) < 0 ||
	    text_expect(there_fd, name, "newer", "a file that the other mount replaced", fault) < 0)
		return fault->code;
	if (unlinkat(here_fd, name, 0) < 0)
		return fault_set(fault, -errno, "remove a file");
	return absence_expect(there_fd, name, "a file that the other mount removed", fault);
}

int probe_visibility(int here_fd, int there_fd, struct fault *fault)
{
	if (both_ways(visibility_trial, here_fd, there_fd, fault) < 0)
		return fault->code;
	return verdict_say(fault, VERDICT_PASSED,
			   "each sees at once what the other makes, replaces and removes");
}

/* Storage that renames by copying overwrites the file that a reader has open. */
int probe_rename(int dir_fd, struct fault *fault)
{
	AUTO(close) int reader = -1;
	AUTO(free) char *seen = NULL;
	size_t size;
	int r;

	if (text_write(dir_fd, "replaced", "old", fault) < 0)
		return fault->code;
	reader = open_beneath(dir_fd, "replaced", O_RDONLY, 0);
	if (reader < 0)
		return fault_set(fault, reader, "open a new file");
	if (text_write(dir_fd, "replaced", "newer", fault) < 0 ||
	    text_expect(dir_fd, "replaced", "newer", "a file replaced by rename", fault) < 0)
		return fault->code;
	r = io_read_all(reader, MIB, &seen, &size);
	if (r < 0)
		return fault_set(fault, r, "read a file that was replaced while open");
	if (strcmp(seen, "old") != 0)
		return fault_say(fault, -EIO, "rename changed the content of the file that it replaced");
	if (mkdirat(dir_fd, "folder", 0700) < 0 || renameat(dir_fd, "folder", dir_fd, "moved") < 0)
		return fault_set(fault, -errno, "make a folder and rename it");
	return verdict_say(fault, VERDICT_PASSED, "replaces a file whole, and moves a folder");
}
