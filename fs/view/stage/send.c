#include "fs/view/stage/send.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sendfile.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/view/common/meter.h"
#include "fs/view/gate/step.h"
#include "fs/volume/storage.h"

#define PART_PREFIX ".workfs-part-"
#define PIECE_BYTES ((int64_t)4 << 20)
#define MODE_BITS (ACCESSPERMS | S_ISVTX)

static bool data_is_same(const struct stat *one, const struct stat *other)
{
	return !S_ISREG(one->st_mode) ||
	       (one->st_size == other->st_size && one->st_mtim.tv_sec == other->st_mtim.tv_sec &&
		one->st_mtim.tv_nsec == other->st_mtim.tv_nsec);
}

int send_reach(const struct view *view, int dir_fd, const char *path, const struct backing *sent,
	       bool checks_data)
{
	AUTO(close) int fd = open_beneath(dir_fd, path, O_PATH | O_NOFOLLOW, 0);
	struct backing now;
	int r = fd;

	if (fd >= 0)
		r = checks_data ? backing_stat(view, fd, "", &now) : backing_stat_changed(view, fd, "", &now);
	if (r < 0)
		return r == -ENOENT || r == -ENOTDIR || r == -ELOOP ? -ESTALE : r;
	if (!identity_equal(&now.identity, &sent->identity) ||
	    (checks_data && !data_is_same(&now.st, &sent->st)))
		return -ESTALE;
	return fd_take(&fd);
}

int send_reopen(int fd, int flags)
{
	int r = fd_reopen(fd, flags);
	struct stat st;

	if (r != -EACCES || fstat(fd, &st) < 0 ||
	    chmod(FD_PATH(fd), (st.st_mode & MODE_BITS) | S_IRUSR | S_IWUSR) < 0)
		return r;

	AUTO(close) int opened = fd_reopen(fd, flags);

	if (chmod(FD_PATH(fd), st.st_mode & MODE_BITS) < 0)
		return errno_result(-1);
	return opened < 0 ? opened : fd_take(&opened);
}

/* Until its tree is settled, a folder stays open to us. */
static mode_t mode_wanted(const struct sending *sending)
{
	mode_t mode = sending->local.st_mode & MODE_BITS;

	return S_ISDIR(sending->local.st_mode) && !sending->is_settling ? mode | S_IRWXU : mode;
}

/* A volume shared through a group relies on its folders' set-group-id bit. */
static int mode_send(struct sending *sending, int fd)
{
	mode_t kept = S_ISDIR(sending->sent.st.st_mode) ? sending->sent.st.st_mode & S_ISGID : 0;
	mode_t mode = mode_wanted(sending);

	if (mode != sending->sent_mode && chmod(FD_PATH(fd), mode | kept) < 0)
		return errno_result(-1);
	sending->sent_mode = mode;
	return 0;
}

static int times_send(const struct sending *sending, int fd)
{
	const struct timespec times[] = { sending->local.st_atim, sending->local.st_mtim };

	return errno_result(utimensat(AT_FDCWD, FD_PATH(fd), times, 0));
}

/* Returns where the file ends on the volume, if that is past end. Holes stay holes. */
static int64_t range_send(const struct sending *sending, int fd, off_t at, off_t to, int64_t end)
{
	while (at < to) {
		off_t hole;
		int r;

		at = lseek(sending->local_fd, at, SEEK_DATA);
		if (at < 0 || at >= to)
			return at >= 0 || errno == ENXIO ? end : errno_result(-1);
		if (sending->actor->is_aborted)
			return -ECANCELED;
		hole = lseek(sending->local_fd, at, SEEK_HOLE);
		if (hole < 0 || lseek(fd, at, SEEK_SET) < 0)
			return errno == ENXIO ? end : errno_result(-1);
		r = errno_result(TEMP_FAILURE_RETRY(
			sendfile(fd, sending->local_fd, &at, MIN(MIN(hole, to) - at, PIECE_BYTES))));
		/* If the job has cut the file meanwhile, that is sent next. */
		if (r <= 0)
			return r < 0 ? r : end;
		meter_add(METER_SENT_BYTES, r);
		meter_note(METER_SENT);
		end = MAX(end, at);
	}
	return end;
}

static int data_send(const struct sending *sending, int fd, int64_t end)
{
	const struct stage_damage *damage = &sending->damage;
	int64_t size = sending->local.st_size;

	if (damage->cut_to < end && ftruncate(fd, end = damage->cut_to) < 0)
		return errno_result(-1);
	end = range_send(sending, fd, damage->from, MIN(damage->to, size), end);
	if (end < 0)
		return (int)end;
	return end == size ? 0 : errno_result(ftruncate(fd, size));
}

