/*
 * When a view counts its context again, and tells .context.json.
 *
 * A walk may lower the usage only if no view changed a file meanwhile, and every view has since named the
 * deleted files that it holds open. Any other walk can only raise it. Walks that someone waits for are paid
 * from an allowance of time; the rest run in the background, the rarer the larger the tree.
 *
 * The caller holds the reservation's lock, which is released during a walk, and has no change in flight.
 */
#pragma once

#include "fs/view/gate/quota-reservation.h"

struct recount {
	struct reservation *reservation;
	json_t *extras;    /* for usage_scan_context; replaced, never changed */
	bool is_unchecked; /* a job has begun since the last walk */
	bool is_suspect;   /* and someone else seems to have written */
	bool is_wanted;    /* a walk in the background */
	bool is_exclusive; /* nobody writes to the volume directly */
	bool is_pausing;   /* a thread of ours is asking all views for quiet */
	unsigned walks;    /* in progress */
	int64_t walked_us, notice_due_us;
	int64_t allowance_us, allowance_at_us;
};

/* Starts the background thread. */
int recount_start(struct recount *recount, struct reservation *reservation);

/* Before the usage is shown or relied on: catches up with direct writers now if that is cheap, or else later.
 */
void recount_catch_up(struct recount *recount);

/* Before refusing: takes back other views' slices, and counts if that could help. True if need then fits. */
bool recount_make_room(struct recount *recount, struct amount need);

/* Whether the last walk can stand, if watches show that nobody else has changed anything since. */
bool recount_is_recent(const struct recount *recount);

/* Gives the slice back, and brings the quota store up to date, and .context.json now or in a moment. It walks
 * only a small tree. */
void recount_settle(struct recount *recount, bool tells_now);
