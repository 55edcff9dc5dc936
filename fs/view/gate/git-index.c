#include "fs/view/gate/git-index.h"

#include <endian.h>
#include <fcntl.h>
#include <sha1.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/view/common/actor.h"
#include "fs/volume/storage.h"

/* In the context's state: an empty file for each git directory, with the time of the jobs' last index. */
#define TIMES_DIR ".index-times"
#define TIMES_MAX 65521
#define INDEX_SCAN_MAX (256 << 20)
#define INDEX_COMPARE_MAX (64 << 20)
#define HEADER_SIZE 12
#define HASH_SIZE 20
#define ENTRY_HASH_AT 40
#define ENTRY_FLAGS_AT (ENTRY_HASH_AT + HASH_SIZE)
#define JOB_USER_ID 1000 /* the owner and group that a job sees */

/* How an entry begins in every version of the index, in big-endian order. */
struct entry_stat {
	uint32_t ctime, ctime_ns, mtime, mtime_ns, dev, ino, mode, uid, gid;
};

/* The name goes by the folder's inode, and so follows a move. */
static bool time_name(int fd, char ret[NAME_MAX])
{
	struct stat st;

	if (fstat(fd, &st) < 0)
		return false;
	snprintf(ret, NAME_MAX, "%u", (unsigned)(st.st_ino % TIMES_MAX));
	return true;
}

static void mtime_copy(const struct stat *from, int fd, const char *name)
{
	utimensat(fd, name, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, from->st_mtim },
		  AT_SYMLINK_NOFOLLOW);
}

/*
 * Lowers *oldest to the time of any file, from since on, that git saw with another owner than the view's.
 * Every offset is tried in place of parsing, since a false match merely costs git some comparisons.
 */
static void entries_scan(const struct view *view, const char *data, size_t size, time_t since, time_t *oldest)
{
	uint32_t uid = actor_is_mount_user() ? view->mount_uid : JOB_USER_ID;
	uint32_t gid = actor_is_mount_user() ? view->mount_gid : JOB_USER_ID;
	struct entry_stat entry;

	for (size_t at = 0; at + sizeof(entry) <= size; at++) {
		memcpy(&entry, data + at, sizeof(entry));
		uint32_t mode = be32toh(entry.mode);
		time_t mtime = be32toh(entry.mtime);

		if ((mode == (S_IFREG | 0644) || mode == (S_IFREG | 0755)) && mtime >= since &&
		    mtime < *oldest && (be32toh(entry.uid) != uid || be32toh(entry.gid) != gid))
			*oldest = mtime;
	}
}

void git_index_hold_time(const struct view *view, int fd)
{
	AUTO(close) int new_fd = open_beneath(fd, GIT_INDEX_NAME ".lock", O_RDONLY | O_NONBLOCK, 0);
	struct stat old, new;
	char block[32768];
	time_t oldest;
	ssize_t size;

	if (new_fd < 0 || fstat(new_fd, &new) < 0 || new.st_size > INDEX_SCAN_MAX ||
	    fstatat(fd, GIT_INDEX_NAME, &old, AT_SYMLINK_NOFOLLOW) < 0)
		return;
	oldest = new.st_mtime;
	for (off_t at = 0; at < new.st_size && (size = pread(new_fd, block, sizeof(block), at)) > 0;
	     at += sizeof(block) - sizeof(struct entry_stat))
		entries_scan(view, block, size, old.st_mtime, &oldest);
	if (oldest < new.st_mtime)
		mtime_copy(&(struct stat){ .st_mtime = oldest }, fd, GIT_INDEX_NAME ".lock");
}

void git_index_note_time(struct view *view, int fd)
{
	AUTO(close) int times_fd = storage_open_dir(view->volume, view->context->state_fd, TIMES_DIR);
	char name[NAME_MAX];
	struct stat index;

	if (times_fd < 0 || !time_name(fd, name) ||
	    fstatat(fd, GIT_INDEX_NAME, &index, AT_SYMLINK_NOFOLLOW) < 0)
		return;
	AUTO(close) int time_fd = open_beneath(times_fd, name, O_WRONLY | O_CREAT, 0666);

	if (time_fd >= 0)
		mtime_copy(&index, times_fd, name);
}

void git_index_restore_time(struct view *view, int fd)
{
	char name[NAME_MAX], path[sizeof(TIMES_DIR) + NAME_MAX];
	struct stat index, noted;

	if (!time_name(fd, name))
		return;
	snprintf(path, sizeof(path), TIMES_DIR "/%s", name);
	/* Opening them makes NFS fetch their times anew. */
	AUTO(close) int time_fd = open_beneath(view->context->state_fd, path, O_RDONLY, 0);

	if (time_fd < 0 || fstat(time_fd, &noted) < 0)
		return;
	AUTO(close) int index_fd = open_beneath(fd, GIT_INDEX_NAME, O_RDONLY | O_NONBLOCK, 0);

	if (index_fd >= 0 && fstat(index_fd, &index) == 0 && index.st_mtime > noted.st_mtime)
		mtime_copy(&noted, fd, GIT_INDEX_NAME);
}

static uint32_t number_at(const unsigned char *data)
{
	uint32_t number;

	memcpy(&number, data, sizeof(number));
	return be32toh(number);
}

