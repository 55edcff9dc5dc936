/*
 * Keeping a history within its room. The oldest steps go first, since a step can't be undone without the
 * records of all later ones. Safe beside other threads and nodes. Errors are negative errnos.
 */
#pragma once

#include "fs/history/store.h"

#define HISTORY_STEPS_MAX 10000
#define HISTORY_AGE_MAX_US (INT64_C(7) * 24 * 3600 * 1000000)

/* Of the steps that have ended. */
struct history_totals {
	struct amount size;
	size_t count;
	int64_t oldest_end_us;
	int64_t newest_us; /* no closed journal has a later record, and no open one began later */
	size_t running;
	int64_t pruned_us; /* a step that began before this lacks the records of later ones */
};

/* Also closes the journals of view servers that have died. */
int history_measure(const struct context *context, struct history_totals *ret);

/* Whether its age or its number of steps calls for pruning. */
bool history_is_overdue(const struct history_totals *totals);

/*
 * Removes steps until the rest fit in room, and are not overdue. -EBUSY: an undo has not finished. *ret is
 * set in that case too.
 */
int history_prune(const struct context *context, struct amount room, struct history_totals *ret);

struct volume_room {
	struct amount room; /* that a history may take */
	struct amount free; /* on the volume */
	bool is_filling;    /* it is over 70% full */
};

/* For a history that now takes held, once so much more has been written. */
struct volume_room history_volume_room(int volume_fd, struct amount held, int64_t coming_bytes);

/* What is left of these limits, where 0 or less is none. A little more, for the journals of a full context.
 */
struct amount history_quota_room(struct amount limits, struct amount used);

static inline struct amount amount_min(struct amount one, struct amount other)
{
	return (struct amount){ one.bytes < other.bytes ? one.bytes : other.bytes,
				one.inodes < other.inodes ? one.inodes : other.inodes };
}

/* Prunes a context that nobody need be using, by all of those rules. -EBUSY as above. */
int history_sweep(struct volume *volume, const char *id, int64_t coming_bytes);

/* What that could free at most. */
int64_t history_bytes(struct volume *volume, const char *id);
