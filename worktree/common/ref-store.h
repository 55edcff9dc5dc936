/* Changes the refs of the base or of the private copy, by git's own protocol, beside a running git. */
#pragma once

#include "base/buffer.h"
#include "worktree/common/lockfile.h"
#include "worktree/common/refs.h"

struct ref_store {
	const struct worktree *worktree;
	enum side side;
	struct refs refs;
};

static inline struct ref_store ref_store_of(const struct worktree *worktree, enum side side)
{
	return (struct ref_store){ .worktree = worktree, .side = side, .refs.fd = side_fd(worktree, side) };
}

static inline void auto_ref_store_clear(struct ref_store *store)
{
	auto_refs_clear(&store->refs);
}

/* -EAGAIN: its value is not old. -ENOTDIR: it is new, and another ref's name is in the way. */
int ref_store_lock(struct ref_store *store, const char *name, const char *old, struct lockfile *lock,
		   struct fault *fault);

/* Durably gives a locked ref its value; "" deletes it. */
int ref_store_commit(struct ref_store *store, const char *name, const char *old, const char *value,
		     struct lockfile *lock, struct fault *fault);

/* Both steps. */
int ref_store_swap(struct ref_store *store, const char *name, const char *old, const char *value,
		   struct fault *fault);

/* The same, whatever its value was. */
int ref_store_set(struct ref_store *store, const char *name, const char *value, struct fault *fault);

/*
 * Creates many refs by one rewrite of packed-refs. Those that it can't, because they are symbolic, exist or
 * clash with one that does, it removes from the ref map.
 */
int ref_store_create_packed(struct ref_store *store, json_t *refs, struct fault *fault);

/* Appends a ref map as the text of a packed-refs. -EBADMSG: a value is not direct. */
int ref_map_format(json_t *refs, struct buffer *text);

/* Whether a failure concerns only that one ref's name. */
static inline bool ref_store_refused_name(int result)
{
	return result == -ENOTDIR || result == -ENAMETOOLONG || result == -ELOOP;
}
