/*
 * One view's dealings with the quota store. The quota store's usage plus all slices is never below what views
 * have put on the volume, because:
 *
 *   - A view says that it is changing files before it does, and grows them only within its slice.
 *   - What it frees is credited only if no other view had a slot meanwhile: that one might have the file
 *     open, or have measured it before. Otherwise the usage is marked stale, and recount.c lowers it.
 *
 * The caller holds the lock. Functions that wait release it meanwhile.
 */
#pragma once

#include <pthread.h>

#include "fs/context/quota-store.h"
#include "fs/context/usage-file.h"
#include "fs/view/inodes/open-files.h"

struct reservation {
	struct context *context;
	struct backlog_methods backlog;
	pthread_mutex_t lock;
	pthread_cond_t drained; /* in_flight or pauses has reached 0 */
	pthread_cond_t woken;   /* for the threads that report and recount */
	struct open_files files;

	/* As of the last visit to the quota store. */
	struct usage_file *usage_file; /* NULL before the first */
	struct usage_head head;
	struct limits limits;
	uint64_t limits_version;
	enum slot_state state;
	bool is_alone, is_only_writer;
	struct amount orphans;
	int64_t visited_us, changing_since_us;
	uint64_t round;  /* the last one answered */
	uint64_t period; /* rises each time the view starts changing files */

	/* Since then. */
	struct amount available, held; /* the slice: unused, and set aside for changes in flight */
	struct amount grown, freed;
	bool was_changed, is_unsure;

	int64_t growth; /* all bytes added less all freed, since the view started */

	bool was_used;    /* since the last tick */
	bool owes_notice; /* .context.json may be out of date */
	unsigned in_flight, pauses;
};

/* Returns a negative errno if the thread that reports can't be started. */
int reservation_start(struct reservation *reservation, struct context *context,
		      struct backlog_methods backlog);

/* Locks the quota store and reports to it. reservation_commit follows, and takes a slice that covers need if
 * it can.
 */
int reservation_begin(struct reservation *reservation);
int reservation_commit(struct reservation *reservation, enum slot_state state, struct amount need);

/* Both, with nothing between them. */
int reservation_visit(struct reservation *reservation, enum slot_state state, struct amount need);

/* Every change lies between these. Admitting waits while a count needs quiet. */
void reservation_admit(struct reservation *reservation);
void reservation_dismiss(struct reservation *reservation);

/* Moves need from available to held. -EDQUOT: the quota store has no room, as far as it knows. */
int reservation_reserve(struct reservation *reservation, struct amount need);

/* A file has been opened. */
void reservation_hold(struct reservation *reservation);

/* Stops admitting, waits for the changes in flight or put off, and gives the slice back. reservation_resume
 * follows. */
void reservation_pause(struct reservation *reservation);
void reservation_resume(struct reservation *reservation);

/* The pause between two looks at the quota store, while waiting for other views. */
void reservation_sleep(struct reservation *reservation);
