#include "fs/volume/reserve.h"

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/statvfs.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/volume/storage.h"

/* Its pieces are named by number. They are made from the lowest, and removed from the highest. */
#define RESERVE_DIR "reserve"
#define RESERVE_LOCK "reserve.lock" /* shared by borrowers */
#define PIECES_MAX 64
#define PIECE_BYTES_MAX (64 << 10)
#define PIECE_BYTES_MIN 4096
#define BYTES_SHARE 16 /* of a small volume */
#define INODES_SHARE 4
#define LOCK_ATTEMPTS 200
#define LOCK_PAUSE_US 10000

struct plan {
	int pieces;
	off_t piece_bytes;
	bool is_nearly_full;
};

/* A filesystem that has no fixed number of blocks or inodes reports 0. */
static struct plan plan_make(const struct volume *volume)
{
	struct plan plan = { PIECES_MAX, PIECE_BYTES_MAX, false };
	struct statvfs room;

	if (fstatvfs(volume->fd, &room) < 0)
		return plan;
	/* CephFS counts the inodes in use, and has -1 free. */
	if (room.f_files > 0 && room.f_ffree <= room.f_files) {
		plan.pieces = (int)MIN(room.f_files / INODES_SHARE, PIECES_MAX);
		plan.is_nearly_full = room.f_ffree < (fsfilcnt_t)plan.pieces;
	}
	if (room.f_blocks > 0) {
		uint64_t share = room.f_blocks * room.f_frsize / BYTES_SHARE / PIECES_MAX;

		plan.piece_bytes = (off_t)MIN(MAX(share, PIECE_BYTES_MIN), PIECE_BYTES_MAX);
		plan.is_nearly_full |=
			room.f_bavail * room.f_frsize < (uint64_t)plan.piece_bytes * PIECES_MAX;
	}
	return plan;
}

#define PIECE_NAME(number) piece_name((char[16]){ 0 }, (number))

static const char *piece_name(char name[16], int number)
{
	snprintf(name, 16, "%d", number);
	return name;
}

/* -1 if it is missing. */
static off_t piece_size(int dir_fd, int number)
{
	struct stat status;

	return fstatat(dir_fd, PIECE_NAME(number), &status, AT_SYMLINK_NOFOLLOW) < 0 ? -1 : status.st_size;
}

/* Zeroes would take no room where the storage compresses. Network storage says only at a flush that it is
 * full. */
static int piece_write(int fd, off_t size)
{
	char noise[PIECE_BYTES_MIN] = "";
	int r = 0;

	for (off_t at = lseek(fd, 0, SEEK_END); r == 0 && at < size; at += (off_t)sizeof(noise)) {
		getrandom(noise, sizeof(noise), GRND_NONBLOCK);
		r = io_write_all(fd, noise, sizeof(noise));
	}
	return r ?: errno_result(fdatasync(fd));
}

static bool piece_make(int dir_fd, int number, off_t size)
{
	AUTO(close) int fd = -1;

	if (piece_size(dir_fd, number) >= size)
		return true;
	fd = open_beneath(dir_fd, PIECE_NAME(number), O_WRONLY | O_CREAT | O_NONBLOCK, 0600);
	return fd >= 0 && (size == 0 || fallocate(fd, 0, 0, size) == 0 || piece_write(fd, size) == 0);
}

void reserve_fill(struct volume *volume)
{
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, RESERVE_DIR);
	AUTO(storage_unlock) int lock_fd = -1;
	struct plan plan = plan_make(volume);
	bool has_room = true;

	storage_refresh(volume, dir_fd);
	volume->is_reserve_short = dir_fd >= 0 && piece_size(dir_fd, plan.pieces - 1) < plan.piece_bytes;
	if (!volume->is_reserve_short)
		return;
	lock_fd = storage_lock(volume, volume->state_fd, RESERVE_LOCK, LOCK_EX | LOCK_NB);
	if (lock_fd < 0)
		return;
	/* An empty piece still holds an inode. */
	for (int i = 0; i < plan.pieces; i++)
		has_room &= piece_make(dir_fd, i, has_room ? plan.piece_bytes : 0);
	volume->is_reserve_short = !has_room;
}

void reserve_top_up(struct volume *volume)
{
	if (volume->is_reserve_short)
		reserve_fill(volume);
}

/* A node that is frozen while it fills the reserve must not stop a delete. */
static int loan_lock(const struct volume *volume)
{
	int fd = storage_lock(volume, volume->state_fd, RESERVE_LOCK, LOCK_SH | LOCK_NB);

	for (int attempt = 1; fd == -EWOULDBLOCK && attempt < LOCK_ATTEMPTS; attempt++) {
		usleep(LOCK_PAUSE_US);
		fd = storage_lock(volume, volume->state_fd, RESERVE_LOCK, LOCK_SH | LOCK_NB);
	}
	return fd;
}

/* Removes pieces, but for the first few, until one has freed blocks as well as an inode. */
static bool loan_extend(struct reserve_loan *loan, struct volume *volume, int kept_pieces)
{
	AUTO(close) int dir_fd = open_beneath(volume->state_fd, RESERVE_DIR, O_RDONLY | O_DIRECTORY, 0);
	bool has_freed = false;

	if (dir_fd < 0)
		return false;
	if (!loan->volume)
		*loan = (struct reserve_loan){ volume, loan_lock(volume) };
	storage_refresh(volume, dir_fd);
	for (int i = PIECES_MAX - 1; i >= kept_pieces; i--) {
		off_t size = piece_size(dir_fd, i);

		if (size < 0 || unlinkat(dir_fd, PIECE_NAME(i), 0) < 0)
			continue;
		has_freed = true;
		if (size > 0)
			break;
	}
	/* A journal hands out freed blocks only once their release is on disk. */
	if (has_freed)
		dir_sync(dir_fd);
	return has_freed;
}

bool reserve_borrow(struct reserve_loan *loan, struct volume *volume, enum reserve_use use, int code)
{
	static const int kept_eighths[] = {
		[RESERVE_TO_BEGIN] = 3, [RESERVE_TO_FINISH] = 2, [RESERVE_TO_DELETE] = 0
	};

	return reserve_is_shortage(code) &&
	       loan_extend(loan, volume, plan_make(volume).pieces * kept_eighths[use] / 8);
}

void reserve_borrow_all(struct reserve_loan *loan, struct volume *volume)
{
	if (!plan_make(volume).is_nearly_full)
		return;
	while (loan_extend(loan, volume, 0))
		continue;
}

void auto_reserve_repay(struct reserve_loan *loan)
{
	if (!loan->volume)
		return;
	auto_storage_unlock(&loan->lock_fd);
	reserve_fill(TAKE(loan->volume));
}
