/*
 * Keeps O_PATH descriptors for recently used folders, and for files just removed, so that descriptor use
 * follows a fixed budget rather than the size of the workspace.
 *
 * Thread-safe. No other lock is taken, and nothing is closed, while its own is held.
 */
#pragma once

#include "fs/view/inodes/inode.h"

/* A descriptor that stays open until pin_put, even if the cache drops it. */
struct pin {
	int fd;
	atomic_uint refs;
	bool may_linger;     /* nothing depends on when it is closed; set before it is shared */
	struct inode *inode; /* the cache's lock, like the list */
	struct list recent;
};

void pin_put(struct pin *pin);
DEFINE_AUTO(pin, pin_put)

/* Takes fd, also on failure (NULL). */
struct pin *pin_new(int fd);

struct fd_cache *fd_cache_new(size_t capacity);

/* NULL if the inode has none. */
struct pin *fd_cache_get(struct fd_cache *cache, struct inode *inode);

/* Keeps a pin that is in no cache yet, unless the inode has one. The caller's reference stays its own. */
void fd_cache_add(struct fd_cache *cache, struct inode *inode, struct pin *pin);

void fd_cache_drop(struct fd_cache *cache, struct inode *inode);
void fd_cache_clear(struct fd_cache *cache);
