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

/* True for the lock with which SQLite begins each use of a database. While it is held, the mode stays. */
bool wal_is_first_lock(const struct lock_range *range);

/* fd has that lock. */
bool wal_is_database(const struct view *view, int fd);

/* After the view has taken the database: drops what is cached of the two files beside it. No lock is held. */
void wal_reload(struct view *view, struct inode *database);
