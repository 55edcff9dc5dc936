/*
 * Where a context's two folders are, and the locks that keep them together. Private to fs.
 *
 * A delete commits by renaming VOLUME/ID to STATE_DELETED inside the context's state. State with that
 * entry is dead: whoever meets it moves it to the trash, and never uses it.
 *
 * Locks are taken in this order: in-use, edit. The lease and the pack lock are only ever tried.
 */
#pragma once

#include <stdint.h>

#include "fs/volume/volume.h"

#define STATE_DIR ".workfs"
#define STATE_CONTEXTS "contexts"
#define STATE_TRASH "trash"

#define STATE_USE_LOCK "use.lock"
#define STATE_EDIT_LOCK "edit.lock"
#define STATE_FILES_LOCK "files.lock" /* the file tools', and fs/view/inodes/writer-mark.h */
#define STATE_LEASE_LOCK "lease.lock"
#define STATE_DELETED "deleted"
#define STATE_DRAFT "draft"     /* a new context is built here, and then renamed into sight */
#define STATE_PACKED "packed"   /* pack.h */
#define STATE_HISTORY "history" /* fs/history/store.h, like the next */
#define STATE_UNDOING "undoing"
#define STATE_EDITING "editing" /* sched/files/overwrite.h */

/* Ends the id in a name in the trash. No id has one. */
#define STATE_TRASH_MARK '@'

/* Opens VOLUME/ID with flags. -ENOENT has a remedy; -ENOTDIR: it is a link or a file. */
int state_open_workspace(const struct volume *volume, const char *id, int flags, struct fault *fault);

/* -ESTALE once someone has removed or replaced .workfs itself: our locks then exclude nobody. */
int state_check_root(const struct volume *volume, struct fault *fault);

/* Returns the live state's folder, made if need be, and the in-use lock, taken with this flock operation. */
int state_enter(const struct volume *volume, const char *id, int operation, int *ret_use_fd);

/* state_enter, exclusively, with the lease's lock too. -EBUSY, after a moment, if anyone has either. */
int state_seize(const struct volume *volume, const char *id, int *ret_use_fd, int *ret_lease_fd,
		struct fault *fault);

/* Tells nodes that keep the in-use lock only in case of another call to let it go: it changes the stamp. */
void state_knock(const struct volume *volume, const char *id);

/* 0 if it can't be read. */
uint64_t state_knock_stamp(const struct volume *volume, const char *id);

/* -EBUSY where state_seize would give it. Makes no state. */
int state_check_unused(const struct volume *volume, const char *id, struct fault *fault);

/* Whether an edit in place is half done; or an undo, unless the node binds, and so can't roll one back. */
bool state_has_unfinished(int state_fd, bool binds);

/* -EBUSY while either is half done. Some of the context's content may then be only in its state. */
int state_check_settled(const struct volume *volume, const char *id, int state_fd, struct fault *fault);

/* Renames VOLUME/ID, durably. */
int state_move_workspace(const struct volume *volume, const char *id, int dir_fd, const char *name,
			 struct fault *fault);

/* Waits for the edit lock, which is held only for a few steps at a time. For AUTO(storage_unlock). */
int state_lock_edit(const struct volume *volume, int state_fd, struct fault *fault);

/* Moves this state to the trash, unless someone else has. */
int state_retire(const struct volume *volume, const char *id, int state_fd);

int state_move_to_trash(const struct volume *volume, const char *id, int dir_fd, const char *path);

/* Removes what the trash has of id, or all if that is NULL. Goes on past a failure. Returns how many it
 * found. */
int state_empty_trash(const struct volume *volume, const char *id, struct fault *fault);
