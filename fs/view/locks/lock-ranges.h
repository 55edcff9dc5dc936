/* The bytes of one file that one owner has locked. A zeroed set is empty. Not thread-safe. */
#pragma once

#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LOCK_RANGES_MAX 10000

struct lock_range {
	int64_t first, last; /* last is INT64_MAX for "to the end, however far" */
	short type;          /* F_RDLCK, F_WRLCK or F_UNLCK */
};

/* In order, and apart. Neighbours of one type are joined, as F_GETLK shows them. */
struct lock_ranges {
	struct lock_range *items; /* malloc'd */
	size_t count;
};

struct lock_range lock_range_from_flock(const struct flock *lock);
struct flock lock_range_to_flock(const struct lock_range *range);

/* The set as it would be after locking or unlocking a range. -ENOLCK: too many ranges, or no memory. */
int lock_ranges_with(const struct lock_ranges *ranges, const struct lock_range *change,
		     struct lock_ranges *ret);

/* The first range that keeps another owner from taking wanted, or NULL. */
const struct lock_range *lock_ranges_conflict(const struct lock_ranges *ranges,
					      const struct lock_range *wanted);
