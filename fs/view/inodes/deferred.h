/*
 * Files that are open for reading through the view, but not yet on the volume. The kernel's cache, or what
 * was fetched ahead, answers most readers, and their opens need not reach network storage at all.
 *
 * Thread-safe. Its lock comes after tree_lock and before a name's.
 */
#pragma once

#include "fs/view/common/view.h"
#include "fs/view/inodes/handle.h"

/* Stands in for handles_attach. False if the file must be opened now. */
bool deferred_attach(struct handle *handle, struct inode *inode);

/* Comes before handles_release. */
void deferred_forget(struct handle *handle);

/* Gives any handle its descriptor. The caller holds tree_lock for the first, and no lock for the second. */
int deferred_open_locked(struct view *view, struct handle *handle);
int deferred_open(struct view *view, struct handle *handle);

/* Before a file loses a name, or the mode of a file or folder shuts us out. Under tree_lock. */
int deferred_open_all(struct view *view, struct inode *inode);

/* Opens what the actor has held for a second, before a direct writer takes its name. Under no lock. */
void deferred_open_overdue(struct view *view, const struct actor *actor);
