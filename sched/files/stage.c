#include "sched/files/stage.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "sched/files/overwrite.h"

#define PREFIX ".workfs-write-"
#define DIGITS 14
#define SWEEP_MAX 256
#define FLUSH_BYTES (INT64_C(128) << 20) /* so that no flush takes long enough to look like a hang */

enum site {
	SITE_SCRATCH,
	SITE_BESIDE,
	SITE_OWN_NAME, /* in scratch, under the target's name, for a rule that goes by names */
	SITE_COUNT
};

static int64_t claim_of(const char *name)
{
	return strtoll(name + strlen(PREFIX), NULL, 16) + 1;
}

static int scratch_open(const struct file_op *op, int flags)
{
	char path[CONTEXT_ID_MAX + sizeof(CONTEXT_SCRATCH) + 1];

	snprintf(path, sizeof(path), "%s/" CONTEXT_SCRATCH, op->request.context);
	return open_beneath(op->root_fd, path, flags | O_DIRECTORY, 0);
}

/* There the bytes must be no easier to read than at the target, and must be able to leave again. */
static bool site_suits(const struct stage *stage, const struct place *target, enum site site)
{
	const struct file_op *op = stage->op;
	char path[PATH_MAX];

	if (site == SITE_BESIDE) {
		memcpy(path, target->path, sizeof(path));
		path_pop(path);
	} else {
		snprintf(path, sizeof(path), "%s/%s/" CONTEXT_SCRATCH, op->volume_path, op->request.context);
	}
	if (path_push(path, stage->name) < 0 || (site == SITE_OWN_NAME && path_push(path, target->name) < 0))
		return false;
	return !path_denial(op, path, DENY_WRITE | DENY_DELETE) &&
	       (!path_denial(op, target->path, DENY_READ) || path_denial(op, path, DENY_READ));
}

static int stage_folder(const struct stage *stage)
{
	return stage->inner_fd >= 0 ? stage->inner_fd : stage->dir_fd;
}

static int stage_create(struct stage *stage, const struct place *target, enum site site)
{
	stage->dir_fd = site == SITE_BESIDE ? errno_result(fcntl(target->dir_fd, F_DUPFD_CLOEXEC, 0))
					    : scratch_open(stage->op, O_PATH);
	if (stage->dir_fd < 0)
		return stage->dir_fd;
	if (site == SITE_OWN_NAME) {
		if (mkdirat(stage->dir_fd, stage->name, 0700) < 0)
			return -errno;
		stage->inner_fd = open_beneath(stage->dir_fd, stage->name, O_PATH | O_DIRECTORY, 0);
		if (stage->inner_fd < 0)
			return stage->inner_fd;
	}
	snprintf(stage->file, sizeof(stage->file), "%s", site == SITE_OWN_NAME ? target->name : stage->name);
	stage->fd = open_beneath(stage_folder(stage), stage->file, O_WRONLY | O_CREAT | O_EXCL, 0600);
	return stage->fd;
}

void auto_stage_close(struct stage *stage)
{
	fd_close(&stage->fd);
	if (stage->dir_fd >= 0 && stage->file[0])
		unlinkat(stage_folder(stage), stage->file, 0);
	if (stage->inner_fd >= 0)
		unlinkat(stage->dir_fd, stage->name, AT_REMOVEDIR);
	fd_close(&stage->inner_fd);
	fd_close(&stage->dir_fd);
}

static int stage_name(struct file_op *op, struct stage *stage)
{
	char digits[DIGITS + 1];
	int r = io_random_hex(digits, sizeof(digits));

	if (r < 0)
		return fault_set(&op->fault, r, "name a temporary file");
	stage->op = op;
	snprintf(stage->name, sizeof(stage->name), PREFIX "%s", digits);
	return file_claim(op, claim_of(stage->name));
}

static int target_check_rules(struct file_op *op, const struct place *target)
{
	if (path_denial(op, target->path, DENY_WRITE))
		return path_fail(op, -EACCES, "write", target->path, DENY_WRITE);
	if (!target->exists || !path_denial(op, target->path, DENY_DELETE))
		return 0;
	path_fail(op, -EACCES, "replace", target->path, DENY_DELETE);
	return fault_remedy(&op->fault, "a job may still overwrite it in place");
}

