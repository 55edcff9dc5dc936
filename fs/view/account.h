/*
 * One view's dealings with the ledger. The ledger's usage plus all slices is never below what views have put
 * on the volume, because:
 *
 *   - A view says that it is changing files before it does, and grows them only within its slice.
 *   - What it frees is credited only if no other view had a slot meanwhile: that one might have the file
 *     open, or have measured it before. Otherwise the usage is marked stale, and recount.c lowers it.
 *
 * The caller holds the lock. Functions that wait release it meanwhile.
 */
#pragma once

#include <pthread.h>

#include "fs/view/open_files.h"
#include "fs/volume/book.h"
#include "fs/volume/ledger.h"

struct account {
	struct context *context;
	pthread_mutex_t lock;
	pthread_cond_t drained; /* in_flight or pauses has reached 0 */
	pthread_cond_t woken;   /* for the threads that report and recount */
	struct open_files files;

	/* As of the last visit to the ledger. */
	struct book *book; /* NULL before the first */
	struct book_head head;
	struct limits limits;
	enum slot_state state;
	bool is_alone, is_only_writer;
	struct amount orphans;
	int64_t visited_us;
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
int account_start(struct account *account, struct context *context);

/* Locks the ledger and reports to it. account_commit follows, and takes a slice that covers need if it can.
 */
int account_begin(struct account *account);
int account_commit(struct account *account, enum slot_state state, struct amount need);

/* Both, with nothing between them. */
int account_visit(struct account *account, enum slot_state state, struct amount need);

/* Every change lies between these. Admitting waits while a count needs quiet. */
void account_admit(struct account *account);
void account_dismiss(struct account *account);

/* Moves need from available to held. -EDQUOT: the ledger has no room, as far as it knows. */
int account_reserve(struct account *account, struct amount need);

/* A file has been opened. */
void account_hold(struct account *account);

/* Stops admitting, waits for the changes in flight and gives the slice back. account_resume follows. */
void account_pause(struct account *account);
void account_resume(struct account *account);

/* Waits for a signal, or until a time of clock_steady_us. */
void account_wait(struct account *account, pthread_cond_t *condition, int64_t until_us);

/* The pause between two looks at the ledger, while waiting for other views. */
void account_sleep(struct account *account);
