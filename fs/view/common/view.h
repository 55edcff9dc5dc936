/*
 * One FUSE connection of a view server. The jobs, the file tools and most mounts share one, and any other
 * mount has its own. They all pass the same gate.
 *
 * Locks are taken in this order: tree_lock, that of deferred opens, a name's, those of git-dir.h, the
 * quota's, an actor's log's, and last that of one table (inodes, descriptors, handles, actors or the cache
 * policy).
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/list.h"
#include "fs/context/context.h"

#define VIEW_THREADS_MAX 16
#define VIEW_NAME_LOCKS 64

struct handle;
struct inode;
struct quota;

/* How the folders below the gate report to the quota. gate/quota.h describes each. */
struct quota_methods {
	void (*opened)(struct quota *quota, struct handle *handle);
	void (*closed)(struct quota *quota, struct handle *handle);
	void (*doubt)(struct quota *quota);
};

/* How the quota waits for what was put off. stage/stage.h describes both. */
struct backlog_methods {
	bool (*exists)(void);
	void (*flush)(void);
};

typedef int dir_add_fn(void *data, const char *name, uint64_t ino, unsigned char type);

struct view {
	/* The same in all of a server's views: each starts as a copy of base, which has no connection. */
	struct view *base;
	struct volume *volume;
	struct context *context;
	dev_t home_dev;          /* the device of the context's folder */
	bool births_change;      /* creation times don't tell inodes apart on this volume */
	bool is_nfs;             /* which reuses inode numbers, and may give no creation times */
	bool is_fuse;            /* the volume, as with ceph-fuse */
	bool may_poll;           /* see polling.h */
	struct timespec started; /* the time of whatever has no backing file */
	/*
	 * Exclusive to rename or to replace the routes or rules, and shared to use an inode's name or place
	 * or to pass the gate. Not recursive. Never held while notifying the kernel in a way that can wait.
	 */
	pthread_rwlock_t *tree_lock;
	/* Each makes one step of looking up, making or removing a name and recording the result. */
	pthread_mutex_t *name_locks;
	struct fd_cache *fds;
	struct handles *handles;
	struct quota *quota;
	struct quota_methods quota_methods;
	struct backlog_methods backlog;
	/* Returns 1 if it has added a folder's entries from what was fetched ahead, and 0 if it has none. */
	int (*list_ahead)(struct view *view, struct inode *dir, dir_add_fn *add, void *data);
	void (*forget_ahead)(void);

	/* Its own. */
	struct list link; /* among those that are being served */
	uid_t uid;
	gid_t gid;
	atomic_uint mount_uid, mount_gid; /* as its newest mount shows them */
	bool read_only;
	bool for_jobs;             /* actors use it, and it catches up with the volume when one begins */
	atomic_bool is_mounted;    /* others use it, at any time */
	atomic_bool is_ending;     /* it takes no more waiters for locks */
	atomic_bool skips_opendir; /* the kernel lists folders without opening them, and keeps the listings */
	bool can_expire;           /* the kernel can be made to ask about a name again without dropping it */
	struct fuse_session *session;
	struct pool *pool;           /* set once the kernel's requests are being read */
	atomic_bool was_root_listed; /* set under tree_lock */
	atomic_uint lock_waiters;

	struct route *routes;         /* tree_lock */
	struct rules *rules;          /* tree_lock; for requests without an actor; NULL if there are none */
	atomic_uint rules_generation; /* theirs, or 0 */
	atomic_bool had_read_rules;
	atomic_bool had_rules; /* it, or one of its actors */
	struct inodes *inodes;
	struct cache_policy *cache_policy;
	struct notify *notify; /* NULL unless changes on the volume are followed */
};

/* AUTO(view_unlock) struct view *view = view_lock(...); holds tree_lock, shared, for the scope. */
static inline struct view *view_lock(struct view *view)
{
	pthread_rwlock_rdlock(view->tree_lock);
	return view;
}

static inline struct view *view_lock_exclusive(struct view *view)
{
	pthread_rwlock_wrlock(view->tree_lock);
	return view;
}

static inline void view_unlock(struct view *view)
{
	pthread_rwlock_unlock(view->tree_lock);
}
DEFINE_AUTO(view, view_unlock)