/* An entry has 40 bytes of which only the mode counts, a SHA-1, flags, perhaps more flags, and a path. */
static size_t entry_size(const unsigned char *entry, size_t left, uint32_t version)
{
	size_t at = ENTRY_FLAGS_AT + 2, length;

	if (left < at + 4)
		return 0;
	at += entry[ENTRY_FLAGS_AT] & 0x40 ? 2 : 0;
	/* Version 4 has how much of the last path to drop, and no padding. */
	while (version == 4 && at < left && (entry[at++] & 0x80))
		continue;
	length = strnlen((const char *)entry + at, left - at);
	if (version != 4 &&
	    MIN(length, 0xfff) != (size_t)((entry[ENTRY_FLAGS_AT] & 0xf) << 8 | entry[ENTRY_FLAGS_AT + 1]))
		return 0;
	at = version == 4 ? at + length + 1 : (at + length + 8) / 8 * 8;
	return at <= left ? at : 0;
}

bool git_index_equal(const unsigned char *one, const unsigned char *other, size_t size)
{
	size_t at = HEADER_SIZE, mode_at = offsetof(struct entry_stat, mode);

	if (size < HEADER_SIZE + HASH_SIZE || memcmp(one, "DIRC", 4) != 0 || memcmp(one, other, at) != 0)
		return false;
	size -= HASH_SIZE;
	for (uint32_t left = number_at(one + 8); left > 0; left--) {
		size_t length = entry_size(one + at, size - at, number_at(one + 4));

		if (!length || number_at(one + at + mode_at) != number_at(other + at + mode_at) ||
		    !(number_at(one + at + mode_at) & S_IFMT) ||
		    memcmp(one + at + ENTRY_HASH_AT, other + at + ENTRY_HASH_AT, length - ENTRY_HASH_AT) != 0)
			return false;
		at += length;
	}
	return memcmp(one + at, other + at, size - at) == 0;
}

static void hash_make(const unsigned char *data, size_t size, unsigned char ret[HASH_SIZE])
{
	SHA1_CTX state;

	SHA1Init(&state);
	SHA1Update(&state, data, size);
	SHA1Final(ret, &state);
}

static bool entry_amend(unsigned char *at, git_amend_fn *amend)
{
	struct entry_stat entry;
	struct git_stat seen;

	memcpy(&entry, at, sizeof(entry));
	seen = (struct git_stat){ be32toh(entry.ctime), be32toh(entry.ctime_ns), be32toh(entry.ino) };
	if (!amend(&seen))
		return false;
	entry.ctime = htobe32(seen.ctime);
	entry.ctime_ns = htobe32(seen.ctime_ns);
	entry.ino = htobe32(seen.ino);
	memcpy(at, &entry, sizeof(entry));
	return true;
}

bool git_index_amend_data(unsigned char *data, size_t size, git_amend_fn *amend)
{
	unsigned char hash[HASH_SIZE];
	size_t at = HEADER_SIZE, length;
	bool is_changed = false;

	if (size < HEADER_SIZE + HASH_SIZE || memcmp(data, "DIRC", 4) != 0 || number_at(data + 4) > 4)
		return false;
	size -= HASH_SIZE;
	hash_make(data, size, hash);
	if (memcmp(hash, data + size, HASH_SIZE) != 0)
		return false;
	for (uint32_t left = number_at(data + 8); left > 0; left--, at += length) {
		length = entry_size(data + at, size - at, number_at(data + 4));
		if (!length)
			return false;
		is_changed |= entry_amend(data + at, amend);
	}
	hash_make(data, size, data + size);
	return is_changed;
}

bool git_index_amend(int dir_fd, git_amend_fn *amend)
{
	AUTO(close) int fd = open_beneath(dir_fd, GIT_INDEX_NAME, O_RDWR | O_NONBLOCK | O_NOCTTY, 0);
	AUTO(free) char *data = NULL;
	struct stat st;
	size_t size;

	if (fd < 0 || fstat(fd, &st) < 0 || !S_ISREG(st.st_mode) || st.st_nlink > 1 ||
	    io_read_all(fd, INDEX_COMPARE_MAX, &data, &size) < 0 ||
	    !git_index_amend_data((unsigned char *)data, size, amend))
		return false;
	if (lseek(fd, 0, SEEK_SET) == 0)
		io_write_all(fd, data, size);
	futimens(fd, (struct timespec[]){ st.st_atim, st.st_mtim });
	return true;
}

static size_t index_read(int fd, const char *name, char **ret)
{
	AUTO(close) int file_fd = open_beneath(fd, name, O_RDONLY | O_NONBLOCK, 0);
	size_t size;

	return file_fd < 0 || io_read_all(file_fd, INDEX_COMPARE_MAX, ret, &size) < 0 ? 0 : size;
}

bool git_index_is_refreshed(int fd)
{
	AUTO(free) char *old = NULL;
	AUTO(free) char *new = NULL;
	size_t size = index_read(fd, GIT_INDEX_NAME, &old);

	return size > 0 && index_read(fd, GIT_INDEX_NAME ".lock", &new) == size &&
	       git_index_equal((unsigned char *)old, (unsigned char *)new, size);
}