int stage_open(struct file_op *op, struct place *target, struct stage *stage)
{
	/* A git folder is another route, to which nothing can be renamed. */
	const char *in_volume = path_beneath(target->path, op->volume_path);
	bool is_far = in_volume && !path_beneath(in_volume, op->request.context);
	int r = 0;

	if (target_check_rules(op, target) < 0 || stage_name(op, stage) < 0)
		return op->fault.code;
	for (enum site site = 0; site < SITE_COUNT; site++) {
		if ((is_far && site != SITE_BESIDE) || !site_suits(stage, target, site))
			continue;
		if (site == SITE_BESIDE && target->dir_fd < 0 &&
		    place_find(op, op->request.path, PLACE_FOLLOW | PLACE_MAY_BE_NEW | PLACE_MAKE_PARENTS,
			       target) < 0)
			return op->fault.code;
		r = stage_create(stage, target, site);
		if (r >= 0)
			return 0;
		auto_stage_close(stage);
		if (r == -EDQUOT || r == -ENOSPC)
			break;
	}
	if (r < 0)
		return path_fail(op, r, "write", target->path, DENY_WRITE);
	path_fail(op, -EACCES, "find a place for a temporary copy of", target->path, DENY_READ | DENY_DELETE);
	return fault_remedy(&op->fault, "a job may still write it in place");
}

int stage_flush(struct stage *stage, const struct place *target)
{
	stage->unflushed_bytes = 0;
	if (fsync(stage->fd) < 0)
		return path_fail(stage->op, -errno, "write", target->path, DENY_WRITE);
	return file_step(stage->op);
}

int stage_write(struct stage *stage, const struct place *target, const char *data, size_t size)
{
	int r = io_write_all(stage->fd, data, size);

	if (r < 0)
		return path_fail(stage->op, r, "write", target->path, DENY_WRITE);
	stage->unflushed_bytes += (int64_t)size;
	return stage->unflushed_bytes >= FLUSH_BYTES ? stage_flush(stage, target) : file_step(stage->op);
}

int stage_inherit(struct stage *stage, const struct place *target, int fd)
{
	int r = xattrs_copy(fd, stage->fd);

	return r < 0 ? path_fail(stage->op, r, "keep the extended attributes of", target->path, DENY_WRITE)
		     : 0;
}

/* The kernel's own times are coarse, and inode numbers come back: without this two etags could be equal. */
static int stage_seal(struct stage *stage, mode_t mode, struct stat *ret)
{
	int64_t now_us = clock_wall_us();
	struct timespec times[2] = { { .tv_nsec = UTIME_OMIT },
				     { now_us / 1000000, now_us % 1000000 * 1000 } };

	if (fchmod(stage->fd, mode) < 0 || futimens(stage->fd, times) < 0 || fstat(stage->fd, ret) < 0)
		return -errno;
	return errno_result(close(fd_take(&stage->fd)));
}

static int fail_changed(struct file_op *op, const struct place *target)
{
	return fault_say(&op->fault, op->request.if_match ? -ESTALE : -EAGAIN,
			 "\"%.600s\" was changed by someone else during the edit", target->path);
}

/* The view keeps out its own users, but not another node's jobs, or those who write to the volume directly.
 */
static int target_check_unchanged(struct file_op *op, const struct place *target)
{
	char before[ETAG_SIZE], after[ETAG_SIZE];
	struct stat now;

	if (op->request.verb != FILE_EDIT && !op->request.if_match)
		return 0;
	if (file_hold_off_jobs(op) < 0)
		return fault_wrap(&op->fault, "replace \"%.600s\"", target->path);
	if (stat_now(target->dir_fd, target->name, &now) < 0 ||
	    strcmp(etag_of(&target->st, before), etag_of(&now, after)) != 0)
		return fail_changed(op, target);
	return 0;
}

