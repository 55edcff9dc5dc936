/*
 * A folder's entries in the order of their names' hashes, which are the offsets that the view gives out.
 *
 * The volume's own offsets won't do. Those of EFS use all 64 bits, and Linux refuses to seek to a negative
 * one. A hash leads back to the same spot on any volume, whatever was made or removed meanwhile.
 *
 * The snapshots of unfinished listings are kept, within a fixed budget. One that is gone is read again, and a
 * folder that is too large for one is read once for each part. Thread-safe.
 */
#pragma once

#include "base/list.h"
#include "fs/view/common/view.h"
#include "fs/view/inodes/inode.h"

/* No entry has an offset this low. Asking for what follows one begins a new listing. */
#define DIR_OFFSET_START (INT64_C(1) << 32)

struct dir_entry {
	int64_t offset;
	uint64_t ino;
	unsigned char type;
	char name[];
};

struct dir_snapshot {
	/* Constant: all entries with an offset above after and up to last, sorted, without the dots. */
	struct dir_entry **entries;
	size_t count, bytes;
	int64_t after, last;

	/* The cache's lock. */
	struct identity identity;
	struct list link;
	unsigned refs;
	bool is_ready;
};

/* A reference to a snapshot with what follows offset, and the index at which that starts. Under tree_lock. */
int dir_snapshot_get(struct view *view, struct inode *dir, int64_t offset, struct dir_snapshot **ret,
		     size_t *ret_index);
void dir_snapshot_put(struct dir_snapshot *snapshot);
DEFINE_AUTO(dir_snapshot, dir_snapshot_put)

/* The reader has come to its end, so it need not be kept. */
void dir_snapshot_forget(struct dir_snapshot *snapshot);
