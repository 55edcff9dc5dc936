/*
 * What the parts of a view server share. It lives as long as the process.
 *
 * Locks are taken in this order: tree_lock, that of deferred opens, a name's, those of git-dir.h, the
 * quota's, the gate's, and last that of one table (inodes, descriptors, handles or the cache policy).
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "fs/context/context.h"

#define VIEW_THREADS_MAX 16
#define VIEW_NAME_LOCKS 64

struct handle;
struct quota;

/* How the folders below the gate report to the quota. gate/quota.h describes each. */
struct quota_methods {
	void (*opened)(struct quota *quota, struct handle *handle);
	void (*closed)(struct quota *quota, struct handle *handle);
	void (*doubt)(struct quota *quota);
};

struct view {
	struct volume *volume;
	struct context *context;
	uid_t uid;
	gid_t gid;
	bool read_only, for_jobs;
	dev_t home_dev;          /* the device of the context's folder */
	bool births_change;      /* creation times don't tell inodes apart on this volume */
	bool is_nfs;             /* which reuses inode numbers, and may give no creation times */
	bool is_fuse;            /* the volume, as with ceph-fuse */
	bool can_expire;         /* the kernel can be made to ask about a name again without dropping it */
	struct timespec started; /* the time of whatever has no backing file */
	struct fuse_session *session;
	bool is_serving;             /* the kernel's requests are being read; the control thread's */
	atomic_bool was_root_listed; /* set under tree_lock */
	atomic_size_t job_count;     /* those between "begin" and "end"; changed under the gate's lock */

	/*
	 * Exclusive to rename or to replace the routes or rules, and shared to use an inode's name or place
	 * or to pass the gate. Not recursive. Never held while notifying the kernel in a way that can wait.
	 */
	pthread_rwlock_t tree_lock;
	/* Each makes one step of looking up, making or removing a name and recording the result. */
	pthread_mutex_t name_locks[VIEW_NAME_LOCKS];

	struct route *routes;         /* tree_lock */
	struct rules *rules;          /* tree_lock; NULL if there are none */
	atomic_uint rules_generation; /* rises when they change; 0: there never were any */
	struct inodes *inodes;
	struct fd_cache *fds;
	struct handles *handles;
	struct gate *gate;
	struct quota *quota;
	struct quota_methods quota_methods;
	struct cache_policy *cache_policy;
	struct notify *notify; /* NULL unless changes on the volume are followed */
};

/* AUTO(view_unlock) struct view *view = view_lock(...); holds tree_lock, shared, for the scope. */
static inline struct view *view_lock(struct view *view)
{
	pthread_rwlock_rdlock(&view->tree_lock);
	return view;
}

static inline struct view *view_lock_exclusive(struct view *view)
{
	pthread_rwlock_wrlock(&view->tree_lock);
	return view;
}

static inline void view_unlock(struct view *view)
{
	pthread_rwlock_unlock(&view->tree_lock);
}
DEFINE_AUTO(view, view_unlock)
