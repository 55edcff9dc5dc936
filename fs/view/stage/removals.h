/*
 * Removals on network storage that are put off. Once a job has removed a few names in a row, the next pass
 * the gate at once, are hidden from then on, and leave the volume in parallel, each folder after what it
 * held. Any other change of names waits for them. Thread-safe. Its threads take no lock but that of the
 * steps.
 */
#pragma once

#include "fs/view/gate/gate.h"
#include "fs/view/inodes/resolve.h"

/* Counts a removal of this thread's request, and says whether it may be put off. Under tree_lock. */
bool removals_want(struct view *view, struct inode *dir, const char *name);

/*
 * In place of the gate and the system call, under the name's lock. Returns 1 if it did nothing, and the
 * caller must remove the name itself.
 */
int removals_add(struct view *view, struct change *change, struct pin *dir);

/* True for a name that is gone, whatever the volume says. */
bool removals_hide(const struct inode *dir, const char *name);

/* True, with its attributes, for a folder that has such names. */
bool removals_stat(const struct inode *dir, struct backing *ret);

/* Waits for all of them. The second also ends the run of this thread's request. */
void removals_flush(void);
void removals_interrupt(void);

/* Now and then: once a run has ended, its names are no longer hidden. */
void removals_tick(void);

bool removals_are_pending(void);