int stage_commit(struct stage *stage, struct place *target)
{
	struct file_op *op = stage->op;
	const char *unless = op->request.if_none_match;
	mode_t mode = target->exists ? target->st.st_mode & ACCESSPERMS : 0644;
	struct stat sealed;
	int r = stage_seal(stage, op->request.mode < 0 ? mode : (mode_t)op->request.mode, &sealed);

	if (r < 0)
		return path_fail(op, r, "write", target->path, DENY_WRITE);
	if (file_step(op) < 0 || target_check_unchanged(op, target) < 0)
		return op->fault.code;
	target->st = sealed;
	if (unless && strcmp(unless, "*") == 0)
		r = storage_rename_to_new(stage_folder(stage), stage->file, target->dir_fd, target->name);
	else
		r = errno_result(renameat(stage_folder(stage), stage->file, target->dir_fd, target->name));
	if (r == -EAGAIN)
		return fail_changed(op, target);
	if (r == -EEXIST)
		return fault_say(&op->fault, -ESTALE, "\"%.600s\" already exists", target->path);
	if (r == -ENOENT)
		return fault_say(&op->fault, -EAGAIN,
				 "write \"%.600s\": its folder or its temporary copy was removed",
				 target->path);
	if (r == -EACCES && place_check_folder(op, target, "replace") < 0)
		return op->fault.code;
	if (r < 0)
		return path_fail(op, r, "write", target->path, DENY_WRITE | DENY_DELETE);
	stage->file[0] = 0;
	return place_report(op, target);
}

/* Without a view, a file that is linked in from elsewhere keeps its owner, so that no job can change it. */
static int target_check_owner(struct file_op *op, const struct place *target)
{
	struct stat folder;
	int r = op->is_direct ? stat_now(target->dir_fd, "", &folder) : 0;

	if (r < 0)
		return path_fail(op, r, "write", target->path, 0);
	if (!op->is_direct || folder.st_uid == target->st.st_uid)
		return 0;
	fault_say(&op->fault, -EACCES,
		  "edit \"%.600s\": it has other hard links and another owner than its folder", target->path);
	return fault_remedy(&op->fault, "write the whole file, which leaves the others as they are");
}

int target_overwrite(struct file_op *op, struct place *target, struct bytes old, struct bytes new)
{
	AUTO(close) int fd = -1;
	int r;

	etag_settle(&target->st);
	if (target_check_owner(op, target) < 0 || file_step(op) < 0 || target_check_unchanged(op, target) < 0)
		return op->fault.code;
	fd = open_beneath(target->dir_fd, target->name, O_WRONLY | O_NONBLOCK, 0);
	if (fd == -EAGAIN)
		return fail_changed(op, target);
	if (fd >= 0 && overwrite_run(op, target, fd, old, new) < 0)
		return op->fault.code;
	r = fd < 0 ? fd : errno_result(close(fd_take(&fd)));
	return r < 0 ? path_fail(op, r, "write", target->path, DENY_WRITE) : place_report(op, target);
}

static void sweep_folder(struct file_op *op, int dir_fd, const char *name)
{
	AUTO(close) int fd = open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
	AUTO(names_clear) struct names names = { 0 };

	if (fd >= 0 && names_read(op, fd, "", 1, &names) >= 0 && names.count > 0)
		unlinkat(fd, names.items[0], 0);
	unlinkat(dir_fd, name, AT_REMOVEDIR);
}

void stages_sweep(struct file_op *op)
{
	AUTO(close) int fd = scratch_open(op, O_RDONLY);
	AUTO(names_clear) struct names names = { 0 };

	if (fd < 0 || names_read(op, fd, PREFIX, SWEEP_MAX, &names) < 0)
		return;
	for (size_t i = 0; i < names.count && strncmp(names.items[i], PREFIX, strlen(PREFIX)) == 0; i++) {
		const char *name = names.items[i], *digits = name + strlen(PREFIX);

		if (strspn(digits, "0123456789abcdef") != DIGITS || digits[DIGITS] ||
		    file_is_claimed(op, claim_of(name)))
			continue;
		if (unlinkat(fd, name, 0) < 0 && errno == EISDIR)
			sweep_folder(op, fd, name);
	}
}
