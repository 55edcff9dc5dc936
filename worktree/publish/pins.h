/*
 * Keeps the base's git gc from dropping what a context borrows. One ref, NAMESPACE/pins, leads to a chain of
 * commits, whose other parents and whose trees are what has been pinned. No commit can refer to an annotated
 * tag, and a ref for each would slow a base that has thousands, so those are copied to the private side.
 */
#pragma once

#include "worktree/common/ref-store.h"
#include "worktree/objects/walk.h"

/*
 * Pins the objects whose ids are the keys of ids, each of them in the base or in the intake, and commits the
 * intake on the way.
 */
int pins_add(struct ref_store *base, struct walk *walk, struct intake *intake, json_t *ids,
	     struct fault *fault);

/* The same, but it lets go of all else that was pinned. */
int pins_replace(struct ref_store *base, struct walk *walk, struct intake *intake, json_t *ids,
		 struct fault *fault);

/* Whether the base keeps the commit without the context's pins, which go with the worktree. */
bool commit_is_kept(const struct base *base, const char *id, const git_oid *commit);

/* Lets go of what only this context's pins keep. Its published branches and tags stay, and so does
 * what they had when it was packed. records_fd is -1 if no records are left to note a lock in. */
int pins_remove(struct base *base, int records_fd, const char *context_id, struct fault *fault);
