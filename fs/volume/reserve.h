/*
 * Room that workfs keeps on the volume, so that a full one can be cleaned up: a job needs a lease and a
 * receipt before it can delete anything.
 *
 * It is a folder of files, which hold both blocks and inodes. A borrower removes some and does its writing.
 * Then it makes them again from whatever room is left, before a job can take that. Nothing here reports a
 * failure: the write that needed the room does.
 */
#pragma once

#include "fs/volume/volume.h"

/* How far a borrower may go. Each leaves some for those below it, so that no number of jobs stops a delete.
 */
enum reserve_use {
	RESERVE_TO_BEGIN, /* a lease, or a job's first receipt */
	RESERVE_TO_FINISH,
	RESERVE_TO_DELETE,
};

/* Starts zeroed. */
struct reserve_loan {
	struct volume *volume; /* set once it has borrowed */
	int lock_fd;
};

static inline bool reserve_is_shortage(int code)
{
	return code == -ENOSPC || code == -EDQUOT;
}

/* If code says that the volume is full, frees a little. Returns whether it did, and so whether to try again.
 */
bool reserve_borrow(struct reserve_loan *loan, struct volume *volume, enum reserve_use use, int code);

/* For a delete that can't simply be tried again: frees all of it, if the volume is nearly full. */
void reserve_borrow_all(struct reserve_loan *loan, struct volume *volume);

/* Ends a loan, if there was one. */
void auto_reserve_repay(struct reserve_loan *loan);

/* Makes what is missing, as far as there is room, unless someone on any node has a loan. */
void reserve_fill(struct volume *volume);

/* The same, but only if this process has left it short. Otherwise it makes no system call. */
void reserve_top_up(struct volume *volume);
