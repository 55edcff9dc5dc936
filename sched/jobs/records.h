/*
 * What a node holds of one context on the volume: the context itself, its lease
 * and its receipts. Opening them settles what an earlier holder left unfinished.
 *
 * Everything here blocks, and so runs in the lane of the context's seat.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "fs/volume/lease.h"
#include "sched/jobs/scheduler.h"
#include "sched/jobs/store.h"

struct records {
	const struct scheduler *scheduler;
	const char *id;
	const char *own_volume_path; /* for a stateless job: the throwaway folder that it has for a volume */

	struct volume *own_volume;
	struct context *context;
	struct lease *lease;
	pthread_mutex_t lease_lock;   /* to change or, outside the lane, to use the lease and its context */
	_Atomic int64_t confirmed_us; /* when the storage last vouched for it */
	atomic_bool is_lost;
	struct holder holder; /* after -EREMOTE */
	int64_t yielded_generation, yielded_us;
	bool is_marked;      /* marks.h */
	struct store *store; /* NULL while closed */
	unsigned openings;   /* a view from an earlier opening may show a folder that is gone */
	bool is_reserved;    /* an uncertain job's processes may live */
	json_t *manifest;    /* worktree/manifest.h; the loop gets copies, since jansson's counts race */
	json_t *imported;    /* if this opening finished an import, what the git helper said */
	bool owes_publish;   /* as of the opening or its own last one: see publishing_is_owed */
	struct receipt **unsaved;
	size_t unsaved_count;
};

enum {
	RECORDS_CREATE = 1, /* the context, if it is missing */
	RECORDS_RENEW = 2,  /* start over if someone removed it behind our back; only while it has no job */
	RECORDS_LINGER = 4, /* keep the context open if the lease is busy, for the next try */
	RECORDS_MARK = 8,   /* jobs may follow */
};

/* Cheap when they are open already. -EREMOTE: it is another node's turn. -ENOLINK: the lease is lost. */
int records_open(struct records *records, unsigned flags, struct fault *fault);
void records_close(struct records *records);

/* Leaves receipts.db whole in one file, and keeps the lease. Only records_close may follow. */
int records_close_store(struct records *records, struct fault *fault);

/* Closes them for another node's sake, and for a while won't open them before that one has. */
void records_yield(struct records *records);

/* Whether that while is still going on. It does not block. */
bool records_have_yielded(const struct records *records);

/* witness_check, and then what the dead left in this machine's cache is written to the volume. */
int records_prove(const struct records *records, const json_t *witness, int wait_ms, struct fault *doubt);

/* Stores a change to a receipt, unless the lease is lost. */
int records_update(struct records *records, const struct receipt *receipt, struct fault *fault);

/* For any worker, not only the lane's: has the storage vouch for the lease, if there is one. */
int records_confirm_aside(struct records *records, struct fault *fault);

/* -ESTALE if the open folder is no longer the context's. A job would write to the wrong place. */
int records_check_current(const struct records *records, struct fault *fault);

/* Reads the manifest again. With settle, it first undoes or finishes what is half done. */
int records_load_worktrees(struct records *records, bool settle, struct fault *fault);

/* publishing_run. After a failure, every later one takes all worktrees, on any node, until one succeeds. */
json_t *records_publish(struct records *records, const json_t *only);

/* -EBUSY, with what is known and the remedy, while the context is reserved. */
int records_check_free(struct records *records, struct fault *fault);

/* Frees a reserved context on someone's word. *ret is an array of the receipts that reserved it. */
int records_recover(struct records *records, const char *decided_by, json_t **ret, struct fault *fault);

/*
 * Stores a final receipt. If that fails it takes the receipt over, leaving NULL, and tries again
 * whenever the records are used or flushed. Closing them is its last chance.
 */
int records_save_final(struct records *records, struct receipt **receipt, struct fault *fault);
int records_flush(struct records *records, struct fault *fault);

/* What to tell a caller about a job that is neither live nor final in the store. */
int records_explain_unsaved(const char *job_id, struct fault *fault);
