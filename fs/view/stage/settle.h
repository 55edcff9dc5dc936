/* The beginning and the end of a staged tree. Private. Thread-safe. */
#pragma once

#include "fs/view/stage/tree.h"

/* Whether this thread's request may put anything off in a folder of the volume. Under tree_lock. */
bool settle_may_put_off(const struct view *view, const struct inode *dir);

/* Counts those who forbid that. */
extern atomic_uint settle_bans;

/* One tree, which may be gone, one actor's trees, or with NULL for both all. The caller holds no lock. */
void settle_trees(struct view *view, const struct stage_tree *only, const struct actor *whose);

/* For the actor's receipt: a path from the view's root, and one beneath it, has not reached the volume. */
void settle_note_unsent(const struct view *view, struct actor *actor, const char *top, const char *path,
			int error);
