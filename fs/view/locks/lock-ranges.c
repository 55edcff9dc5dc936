#include "fs/view/locks/lock-ranges.h"

#include "base/cleanup.h"

struct lock_range lock_range_from_flock(const struct flock *lock)
{
	return (struct lock_range){ .first = lock->l_start,
				    .last = lock->l_len ? lock->l_start + (lock->l_len - 1) : INT64_MAX,
				    .type = lock->l_type };
}

struct flock lock_range_to_flock(const struct lock_range *range)
{
	return (struct flock){ .l_type = range->type,
			       .l_whence = SEEK_SET,
			       .l_start = range->first,
			       .l_len = range->last == INT64_MAX ? 0 : range->last - range->first + 1 };
}

static void ranges_append(struct lock_ranges *ranges, struct lock_range range)
{
	struct lock_range *end = ranges->items + ranges->count;

	if (ranges->count && end[-1].type == range.type && end[-1].last == range.first - 1)
		end[-1].last = range.last;
	else
		ranges->items[ranges->count++] = range;
}

int lock_ranges_with(const struct lock_ranges *ranges, const struct lock_range *change,
		     struct lock_ranges *ret)
{
	struct lock_ranges next = { .items = calloc(ranges->count + 2, sizeof(*next.items)) };

	if (!next.items)
		return -ENOLCK;
	for (size_t i = 0; i < ranges->count && ranges->items[i].first < change->first; i++) {
		struct lock_range before = ranges->items[i];

		if (before.last >= change->first)
			before.last = change->first - 1;
		ranges_append(&next, before);
	}
	if (change->type != F_UNLCK)
		ranges_append(&next, *change);
	for (size_t i = 0; i < ranges->count; i++) {
		struct lock_range after = ranges->items[i];

		if (after.last <= change->last)
			continue;
		if (after.first <= change->last)
			after.first = change->last + 1;
		ranges_append(&next, after);
	}
	if (next.count > LOCK_RANGES_MAX) {
		free(next.items);
		return -ENOLCK;
	}
	*ret = next;
	return 0;
}

const struct lock_range *lock_ranges_conflict(const struct lock_ranges *ranges,
					      const struct lock_range *wanted)
{
	for (size_t i = 0; i < ranges->count && ranges->items[i].first <= wanted->last; i++)
		if (ranges->items[i].last >= wanted->first &&
		    (wanted->type == F_WRLCK || ranges->items[i].type == F_WRLCK))
			return &ranges->items[i];
	return NULL;
}
