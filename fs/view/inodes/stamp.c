#include "fs/view/inodes/stamp.h"

#include <time.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/clock.h"

#define ASK_INTERVAL_US 60000000
/* Covers a tick of the storage's clock. */
#define SETTLE_S 1
/* Times without a fraction may count in steps of two seconds. */
#define SETTLE_COARSE_S 3

struct timespec stamp_now(const struct volume *volume)
{
	static _Atomic int64_t offset_us, due_us;
	int64_t now_us;

	if (clock_steady_us() >= due_us) {
		now_us = volume_time_us(volume) ?: clock_node_us();
		offset_us = now_us - clock_steady_us();
		due_us = clock_steady_us() + ASK_INTERVAL_US;
	}
	now_us = offset_us + clock_steady_us();
	return (struct timespec){ .tv_sec = now_us / 1000000, .tv_nsec = now_us % 1000000 * 1000 };
}

uint64_t stamp_of(const struct stat *st, struct timespec now)
{
	int64_t facts[] = { st->st_ctim.tv_sec, st->st_ctim.tv_nsec, st->st_mtim.tv_sec, st->st_mtim.tv_nsec,
			    st->st_size };
	time_t latest = now.tv_sec - (st->st_ctim.tv_nsec ? SETTLE_S : SETTLE_COARSE_S);

	if (st->st_ctim.tv_sec <= 0 || st->st_ctim.tv_sec > latest ||
	    (st->st_ctim.tv_sec == latest && st->st_ctim.tv_nsec > now.tv_nsec))
		return 0;
	return XXH64(facts, sizeof(facts), 0);
}

uint64_t stamp_read(const struct volume *volume, int fd)
{
	struct timespec now = stamp_now(volume);
	struct stat st;

	return fstat(fd, &st) < 0 ? 0 : stamp_of(&st, now);
}
