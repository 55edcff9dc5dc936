/* When a context was last used, and whether that is too long ago. Safe beside other threads and nodes. */
#pragma once

#include "fs/context/context.h"

enum verdict {
	VERDICT_DUE,   /* to be packed */
	VERDICT_PURGE, /* packed, and to be deleted */
	VERDICT_PACKED,
	VERDICT_GONE,
	VERDICT_RECENT,
	VERDICT_FOREVER,
	VERDICT_UNREADABLE,
	VERDICT_NOT_CONTEXT,
};

/*
 * Moves last_accessed_at forward if it is stale, and otherwise only reads. A failure is logged: it must not
 * stop the use. context_keep_using is for repeating, and mostly does nothing at all.
 */
void context_note_use(struct context *context, const struct context_defaults *defaults);
void context_keep_using(struct context *context, const struct context_defaults *defaults);

struct expiry {
	int64_t purge_days; /* 0: never */
	enum verdict verdict;
	struct fault reason;
	bool is_done; /* it was packed or purged, also if some of its files could not be freed */
};

/* Sets and returns the verdict on an entry of the volume, and says why. Neither locks nor writes. */
enum verdict expiry_judge(const struct volume *volume, const char *name, struct expiry *expiry);

/* The names that could be contexts, packed ones too, as an array in order. */
int expiry_list(const struct volume *volume, json_t **ret, struct fault *fault);

/* Keeps nodes from getting in each other's way; safety doesn't rest on it. Close it with expiry_unlock. */
int expiry_try_lock(const struct volume *volume);
void expiry_unlock(int *fd);

/* Whether the context has, or may have, ever run a job. Makes nothing. */
bool expiry_has_receipts(const struct volume *volume, const char *id);

/* -EBUSY if anyone has the context open, the caller too. Makes nothing. */
int expiry_check_unused(struct volume *volume, const char *id, struct fault *fault);

/* Deletes a packed context, if that is due once the exclusive locks are held. Not being due is no fault. */
int context_purge(struct volume *volume, const char *id, struct expiry *expiry, struct fault *fault);
