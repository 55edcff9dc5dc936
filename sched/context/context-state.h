/*
 * What a node holds of one context on the volume: the context itself, its lease
 * and its receipts. Opening it settles what an earlier holder left unfinished.
 *
 * Everything here blocks, and so runs in the active context's lane.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "fs/context/lease.h"
#include "sched/core/node.h"
#include "sched/store/store.h"

struct context_state {
	const struct node *node;
	const char *id;
	const char *own_volume_path; /* for a stateless job: the throwaway folder that it has for a volume */

	struct volume *own_volume;
	struct context *context;
	struct lease *lease;
	struct lease *shared_lease;   /* in its place, on a read-only volume */
	pthread_mutex_t lease_lock;   /* to change or, outside the lane, to use the lease and its context */
	_Atomic int64_t confirmed_us; /* when the storage last vouched for it */
	atomic_bool is_lost;
	const struct node_address *announced; /* with the lease */
	struct holder holder;                 /* after -EREMOTE */
	int64_t yielded_generation, yielded_us;
	bool is_indexed;     /* unfinished-index.h */
	struct store *store; /* NULL while closed */
	bool is_frozen;      /* store only reads */
	unsigned openings;   /* a view from an earlier opening may show a folder that is gone */
	bool is_reserved;    /* an uncertain job's processes may live */
	json_t *manifest;    /* worktree/manifest.h; the loop gets copies, since jansson's counts race */
	json_t *imported;    /* if this opening finished an import, what the git helper said */
	json_t *base_tips;   /* by worktree, for trusted-commits.h; NULL until it is needed */
	json_t *shielded_by; /* likewise, for shields.h */
	bool owes_publish;   /* as of the opening or its own last one: see publishing_is_owed */
	struct receipt **unsaved;
	size_t unsaved_count;
};

enum {
	STATE_OPEN_CREATE = 1, /* the context, if it is missing */
	STATE_OPEN_RENEW = 2, /* start over if someone removed it behind our back; only while it has no job */
	STATE_OPEN_LINGER = 4, /* keep the context open if the lease is busy, for the next try */
	STATE_OPEN_MARK = 8,   /* jobs may follow */
	STATE_OPEN_READ = 16,  /* a read-only volume will do; context_state_end_reading follows */
};

/* Cheap when it is open already. -EREMOTE: it is another node's turn. -ENOLINK: the lease is lost. */
int context_state_open(struct context_state *state, unsigned flags, struct fault *fault);
void context_state_close(struct context_state *state);

/* Closes it if it is open only for reading, since no other node could ask for the lease meanwhile. */
void context_state_end_reading(struct context_state *state);

/* Leaves receipts.db whole in one file, and keeps the lease. Only queries and context_state_close may follow.
 */
int context_state_close_store(struct context_state *state, struct fault *fault);

/* Closes it for another node's sake, and for a while won't open it before that one has. */
void context_state_yield(struct context_state *state);

/* Whether that while is still going on. It does not block. */
bool context_state_has_yielded(const struct context_state *state);

/* process_identity_check, and then what the dead left in this machine's cache is written to the volume. */
int context_state_prove(const struct context_state *state, const json_t *identity, int wait_ms,
			struct fault *doubt);

/* Stores a change to a receipt, unless the lease is lost. */
int context_state_update(struct context_state *state, const struct receipt *receipt, struct fault *fault);

/* Likewise, store_save_pieces. */
int context_state_save_pieces(struct context_state *state, const char *job_id,
			      const struct output_news news[STREAM_COUNT], struct fault *fault);

/* For any worker, not only the lane's: has the storage vouch for the lease, if there is one. */
int context_state_confirm_aside(struct context_state *state, struct fault *fault);

/* -ESTALE if the open folder is no longer the context's. A job would write to the wrong place. */
int context_state_check_current(const struct context_state *state, struct fault *fault);

/* Reads the manifest again. With settle, it first undoes or finishes what is half done. */
int context_state_load_worktrees(struct context_state *state, bool settle, struct fault *fault);

struct publish_cause;

/*
 * publishing_run_for, where NULL is a cause that has touched everything. After a failure, every later one
 * takes all worktrees, on any node, until one succeeds.
 */
json_t *context_state_publish(struct context_state *state, const struct publish_cause *cause);

/* -EBUSY, with what is known and the remedy, while the context is reserved. */
int context_state_check_free(struct context_state *state, struct fault *fault);

/* Frees a reserved context on someone's word. *ret is an array of the receipts that reserved it. */
int context_state_recover(struct context_state *state, const char *decided_by, json_t **ret,
			  struct fault *fault);

/*
 * Stores a final receipt. If that fails it takes the receipt over, leaving NULL, and tries again
 * whenever the state is used or flushed. Closing it is its last chance.
 */
int context_state_save_final(struct context_state *state, struct receipt **receipt, struct fault *fault);
int context_state_flush(struct context_state *state, struct fault *fault);

/* What to tell a caller about a job that is neither live nor final in the store. */
int context_state_explain_unsaved(const char *job_id, struct fault *fault);
