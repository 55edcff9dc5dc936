/*
 * What the kernel may cache, and when it must let go. Nothing else chooses a timeout or notifies it.
 *
 * What a watch guards (notify.h) is kept until someone else changes it. The rest is taken back when a job
 * begins and, while the view is mounted, has a short timeout and is checked at each open. While the view
 * is alone (control.h), only what others change all the same is taken back. Thread-safe.
 */
#pragma once

#include "fs/view/common/view.h"
#include "fs/view/inodes/inode.h"

struct backing;
struct file_data;
struct fuse_conn_info;
struct fuse_file_info;

struct cache_policy *cache_policy_new(void);

/* Ends the thread that follows the volume, while the workers still serve. Once they have ended, the next. */
void cache_stop(struct view *view);
void cache_policy_free(struct view *view);

/* Before the exit. A notification that waited for a request which nobody will answer could not be killed. */
void cache_freeze(struct view *view);

/* Takes part in the handshake with the kernel. */
void cache_negotiate(struct view *view, struct fuse_conn_info *connection);

/* The kernel is about to learn an inode's attributes, data or listing. Returns the timeout in seconds. */
double cache_keep(struct view *view, struct inode *inode);

/* The same for a name and its inode. backing is read again if a watch has begun since. Under the name's lock.
 */
double cache_keep_entry(struct view *view, struct inode *dir, const char *name, struct inode *inode,
			struct backing *backing);

/* The same for a name that is missing. */
double cache_keep_missing(struct view *view, struct inode *dir, const char *name);

/* Before listing a folder, changing its names or calling one missing. -ESTALE: its path is out of date. */
int cache_check_path(struct view *view, struct inode *inode);

/* After a lookup. True if an open would be refused for another of the file's names; inode is then retired. */
bool cache_retire_renamed(struct view *view, struct inode *inode, nlink_t links);

/* A descriptor for opening or changing what a path leads to now. -ESTALE if that may not be inode. */
int cache_resolve(struct view *view, struct inode *inode, struct pin **ret, struct backing *ret_backing);

/* Sets the caching flags of a file that is being opened. */
void cache_open(struct view *view, struct inode *inode, struct fuse_file_info *info);

/* When a folder is opened: true if the kernel may keep a folder's listing. Under tree_lock. */
bool cache_listing_is_current(struct view *view, struct inode *dir);

/* Before serving a listing from past its start. It waits for requests, so the caller holds no lock. */
void cache_continue_listing(struct view *view, struct inode *dir);

/*
 * Instead of cache_open: true if the open need not ask the volume, because the kernel's cache can be trusted,
 * or the data was fetched ahead. *ret_data starts as NULL, and gets that.
 */
bool cache_open_unasked(struct view *view, struct inode *inode, struct fuse_file_info *info,
			struct file_data **ret_data);

/* True if nobody else can have changed the file since it was checked, so every cache of it is true. */
bool cache_is_current_alone(struct view *view, struct inode *inode);

/* The kernel is about to get so much of a file's data. */
void cache_note_read(struct view *view, struct inode *inode, off_t offset, size_t size);

/* True if it has been given all of a file on network storage, as that is now. */
bool cache_has_data(struct view *view, const struct backing *file);

/* The volume refused data that the kernel has cached as written. The next job must not see it. */
void cache_distrust(struct view *view, struct inode *inode);

/* True if the kernel is to list folders without opening them from now on, and keep the listings. */
bool cache_skip_opendir(struct view *view);

/* True if what one user of the view may read, another may not. The caller holds no lock. */
bool cache_rules_differ(struct view *view);

/* True if a listing should leave out this inode's attributes: the kernel has them, and asking is slow. */
bool cache_has_entry(struct view *view, struct inode *dir, const char *name, uint64_t ino);

/* The name means something else now. The next cache_sync tells the kernel. */
void cache_name_changed(struct view *view, struct inode *dir, const char *name);

/*
 * A lock on the file has been granted and is about to be answered: drops what the kernel, and the volume's
 * client beneath fd, have cached of it, unless a watch shows no change. It waits for requests, so the caller
 * holds no lock.
 */
void cache_reload(struct view *view, struct inode *inode, int fd);

/* Much the same for a name, and the file that it led to. */
void cache_reload_name(struct view *view, struct inode *dir, const char *name);

/* True if someone else may have changed something since the last call. */
bool cache_saw_outside_change(struct view *view);

/* How often others have been seen changing the context. A job was overlapped if this moved while it ran. */
uint64_t cache_outside_writes(struct view *view);

/* Has the kernel ask again about everything. The caller holds no lock, as for the next. */
int cache_invalidate_all(struct view *view, struct fault *fault);

/*
 * Makes every earlier change visible. It waits for requests, so the caller holds no lock and serves none.
 * idle_actors: how many of the actors are waiting for this, and so make no request.
 */
int cache_sync(struct view *view, bool is_alone, size_t idle_actors, struct fault *fault);
