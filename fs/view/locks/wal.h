/*
 * SQLite's WAL mode relies on a file that its users map, and two kernel caches of that file lose rows. So a
 * view holds such a database for itself: while any of its users has a lock on it, the volume has one write
 * lock on the whole file, and only lock-table.h has theirs. Whoever comes another way gets "database is
 * locked", and so do this view's users while someone else has the database open.
 *
 * The caller holds the locks' mutex.
 */
#pragma once

#include "fs/view/inodes/handle.h"
#include "fs/view/locks/lock-ranges.h"

/*
 * True if this first lock of an owner, which fd has on the volume, shows that the file is such a database.
 * For one that is encrypted only the lock on its "-shm" file does, and then that file is held instead.
 */
bool wal_begins(const struct handle *handle, const struct lock_range *range, int fd);

/* After the view has taken that file: drops what is cached of the log and its index. No lock is held. */
void wal_reload(struct view *view, struct inode *taken);