/* Takes fd. Network storage reports a refused write only when the file is closed. */
static int file_fill(struct sending *sending, int opened, int64_t end)
{
	AUTO(close) int fd = opened;
	int r = mode_send(sending, fd) ?: data_send(sending, fd, end) ?: times_send(sending, fd);
	int examined = backing_stat_changed(sending->view, fd, "", &sending->sent);
	int closed = errno_result(close(fd_take(&fd)));

	sending->is_made |= examined == 0;
	return r ?: closed ?: examined;
}

static int file_make(struct sending *sending, const char *name)
{
	int fd = open_beneath(sending->dir_fd, name, O_WRONLY | O_CREAT | O_EXCL, mode_wanted(sending));

	if (fd < 0)
		return fd;
	sending->sent_mode = mode_wanted(sending);
	sending->damage = (struct stage_damage){ INT64_MAX, 0, INT64_MAX };
	return file_fill(sending, fd, 0);
}

/* What fails leaves nothing, so that nobody takes a part for the file. */
static int file_send_new(struct sending *sending)
{
	char part[sizeof(PART_PREFIX) + 12] = PART_PREFIX;
	const char *name = sending->is_atomic ? part : sending->name;
	int r = sending->is_atomic ? io_random_hex(part + strlen(part), sizeof(part) - strlen(part)) : 0;

	r = r < 0 ? r : file_make(sending, name);
	if (r == 0 && sending->is_atomic)
		r = storage_rename_to_new(sending->dir_fd, part, sending->dir_fd, sending->name);
	if (r < 0 && sending->is_made && unlinkat(sending->dir_fd, name, 0) == 0)
		sending->is_made = false;
	sending->is_sent = r == 0;
	return r;
}

static int file_update(struct sending *sending, int path_fd)
{
	int fd = send_reopen(path_fd, O_WRONLY);

	return fd < 0 ? fd : file_fill(sending, fd, sending->sent.st.st_size);
}

/* Two who make one folder can share it. */
static int dir_make(struct sending *sending)
{
	int r = errno_result(mkdirat(sending->dir_fd, sending->name, mode_wanted(sending)));

	if (r == 0 || r == -EEXIST)
		r = backing_stat_changed(sending->view, sending->dir_fd, sending->name, &sending->sent);
	if (r == 0 && !S_ISDIR(sending->sent.st.st_mode))
		r = -EEXIST;
	sending->sent_mode = mode_wanted(sending);
	sending->is_made = sending->is_sent = r == 0;
	return r;
}

static int symlink_make(struct sending *sending)
{
	char target[PATH_MAX] = "";
	int r = errno_result(readlinkat(sending->local_fd, "", target, sizeof(target) - 1));

	if (r >= 0)
		r = errno_result(symlinkat(target, sending->dir_fd, sending->name));
	if (r == 0)
		r = backing_stat_changed(sending->view, sending->dir_fd, sending->name, &sending->sent);
	sending->is_made = sending->is_sent = r == 0;
	return r;
}

static int entry_update(struct sending *sending)
{
	mode_t type = sending->local.st_mode & S_IFMT;
	AUTO(close)
	int fd = send_reach(sending->view, sending->dir_fd, sending->name, &sending->sent, type == S_IFREG);
	int r = 0;

	/* Only the attributes of a folder that someone has removed are lost. */
	if (fd < 0)
		return fd == -ESTALE && type == S_IFDIR ? 0 : fd;
	if (type == S_IFREG)
		return file_update(sending, fd);
	if (type == S_IFDIR)
		r = mode_send(sending, fd);
	if (r == 0 && (type == S_IFLNK || sending->is_settling))
		r = times_send(sending, fd);
	r = r ?: backing_stat_changed(sending->view, fd, "", &sending->sent);
	return (r == -ESTALE || r == -ENOENT) && type == S_IFDIR ? 0 : r;
}

static int entry_try(struct sending *sending)
{
	if (sending->is_sent)
		return entry_update(sending);
	if (S_ISREG(sending->local.st_mode))
		return file_send_new(sending);
	if (S_ISDIR(sending->local.st_mode))
		return dir_make(sending);
	return symlink_make(sending) ?: entry_update(sending);
}

int send_entry(struct sending *sending)
{
	int r = entry_try(sending);

	while (r < 0 && sending->is_made == sending->is_sent &&
	       steps_give_way(sending->view, r, sending->local.st_blocks * 512))
		r = entry_try(sending);
	return r;
}

int send_link(struct sending *sending, int fd)
{
	int r;

	do
		r = errno_result(
			linkat(AT_FDCWD, FD_PATH(fd), sending->dir_fd, sending->name, AT_SYMLINK_FOLLOW));
	while (r < 0 && steps_give_way(sending->view, r, 0));
	sending->is_sent = r == 0;
	return r;
}
