/*
 * Keeps the base's git gc from dropping what a context borrows. One ref, NAMESPACE/pins, leads to a chain of
 * commits, whose other parents and whose trees are what has been pinned. No commit can refer to an annotated
 * tag, and a ref for each would slow a base that has thousands, so those are copied to the private side.
 */
#pragma once

#include "worktree/common/ref-store.h"
#include "worktree/objects/walk.h"

#define PINS_FORMAT NAMESPACE_FORMAT "/pins"

/*
 * A copy of that ref, from when the context is first packed. Version 0.1.0 takes a packed context for gone,
 * and ignores pins, but does not remove a base in which another ref has commits of its own.
 */
#define HELD_DIR "refs/workfs/held"

/*
 * Pins the objects whose ids are the keys of ids, each of them in the base or in the intake, and commits the
 * intake on the way.
 */
int pins_add(struct ref_store *base, struct walk *walk, struct intake *intake, json_t *ids,
	     struct fault *fault);
