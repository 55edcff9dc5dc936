#include "fs/volume/volume.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/vfs.h>

#include "base/clock.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define FORMAT_FILE "format"
#define FORMAT_IN_CAPITALS "FORMAT"
#define FORMAT_LOCK "format.lock"
#define ZFS_MAGIC 0x2fc12fc1

/* File times may be whole seconds. A node's clock that agrees this well is the finer one. */
#define CLOCK_SLACK_US 2000000

/* What is not listed counts as shared, which costs only time. */
bool storage_is_local(int fd)
{
	static const unsigned types[] = {
		EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
		ZFS_MAGIC,        TMPFS_MAGIC,     RAMFS_MAGIC,       OVERLAYFS_SUPER_MAGIC,
	};
	struct statfs status;

	if (fstatfs(fd, &status) < 0)
		return false;
	for (size_t i = 0; i < COUNT_OF(types); i++) {
		if ((unsigned)status.f_type == types[i])
			return true;
	}
	return false;
}

static int format_explain_damage(struct fault *fault)
{
	fault_say(fault, -EINVAL, "\"" STATE_DIR "/" FORMAT_FILE "\" does not hold a version number");
	return fault_remedy(fault, "if no newer workfs has used the volume, remove that file");
}

/* -ENOENT: the volume is new. */
static int format_check(const struct volume *volume, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	int r = storage_read(volume, volume->state_fd, FORMAT_FILE, &text);
	long format;
	char *end;

	if (r == -EFBIG)
		return format_explain_damage(fault);
	if (r < 0)
		return fault_set(fault, r, "read \"" STATE_DIR "/" FORMAT_FILE "\"");
	format = strtol(text, &end, 10);
	if (format < 1 || end[strspn(end, " \r\n")])
		return format_explain_damage(fault);
	if (format > VOLUME_FORMAT) {
		fault_say(fault, -EPROTONOSUPPORT, "it has format %ld, and this workfs knows only format %d",
			  format, VOLUME_FORMAT);
		return fault_remedy(fault, "upgrade workfs");
	}
	return 0;
}

static int format_settle(const struct volume *volume, struct fault *fault)
{
	AUTO(storage_unlock) int lock_fd = -1;
	int r = format_check(volume, fault);
	char text[16];

	if (r != -ENOENT)
		return r;
	lock_fd = storage_lock(volume, volume->state_fd, FORMAT_LOCK, LOCK_EX);
	if (lock_fd < 0)
		return fault_set(fault, lock_fd, "lock \"" STATE_DIR "/" FORMAT_LOCK "\"");
	r = format_check(volume, fault);
	if (r != -ENOENT)
		return r;
	snprintf(text, sizeof(text), "%d\n", VOLUME_FORMAT);
	r = file_replace(volume->state_fd, volume->state_fd, FORMAT_FILE, text, NULL);
	if (r >= 0)
		r = dir_sync(volume->fd);
	return r < 0 ? fault_set(fault, r, "write \"" STATE_DIR "/" FORMAT_FILE "\"") : 0;
}

/* Kubernetes' fsGroup opens every folder to the group. Only the owner can close it again. */
static int make_private(int fd)
{
	struct stat status;

	if (fstat(fd, &status) < 0)
		return errno_result(-1);
	if ((status.st_mode & ACCESSPERMS) == S_IRWXU)
		return 0;
	if (fchmod(fd, (status.st_mode & S_ISGID) | S_IRWXU) == 0)
		return 0;
	return (errno == EPERM || errno == EROFS) && !(status.st_mode & S_IRWXO) ? 0 : errno_result(-1);
}

