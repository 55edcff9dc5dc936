/*
 * Moving a context's parts between their places and the tree of pack.h. Private to fs/context.
 * Each step is a rename, so whatever is cut short can be restored. Errors are negative errnos.
 */
#pragma once

#include "fs/volume/volume.h"

#define DRAFTS "pack.tmp"

/* Takes the state's folders, and receipts.db, in whose place it leaves a stub. */
int pack_tree_take_state(const struct volume *volume, int state_fd, int tree_fd);

/*
 * Puts back whatever the tree has. If someone has made the context's folder anew, the two are merged: where
 * both have a name, theirs keeps it, and ours gets ".packed-RANDOM" after it.
 */
int pack_tree_restore(const struct volume *volume, const char *id, int state_fd, int tree_fd);

bool pack_tree_has_stub(int state_fd);
