/*
 * Where a context's two folders are, and the locks that keep them together. Private to fs/volume.
 *
 * A delete commits by renaming VOLUME/ID to STATE_DELETED inside the context's state. State with that
 * entry is dead: whoever meets it moves it to the trash, and never uses it.
 *
 * Locks are taken in this order: in-use, edit. The lease is only ever tried.
 */
#pragma once

#include "fs/volume/volume.h"

#define STATE_DIR ".workfs"
#define STATE_CONTEXTS "contexts"
#define STATE_TRASH "trash"

#define STATE_USE_LOCK "use.lock"
#define STATE_EDIT_LOCK "edit.lock"
#define STATE_LEASE_LOCK "lease.lock"
#define STATE_DELETED "deleted"

/* Ends the id in a name in the trash. No id has one. */
#define STATE_TRASH_MARK '@'

/* Opens VOLUME/ID with flags. -ENOENT has a remedy; -ENOTDIR: it is a link or a file. */
int state_open_workspace(const struct volume *volume, const char *id, int flags, struct fault *fault);

/* -ESTALE once someone has removed or replaced .workfs itself: our locks then exclude nobody. */
int state_check_root(const struct volume *volume, struct fault *fault);

/* Returns the live state's folder, made if need be, and the in-use lock, taken with this flock operation. */
int state_enter(const struct volume *volume, const char *id, int operation, int *ret_use_fd);

/* Waits for the edit lock, which is held only for a few steps at a time. For AUTO(storage_unlock). */
int state_lock_edit(const struct volume *volume, int state_fd, struct fault *fault);

/* Moves this state to the trash, unless someone else has. */
int state_retire(const struct volume *volume, const char *id, int state_fd);