static int volume_set_up(struct volume *volume, struct fault *fault)
{
	int r;

	volume->is_local = storage_is_local(volume->fd);
	volume->state_fd = storage_open_dir(volume, volume->fd, STATE_DIR);
	if (volume->state_fd == -ELOOP || volume->state_fd == -ENOTDIR)
		return fault_say(fault, -ENOTDIR, "\"" STATE_DIR "\" is a link or a file, not a folder");
	if (volume->state_fd < 0) {
		if (fault_set(fault, volume->state_fd, "open \"" STATE_DIR "\"") == -EROFS)
			return volume_explain(fault);
		return fault_remedy(fault,
				    "run as the volume's owner, or choose another folder with --volume");
	}
	r = make_private(volume->state_fd);
	if (r < 0)
		return fault_set(fault, r, "set the mode of \"" STATE_DIR "\" to 0700");
	if (format_settle(volume, fault) < 0)
		return fault->code;
	r = storage_has(volume, volume->state_fd, FORMAT_IN_CAPITALS);
	if (r < 0)
		return fault_set(fault, r, "find out whether letter case counts");
	volume->ignores_case = r > 0;
	volume->contexts_fd = storage_open_dir(volume, volume->state_fd, STATE_CONTEXTS);
	if (volume->contexts_fd < 0)
		return fault_set(fault, volume->contexts_fd, "open \"" STATE_DIR "/" STATE_CONTEXTS "\"");
	volume->trash_fd = storage_open_dir(volume, volume->state_fd, STATE_TRASH);
	if (volume->trash_fd < 0)
		return fault_set(fault, volume->trash_fd, "open \"" STATE_DIR "/" STATE_TRASH "\"");
	return 0;
}

int volume_open(const char *path, struct volume **ret, struct fault *fault)
{
	AUTO(volume_close) struct volume *volume = malloc(sizeof(*volume));

	if (!volume)
		return fault_set(fault, -ENOMEM, "open volume \"%s\"", path);
	*volume = (struct volume){
		.fd = -1, .state_fd = -1, .contexts_fd = -1, .trash_fd = -1, .running_fd = -1
	};
	volume->path = realpath(path, NULL);
	if (volume->path)
		volume->fd = open(volume->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (volume->fd < 0) {
		fault_set(fault, -errno, "open volume \"%s\"", path);
		return fault_remedy(fault, "choose a folder with --volume");
	}
	if (volume_set_up(volume, fault) < 0)
		return fault_wrap(fault, "open volume \"%s\"", path);
	*ret = TAKE(volume);
	return 0;
}

void volume_close(struct volume *volume)
{
	if (!volume)
		return;
	fd_close(&(int){ volume->running_fd });
	fd_close(&volume->trash_fd);
	fd_close(&volume->contexts_fd);
	fd_close(&volume->state_fd);
	fd_close(&volume->fd);
	free(volume->path);
	free(volume);
}

int volume_check_case(const struct volume *volume, struct fault *fault)
{
	if (!volume->ignores_case)
		return 0;
	fault_say(fault, -EMEDIUMTYPE,
		  "volume \"%s\" ignores letter case, so a job could get past file rules and write git's "
		  "config",
		  volume->path);
	return fault_remedy(
		fault, "use one on which case counts; workfs context list and export still work on this one");
}

int volume_explain(struct fault *fault)
{
	if (fault->remedy[0])
		return fault->code;
	if (fault->code == -EROFS)
		return fault_remedy(
			fault, "the volume is read-only, and this must write to it: mount it read-write");
	if (fault->code == -ENOSPC)
		return fault_remedy(
			fault, "the volume is full: make room with workfs file delete or context delete");
	return fault->code;
}

/* Touching the trash needs no room, and spoils no cache that anyone relies on. */
int64_t volume_time_us(const struct volume *volume)
{
	struct statx status;

	if (futimens(volume->trash_fd, NULL) < 0 ||
	    statx(volume->trash_fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_CTIME, &status) < 0)
		return 0;
	return status.stx_ctime.tv_sec * INT64_C(1000000) + status.stx_ctime.tv_nsec / 1000;
}

int64_t volume_follow_clock(const struct volume *volume)
{
	int64_t before_us = clock_node_us(), file_us = volume_time_us(volume), after_us = clock_node_us();

	if (file_us == 0)
		return 0;
	if (file_us > before_us - CLOCK_SLACK_US && file_us < after_us + CLOCK_SLACK_US)
		file_us = after_us;
	clock_follow(file_us);
	return (after_us - file_us) / 1000000;
}
