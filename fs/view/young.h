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

#include "fs/view/node.h"
#include "fs/view/view.h"

/* The view has just made this folder. Under tree_lock. */
void young_begin(const struct view *view, struct node *dir);

/* After trying to make and record a name in any folder. Returns result. */
int young_note(struct node *dir, int result);

/* True if the name can be called missing without asking. The kernel must not keep that answer. */
bool young_lacks(struct view *view, struct node *dir, const char *name);

/* From now on, others' changes must show in this folder, or in all that have been made. */
void young_end(struct node *dir);
void young_end_all(void);
