/*
 * A context's receipts.db. Only the holder of the lease opens it.
 *
 * Every call blocks on the volume, and every change is durable when it returns.
 * One thread at a time.
 */
#pragma once

#include "sched/receipts/receipt.h"

#define STORE_FORMAT 1

struct store;
struct volume;

/*
 * Drops what this machine has cached of the database's files, which must not be open. On ceph-fuse a lock
 * doesn't, and a stale page could hide a job that another node has run.
 */
void store_drop_cache(int dir_fd);

/* Creates the database if need be, and refuses a newer format. Without dir it lives in memory. */
int store_open(const char *dir, const char *context, struct store **ret, struct fault *fault);

/* For a read-only volume. A job that its daemon left unfinished reads as the next holder would store it. */
int store_open_read_only(const char *dir, const char *context, struct store **ret, struct fault *fault);

/* From now on, a receipt without output is stored on a full volume too (fs/volume/reserve.h). */
void store_use_reserve(struct store *store, struct volume *volume);

void store_close(struct store *store);
DEFINE_AUTO(store, store_close)

/* Closes it without touching its files, which may be another node's by now. */
void store_abandon(struct store *store);

/* -EEXIST: the id or the key is taken. */
int store_insert(struct store *store, const struct receipt *receipt, struct fault *fault);

/* The same, but it is durable only with the next change. Until then it outlasts the daemon, not the machine.
 */
int store_insert_unflushed(struct store *store, const struct receipt *receipt, struct fault *fault);

/* Writes all that can change. A final state never changes to another: -ESTALE. */
int store_update(struct store *store, const struct receipt *receipt, struct fault *fault);

/* What a running job has written to one stream since it was last saved. */
struct output_news {
	struct span spans[3];       /* those of a capture, in order; the rest are empty */
	int64_t gap_start, gap_end; /* what is no longer kept */
};

/* For a job that is working, and otherwise it does nothing. The pieces go when the job's final state is
 * stored. */
int store_save_pieces(struct store *store, const char *id, const struct output_news news[STREAM_COUNT],
		      struct fault *fault);

/* Makes them the output of a working receipt, here and in the store, if there are any and there is room. */
void store_gather_pieces(struct store *store, struct receipt *receipt);

/* With their output. -ENOENT if there is none. */
int store_find(struct store *store, const char *id, struct receipt **ret, struct fault *fault);
int store_find_key(struct store *store, const char *key, struct receipt **ret, struct fault *fault);

enum store_filter {
	STORE_ALL,
	STORE_ALL_WITHOUT_OUTPUT, /* each output has its total, size and head_size, but no data */
	STORE_UNSETTLED,          /* not final, or with a process identity; found through an index */
};

/*
 * Gives the first receipt after *cursor, in order of submission, and moves *cursor, which starts at 0.
 * Returns 1, or 0 when there are no more.
 */
int store_next(struct store *store, enum store_filter filter, int64_t *cursor, struct receipt **ret,
	       struct fault *fault);

/* The same, newest first. filter is not STORE_UNSETTLED. */
int store_previous(struct store *store, enum store_filter filter, int64_t *cursor, struct receipt **ret,
		   struct fault *fault);

/* For all but min_age_ms, 0 is no limit. Ages count from a job's end. */
struct retention {
	int64_t min_age_ms; /* a younger receipt stays, whatever the others say; its output need not */
	int64_t max_age_ms, count, output_bytes;
	/* Optional. Asked only when the wall clock would drop a receipt: the time to go by instead. */
	int64_t (*certain_us)(const void *data);
	const void *data;
};

/*
 * One small step towards the limits, which spares unsettled receipts. Returns 1 if it dropped anything, or 0.
 * Unlike other changes, a crash may undo it.
 */
int store_prune(struct store *store, const struct retention *limits, struct fault *fault);
