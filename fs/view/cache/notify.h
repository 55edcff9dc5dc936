/*
 * Follows the changes that others make on a local disk, and turns them into a list of what the kernel must
 * drop. Thread-safe. Its lock comes before that of the inodes.
 *
 * Each file has a watch of its own, because a folder's hears nothing of a write through a link elsewhere.
 */
#pragma once

#include "base/buffer.h"
#include "fs/view/inodes/resolve.h"

struct notify;

/* What is out of date. A zeroed one is empty. */
struct stale {
	struct buffer
		records; /* an inode, which is held and counted in its stale_count, then a name and a NUL */
	bool everything;
};

/* The inode of the record at *offset, which is moved on. A name is one in that inode; "" means the inode. */
struct inode *stale_next(const struct stale *stale, size_t *offset, const char **ret_name);
void stale_clear(struct view *view, struct stale *stale);

/* NULL where changes can't be followed. The functions that take a view then do nothing, or say "unknown". */
struct notify *notify_new(struct view *view);
void notify_free(struct view *view);

/* Watches an inode that was just made for name, if it can, and then examines it again. Under tree_lock. */
void notify_watch_inode(struct view *view, struct inode *dir, const char *name, struct inode *inode,
			struct backing *backing);

/* Watches the context's other folders too, so that notify_counts misses nothing. It reads the tree. */
void notify_folders(struct view *view);

/* Waits for a notice, or for notify_wake. */
void notify_wait(struct view *view);
void notify_wake(struct view *view);

/* All that has become stale up to now, and was not taken before. */
struct stale notify_take(struct view *view);

/* True if the inode is watched, and the kernel has been told of every change to it up to now. */
bool notify_is_current(struct view *view, struct inode *inode);

/* A number that stays the same only while no watched folder has gained or lost a folder. 0: unknown. */
uint64_t notify_layout(struct view *view);

/* Follows the dropping of everything. */
void notify_caught_up(struct view *view);

struct notify_counts {
	uint64_t anywhere, in_context; /* changes by others up to now */
	bool is_complete;              /* every folder of the context is watched */
	bool wants_folders;            /* notify_folders has work to do */
};
struct notify_counts notify_counts(struct view *view);
