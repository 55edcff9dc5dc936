/*
 * The locks that are held through the views, each of them also on the volume, but see wal.h. Nothing here
 * waits for a lock.
 *
 * A flock sits on its open file's descriptor. Record locks are OFD locks on a descriptor for each owner and
 * file. The kernel doesn't say whether an owner is a process or an open file: see lock_table_drop.
 *
 * Not thread-safe. A zeroed table is empty. The caller does not hold tree_lock.
 */
#pragma once

#include "fs/view/common/view.h"
#include "fs/view/inodes/handle.h"
#include "fs/view/locks/lock-ranges.h"

struct lock_request {
	struct handle *handle;
	bool is_flock;
	uint64_t owner; /* the kernel's name for it; the handle's address for a flock */
	pid_t pid;
	struct lock_range range;
};

/* What one owner holds of one file. */
struct lock_holder {
	struct table_item item;
	struct identity identity;
	struct view *view;
	struct lock_request latest; /* the last request that took something */
	struct lock_ranges ranges;
	struct handle *room; /* fd's place in the budget of open files; NULL if fd is the handle's */
	int fd;
	bool writable;  /* fd is ours, and open for reading and writing */
	bool is_of_wal; /* fd is a copy of the one that holds the whole file for the view */
};

uint64_t lock_file_hash(const struct identity *identity);

/* The next holder after previous (NULL at first) whose locks stand in the request's way. */
struct lock_holder *lock_table_blocker(struct table *table, const struct lock_request *request,
				       const struct lock_holder *previous);

bool lock_table_has_file(struct table *table, const struct identity *identity);

/* Locks or unlocks. -EAGAIN: someone here or elsewhere is in the way, and a flock has lost what it held. */
int lock_table_set(struct view *view, struct table *table, const struct lock_request *request);

/* Answers F_GETLK. */
int lock_table_test(struct table *table, const struct lock_request *request, struct flock *ret);

/*
 * Drops an owner's record locks on the handle's file, at any close: only a process is ever named there.
 * Without an owner, at the last close, it drops every holder that last locked through the handle.
 */
void lock_table_drop(struct view *view, struct table *table, const struct handle *handle,
		     const uint64_t *owner);
