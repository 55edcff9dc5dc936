/*
 * Folders that the running job has made on network storage, and is filling. The kernel looks each name up
 * before it creates it, and here the answer is known: the folder held nothing from before the job.
 *
 * What others put there meanwhile need not show before the next job. It shows all the same, except to one
 * lookup in the second after each name that we make.
 *
 * Thread-safe.
 */
#pragma once

#include "fs/view/common/view.h"
#include "fs/view/inodes/inode.h"

/* The view has just made this folder. Under tree_lock. */
void new_dirs_begin(const struct view *view, struct inode *dir);

/* After trying to make and record a name in any folder. Returns result. */
int new_dirs_note(struct inode *dir, int result);

/* True if the name can be called missing without asking. The kernel must not keep that answer. */
bool new_dirs_lacks(struct view *view, struct inode *dir, const char *name);

/* From now on, others' changes must show in this folder, or in all that have been made. */
void new_dirs_end(struct inode *dir);
void new_dirs_end_all(void);
