#include "sched/core/stage-dir.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"

#define DEFAULT_NAME "stage"
#define ROOM_FILE "room"
#define FOLDER_PREFIX "view-" /* then the daemon's name, a dash and a count */
#define NAME_DIGITS 16
#define REMEDY "set \"stage_dir\" in workfs.json to a folder on a local disk that is the daemon's alone"

int stage_dir_find(const struct config *config, const char *runtime_path, const char *volume_path, char **ret,
		   struct fault *fault)
{
	char nearest[PATH_MAX], real[PATH_MAX];

	if (config->stage_dir) {
		path_nearest(config->stage_dir, nearest);
		if (path_beneath(config->stage_dir, volume_path) ||
		    (realpath(nearest, real) && path_beneath(real, volume_path))) {
			fault_say(fault, -EINVAL, "\"stage_dir\", \"%s\", is inside the volume \"%s\"",
				  config->stage_dir, volume_path);
			return fault_remedy(fault, "choose a folder on a local disk, or remove the key");
		}
	}
	*ret = config->stage_dir ? strdup(config->stage_dir) : path_join(runtime_path, DEFAULT_NAME);
	return *ret ? 0 : fault_set(fault, -ENOMEM, "name the stage's folder");
}

/* The runtime folder is usually on a small tmpfs, which the rest of the system needs too. */
static int64_t limit_read(int fd, const struct config *config)
{
	struct statvfs room;

	if (fstatvfs(fd, &room) < 0 || room.f_blocks == 0)
		return config->node_stage_max_bytes;
	return MIN(config->node_stage_max_bytes,
		   MAX((int64_t)(room.f_blocks / 2 * room.f_frsize), STAGE_MIN_BYTES));
}

/* Whoever else could write there could swap a server's folder, and so read or forge a context's files. */
static int folder_check(int fd, const char *path, bool exists, struct fault *fault)
{
	struct stat status;

	if (!storage_is_local(fd))
		return fault_say(fault, -EINVAL, "\"%s\" is not on a local filesystem", path);
	if (fstat(fd, &status) < 0 || faccessat(fd, ".", W_OK | X_OK, AT_EACCESS) < 0)
		return fault_set(fault, -errno, "%s \"%s\"", exists ? "write to" : "create", path);
	if (exists && status.st_uid != geteuid())
		return fault_say(fault, -EPERM, "\"%s\" belongs to user %u", path, status.st_uid);
	if (exists && (status.st_mode & (S_IWGRP | S_IWOTH)))
		return fault_say(fault, -EPERM, "others can write to \"%s\"", path);
	return 0;
}

