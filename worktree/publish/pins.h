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

/* Lets go of what only this context's pins keep. Its published branches and tags stay. */
int pins_remove(struct base *base, const char *context_id, struct fault *fault);
