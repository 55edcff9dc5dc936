/* Work on one large and one small file. */
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/io.h"
#include "tools/bench/halt.h"
#include "tools/bench/steps.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#define LARGE "large"
#define SMALL "small"
#define PAGE 4096
#define READS_PER_FILE 8
#define SEED 1

static char scratch[NOISE_SIZE];

uint64_t noise_at(uint64_t index)
{
	return XXH64(&index, sizeof(index), SEED);
}

/* Storage that compresses would make light work of zeros. */
const char *noise_block(void)
{
	static uint64_t words[NOISE_SIZE / sizeof(uint64_t)];

	if (!words[0]) {
		for (size_t i = 0; i < COUNT_OF(words); i++)
			words[i] = noise_at(i) | (i == 0);
	}
	return (const char *)words;
}

int file_finish(int *fd, int r)
{
	int closed = errno_result(close(fd_take(fd)));

	return r < 0 ? r : closed;
}

static int file_open(int dir_fd, const char *path, int flags)
{
	return errno_result(openat(dir_fd, path, flags | O_NOFOLLOW | O_CLOEXEC, 0644));
}

int64_t file_read_through(int dir_fd, const char *path)
{
	AUTO(close) int fd = file_open(dir_fd, path, O_RDONLY);
	int64_t total = 0;
	int r = fd;

	while (r >= 0 && (r = halt_signal() ? -EINTR : errno_result(read(fd, scratch, sizeof(scratch)))) > 0)
		total += r;
	return r < 0 ? r : total;
}

int large_write(struct turn *turn)
{
	int fd = file_open(turn->dir_fd, LARGE, O_WRONLY | O_CREAT | O_EXCL), r = 0;

	if (fd < 0)
		return fd;
	memcpy(scratch, noise_block(), NOISE_SIZE);
	for (int64_t left = turn->options->size_bytes; r >= 0 && left > 0; left -= NOISE_SIZE) {
		/* No two pages are alike, for storage that deduplicates. */
		for (size_t at = 0; at < NOISE_SIZE; at += PAGE)
			memcpy(scratch + at, &left, sizeof(left));
		r = halt_signal() ? -EINTR : io_write_all(fd, scratch, left < NOISE_SIZE ? left : NOISE_SIZE);
	}
	return file_finish(&fd, r < 0 ? r : errno_result(fsync(fd)));
}

static int evict(int dir_fd)
{
	AUTO(close) int fd = file_open(dir_fd, LARGE, O_RDONLY);

	return fd < 0 ? fd : -posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

/* The kernel caches a view's file twice: as the view's, and as the volume's. */
int large_evict(struct turn *turn)
{
	int r = evict(turn->dir_fd);

	return r < 0 || turn->side == SIDE_RAW ? r : evict(turn->testbed->backing_fd);
}

static int wrong_size(struct turn *turn)
{
	return fault_say(turn->fault, -EIO, "the file does not have the size that was written");
}

int large_read(struct turn *turn)
{
	int64_t size = file_read_through(turn->dir_fd, LARGE);

	if (size < 0)
		return (int)size;
	return size == turn->options->size_bytes ? 0 : wrong_size(turn);
}

int large_read_randomly(struct turn *turn)
{
	AUTO(close) int fd = file_open(turn->dir_fd, LARGE, O_RDONLY);
	uint64_t pages = turn->options->size_bytes / PAGE;
	int r = fd;

	for (int64_t i = 0; r >= 0 && !halt_signal() && i < READS_PER_FILE * turn->options->files; i++) {
		r = errno_result(pread(fd, scratch, PAGE, (off_t)(noise_at(i) % pages * PAGE)));
		if (r >= 0 && r != PAGE)
			return wrong_size(turn);
	}
	return r;
}

int large_delete(struct turn *turn)
{
	return errno_result(unlinkat(turn->dir_fd, LARGE, 0));
}

int small_append(struct turn *turn)
{
	int fd = file_open(turn->dir_fd, SMALL, O_WRONLY | O_CREAT | O_EXCL | O_APPEND), r = 0;

	if (fd < 0)
		return fd;
	for (int64_t i = 0; r >= 0 && i < turn->options->files; i++)
		r = halt_signal() ? -EINTR : io_write_all(fd, noise_block(), APPEND_SIZE);
	return file_finish(&fd, r);
}

/* Times act alone, without the open and the close. */
static int small_time(struct turn *turn, int (*act)(int fd))
{
	int fd = file_open(turn->dir_fd, SMALL, O_RDWR), r;

	if (fd < 0)
		return fd;
	turn->start_ns = step_clock_ns();
	r = act(fd);
	turn->end_ns = step_clock_ns();
	return file_finish(&fd, r);
}

static int act_flock(int fd)
{
	return errno_result(flock(fd, LOCK_EX) < 0 ? -1 : flock(fd, LOCK_UN));
}

static int act_fcntl(int fd)
{
	struct flock lock = { .l_type = F_WRLCK }, unlock = { .l_type = F_UNLCK };

	return errno_result(fcntl(fd, F_SETLKW, &lock) < 0 ? -1 : fcntl(fd, F_SETLK, &unlock));
}

static int act_fsync(int fd)
{
	int r = io_write_all(fd, noise_block(), PAGE);

	return r < 0 ? r : errno_result(fsync(fd));
}

int small_flock(struct turn *turn)
{
	return small_time(turn, act_flock);
}

int small_fcntl(struct turn *turn)
{
	return small_time(turn, act_fcntl);
}

int small_fsync(struct turn *turn)
{
	return small_time(turn, act_fsync);
}

int small_delete(struct turn *turn)
{
	return errno_result(unlinkat(turn->dir_fd, SMALL, 0));
}
