/*
 * Keeps an edit from losing what others write. An editor (actor.h) opens a file to read, and renames a new
 * one over it. From its opening of the file, those who would open it for writing wait, and then get the new
 * file. If the file has changed all the same, the rename is refused.
 *
 * A context has one edit at a time, which the file tools' lock ensures. Thread-safe.
 */
#pragma once

#include "fs/view/gate/gate.h"

/*
 * Takes tree_lock, shared, for an open, also if it fails. It may wait first. -ETXTBSY, for an editor: a
 * program keeps the file open for writing, and would go on writing to the old one.
 */
int edit_lock_to_open(struct view *view, struct inode *inode, bool changes);

/*
 * Under tree_lock, before an open for writing or after a create: keeps edits on other nodes off the file.
 * Before an open it waits for one that is under way, and gives up the lock meanwhile. -EBUSY: that takes too
 * long.
 */
int edit_mark_writer(struct view *view, struct handle *handle, const struct inode *inode);

/* Under the exclusive tree_lock. -EAGAIN if an editor's rename would lose a change. */
int edit_check_rename(struct view *view, const struct change *change);

/* The same for an editor that opens the file to change it in place. path_fd is that file on the volume. */
int edit_check_overwrite(struct view *view, const struct inode *inode, int path_fd);

/* Someone has changed something. */
void edit_note_change(const struct change *change);

/* Lets the writers go on, if the edit is this actor's. NULL does nothing. */
void edit_end(const struct actor *actor);