static int folder_open(const char *path)
{
	return errno_result(open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

int64_t stage_dir_probe(const char *path, const struct config *config, struct fault *fault)
{
	AUTO(close) int fd = -1;
	char nearest[PATH_MAX];

	path_nearest(path, nearest);
	fd = folder_open(nearest);
	if (fd < 0)
		fault_set(fault, fd, "open \"%s\"", nearest);
	else if (folder_check(fd, path, strcmp(path, nearest) == 0, fault) == 0)
		return limit_read(fd, config);
	return fault_remedy(fault, REMEDY);
}

/* The byte of the stage's folder that a daemon keeps locked. A folder can only be locked for reading. */
static struct flock daemon_lock(const char *daemon_name, short type)
{
	return (struct flock){ .l_type = type,
			       .l_start = (off_t)(strtoull(daemon_name, NULL, 16) >> 2),
			       .l_len = 1 };
}

static int stage_claim(struct stage_dir *stage, struct fault *fault)
{
	struct flock lock = daemon_lock(stage->daemon_name, F_RDLCK);
	int r = path_make_dirs(stage->path, 0700);
	int fd = r < 0 ? r : folder_open(stage->path);

	fd_close(&stage->fd);
	if (fd < 0)
		return fault_set(fault, fd, "create \"%s\"", stage->path);
	r = folder_check(fd, stage->path, true, fault);
	if (r == 0 && fcntl(fd, F_OFD_SETLK, &lock) < 0)
		r = fault_set(fault, -errno, "lock \"%s\"", stage->path);
	if (r < 0) {
		close(fd);
		return r;
	}
	/* This one only makes systemd-tmpfiles pass it over. */
	flock(fd, LOCK_SH | LOCK_NB);
	stage->fd = fd;
	return 0;
}

/* It is made now, since a sandbox can only hide what exists when it is built. */
int stage_dir_open(struct stage_dir *stage, const struct config *config, const char *runtime_path,
		   const struct volume *volume, const char *daemon_name, struct fault *fault)
{
	AUTO(free) char *path = NULL;

	*stage = (struct stage_dir){ .fd = -1, .daemon_name = daemon_name, .is_default = !config->stage_dir };
	if (stage_dir_find(config, runtime_path, volume->path, &path, fault) < 0)
		return fault->code;
	if (volume->is_local || config->binds)
		return 0;
	stage->path = TAKE(path);
	if (stage_claim(stage, &stage->failure) < 0)
		fault_remedy(&stage->failure, REMEDY);
	return 0;
}

void stage_dir_close(struct stage_dir *stage)
{
	if (stage->path)
		fd_close(&stage->fd);
	free(TAKE(stage->path));
}

/* Running jobs might see one that is made anew, unless the runtime folder hides it. */
static int stage_confirm(struct stage_dir *stage, struct fault *fault)
{
	struct stat held, found;

	if (stage->fd >= 0 && fstat(stage->fd, &held) == 0 && stat(stage->path, &found) == 0 &&
	    held.st_dev == found.st_dev && held.st_ino == found.st_ino)
		return 0;
	if (stage->is_default)
		return stage_claim(stage, fault) < 0 ? fault_remedy(fault, REMEDY) : 0;
	if (stage->fd < 0) {
		*fault = stage->failure;
		return fault->code;
	}
	fault_say(fault, -ENOENT, "\"%s\" has been removed or replaced", stage->path);
	return fault_remedy(fault, "restart the daemon");
}

static int folder_make(struct stage_dir *stage, const char *name, struct fault *fault)
{
	AUTO(close) int room_fd = -1;

	if (stage_confirm(stage, fault) < 0)
		return fault->code;
	room_fd = open_beneath(stage->fd, ROOM_FILE, O_RDWR | O_CREAT | O_NONBLOCK, 0600);
	if (room_fd < 0)
		return fault_set(fault, room_fd, "create \"%s/" ROOM_FILE "\"", stage->path);
	if (mkdirat(stage->fd, name, 0700) < 0)
		return fault_set(fault, -errno, "make a folder in \"%s\"", stage->path);
	return 0;
}

static json_t *path_pack(const struct stage_dir *stage, const char *name)
{
	AUTO(free) char *path = path_join(stage->path, name);

	return path ? jsonx_bytes(path) : NULL;
}

json_t *stage_dir_allot(struct stage_dir *stage, const struct config *config, char **ret_name)
{
	char name[sizeof(FOLDER_PREFIX) + NAME_DIGITS + 24];
	int64_t limit_bytes;
	struct fault fault;

	if (!stage->path || !config->writes_behind)
		return NULL;
	snprintf(name, sizeof(name), FOLDER_PREFIX "%s-%lu", stage->daemon_name, ++stage->folder_count);
	if (folder_make(stage, name, &fault) < 0) {
		fault_wrap(&fault, "jobs don't write behind");
		if (!stage->has_complained)
			log_fault(&fault);
		stage->has_complained = true;
		return NULL;
	}
	stage->has_complained = false;
	*ret_name = strdup(name);
	limit_bytes = limit_read(stage->fd, config);
	return json_pack("{s:o, s:o, s:I, s:I}", "dir", path_pack(stage, name), "room",
			 path_pack(stage, ROOM_FILE), "max_bytes",
			 (json_int_t)MIN(config->stage_max_bytes, limit_bytes), "node_max_bytes",
			 (json_int_t)limit_bytes);
}

static void folder_remove(const struct stage_dir *stage, int stage_fd, const char *name)
{
	struct fault fault;

	if (tree_remove(stage_fd, name, &fault) == 0)
		return;
	fault_wrap(&fault, "clean up in \"%s\"", stage->path);
	log_fault(&fault);
}

void stage_dir_remove(const struct stage_dir *stage, const char *name)
{
	AUTO(close) int fd = folder_open(stage->path);

	if (fd >= 0)
		folder_remove(stage, fd, name);
}

/* The user chooses the stage's folder, so it may hold other things. Returns NULL for those. */
static const char *folder_maker(const char *name)
{
	const char *maker = name + strlen(FOLDER_PREFIX), *count;

	if (strncmp(name, FOLDER_PREFIX, strlen(FOLDER_PREFIX)) != 0 ||
	    strspn(maker, "0123456789abcdef") != NAME_DIGITS || maker[NAME_DIGITS] != '-')
		return NULL;
	count = maker + NAME_DIGITS + 1;
	return count[0] && !count[strspn(count, "0123456789")] ? maker : NULL;
}

static void folder_sweep(const struct stage_dir *stage, int stage_fd, const char *name)
{
	const char *maker = folder_maker(name);
	AUTO(close) int fd = -1;
	struct flock lock;

	if (!maker)
		return;
	lock = daemon_lock(maker, F_WRLCK);
	if (fcntl(stage_fd, F_OFD_GETLK, &lock) < 0 || lock.l_type != F_UNLCK)
		return;
	fd = open_beneath(stage_fd, name, O_RDONLY | O_DIRECTORY, 0);
	if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0)
		folder_remove(stage, stage_fd, name);
}

/* Through a descriptor of its own, to which this daemon's lock is another's. */
void stage_dir_sweep(const struct stage_dir *stage)
{
	AUTO(closedir) DIR *dir = stage->path ? dir_adopt(folder_open(stage->path)) : NULL;

	if (!dir || folder_check(dirfd(dir), stage->path, true, &(struct fault){ 0 }) < 0)
		return;
	for (struct dirent *entry; dir_next(dir, &entry) > 0;)
		folder_sweep(stage, dirfd(dir), entry->d_name);
}
