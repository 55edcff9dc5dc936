#include "fs/view/stamp.h"

#include <time.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

/* Covers a tick of the storage's clock, and how far that may lag ours. */
#define SETTLE_S 1
/* Times without a fraction may count in steps of two seconds. */
#define SETTLE_COARSE_S 3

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

uint64_t stamp_read(int fd)
{
	struct timespec now;
	struct stat st;

	clock_gettime(CLOCK_REALTIME, &now);
	return fstat(fd, &st) < 0 ? 0 : stamp_of(&st, now);
}
