/*
 * The kernel may finish with an answer after it has acted on a later notification. So whatever is dropped
 * while the view may be in use is dropped again, after a pause or when the next job begins.
 */
#include "fs/view/cache/cache-policy.h"

#include <fcntl.h>
#include <string.h>

#include "base/guard.h"
#include "fs/view/cache/ahead.h"
#include "fs/view/cache/invalidate.h"
#include "fs/view/cache/new-dirs.h"
#include "fs/view/cache/notify.h"
#include "fs/view/inodes/request.h"
#include "fs/view/inodes/stamp.h"

#define LONG_TIMEOUT_S 86400.0
#define SHORT_TIMEOUT_S 0.9
#define MISSING_NAMES_BYTES (256 * 1024)
/* Lets notices gather, so that our own writes don't each wake a thread. */
#define GATHER_MS 50
#define FOLDERS_PAUSE_S 2
#define STACK_SIZE (512 * 1024)

struct cache_policy {
	pthread_mutex_t lock;
	struct buffer unguarded, guarded; /* names that lead to no inode, by whether a watch hears of them */
	struct buffer lasting;            /* unguarded ones that stay while the view is alone */
	atomic_bool lost_track, is_alone;
	_Atomic uint64_t changes_seen;

	pthread_mutex_t pass_lock; /* held while telling the kernel, and before every other lock */
	struct stale again;
	const struct route *routes; /* as of the last cache_sync; only compared */

	pthread_t notifier; /* if the view has a notify */
	atomic_bool is_stopping;
};

struct cache_policy *cache_policy_new(void)
{
	struct cache_policy *policy = calloc(1, sizeof(*policy));

	if (policy) {
		pthread_mutex_init(&policy->lock, NULL);
		pthread_mutex_init(&policy->pass_lock, NULL);
	}
	return policy;
}

/* No watch hears when the source of such a route is made, moved or removed. */
static bool is_routed_away(const struct route *route)
{
	return route && route->kind == ROUTE_FOLDER;
}

static bool inode_is_guarded(const struct inode *inode)
{
	/* A file's place needs tree_lock, which a read doesn't hold. */
	const struct route *route = S_ISDIR(inode->identity.type) ? inode->place.route : NULL;

	for (size_t i = 0; route && i < route->child_count; i++)
		if (is_routed_away(route->children[i]))
			return false;
	return inode->is_watched;
}

static bool name_is_guarded(const struct inode *dir, const char *name)
{
	const struct route *route = route_child(dir->place.route, name);

	return (route && route->kind == ROUTE_CONTEXT) || (dir->is_watched && !is_routed_away(route));
}

/* What changes even while the view is alone: what workfs rewrites for each job, and what is shared. */
static bool name_is_exposed(const struct inode *dir, const char *name)
{
	const struct route *own = dir->place.route, *route = route_child(own, name);

	if (dir->place.read_only || dir->has_twin || is_routed_away(route))
		return true;
	for (size_t i = 0; route && i < route->child_count; i++)
		if (is_routed_away(route->children[i]) && route->children[i]->read_only)
			return true;
	return own && own->kind == ROUTE_CONTEXT &&
	       (strcmp(name, CONTEXT_FILE) == 0 || strcmp(name, CONTEXT_SCRATCH) == 0 ||
		strcmp(name, CONTEXT_HOME) == 0);
}

static double keep(struct view *view, struct inode *inode, bool is_guarded)
{
	if (!is_guarded && view->for_jobs)
		inodes_mark_lasting(view->inodes, inode);
	return is_guarded || !view->is_mounted ? LONG_TIMEOUT_S : SHORT_TIMEOUT_S;
}

double cache_keep(struct view *view, struct inode *inode)
{
	return keep(view, inode, inode_is_guarded(inode));
}

double cache_keep_entry(struct view *view, struct inode *dir, const char *name, struct inode *inode,
			struct backing *backing)
{
	bool is_guarded = name_is_guarded(dir, name);
	struct backing now;

	if (name_is_exposed(dir, name))
		inode->is_exposed = true;
	if (S_ISDIR(inode->identity.type) && !view->volume->is_local)
		inode->is_checked = true;
	if (!atomic_exchange(&inode->was_offered, true)) {
		if (!actor_is_aside())
			notify_watch_inode(view, dir, name, inode, backing);
	} else if (!inode->is_watched) {
		is_guarded = false;
	} else if (!S_ISDIR(inode->identity.type) && backing->st.st_nlink > 1) {
		/* A lookup of another name may have begun the watch just now. */
		if (resolve_name(view, dir, name, &inode->place, &now) == 0 &&
		    identity_equal(&now.identity, &inode->identity))
			*backing = now;
		else
			is_guarded = false;
	}
	return keep(view, inode, is_guarded && inode_is_guarded(inode));
}

double cache_keep_missing(struct view *view, struct inode *dir, const char *name)
{
	struct cache_policy *policy = view->cache_policy;
	struct buffer *names = name_is_exposed(dir, name) ? &policy->unguarded : &policy->lasting;

	/* An open of a name that the kernel takes for missing would never reach us. */
	if (view->is_mounted)
		return 0;
	if (name_is_guarded(dir, name))
		names = &policy->guarded;
	GUARD(&policy->lock);
	return buffer_size(names) < MISSING_NAMES_BYTES && missing_append(view, names, dir, name) == 0
		       ? LONG_TIMEOUT_S
		       : 0;
}

bool cache_has_entry(struct view *view, struct inode *dir, const char *name, uint64_t ino)
{
	struct inode *inode =
		!view->is_mounted && !view->volume->is_local ? inodes_find(view->inodes, dir, name) : NULL;
	bool has = inode && inode->identity.ino == ino && inodes_is_marked(view->inodes, inode);

	if (inode)
		inodes_put(view->inodes, inode);
	return has;
}

void cache_name_changed(struct view *view, struct inode *dir, const char *name)
{
	GUARD(&view->cache_policy->lock);

	if (missing_append(view, &view->cache_policy->unguarded, dir, name) < 0)
		view->cache_policy->lost_track = true;
}

/* Whether what the kernel has of a file on network storage is still true. A job asks once. */
static bool data_is_current(struct view *view, struct inode *inode, uint64_t stamp, bool may_write)
{
	bool is_shared = inodes_is_shared(view->inodes, inode), changed = false;
	GUARD(&view->cache_policy->lock);

	if (view->is_mounted || !inode->is_checked) {
		changed = inode->has_data && (!stamp || stamp != inode->stamp);
		inode->stamp = stamp;
	} else if (may_write) {
		inode->stamp = 0;
	}
	inode->has_data = true;
	inode->is_checked = true;
	/* The open that drops the data may not have got that far, unless it has been closed. */
	inode->is_dropping = changed || (inode->is_dropping && is_shared);
	if (changed)
		inode->read_end = 0;
	return !inode->is_dropping;
}

static bool open_data_is_current(struct view *view, struct inode *inode, const struct handle *handle)
{
	bool asks = !handle->writable && !inode->is_staged && (view->is_mounted || !inode->is_checked);

	return data_is_current(view, inode, asks ? stamp_read(view->volume, handle->pin->fd) : 0,
			       handle->writable);
}

/* Returns the file's stamp if the kernel has been given all of it, as it is now, and otherwise 0. */
static uint64_t whole_stamp(struct view *view, struct inode *inode, const struct stat *st)
{
	uint64_t stamp = inode->read_end >= st->st_size ? stamp_of(st, stamp_now(view->volume)) : 0;
	GUARD(&view->cache_policy->lock);

	return inode->has_data && inode->stamp == stamp ? stamp : 0;
}

bool cache_has_data(struct view *view, const struct backing *file)
{
	struct inode *inode = inodes_find_file(view->inodes, &file->identity);
	bool has = inode && whole_stamp(view, inode, &file->st);

	if (inode)
		inodes_put(view->inodes, inode);
	return has;
}

void cache_note_read(struct view *view, struct inode *inode, off_t offset, size_t size)
{
	cache_keep(view, inode);
	if (offset <= inode->read_end && offset + size <= UINT_MAX && offset + size > inode->read_end)
		inode->read_end = offset + size;
}

/*
 * No direct_io outside a checkout, although it doubles the speed of large writes. The kernel drops cached
 * pages only after such a write: a reader can get zeros meanwhile, and a page that was mapped meanwhile is
 * written back over it.
 */
void cache_open(struct view *view, struct inode *inode, struct fuse_file_info *info)
{
	/* A mapped page that the volume refuses stays in the kernel's cache as if it were written. */
	bool may_map = (info->flags & O_ACCMODE) == O_RDWR;

	keep(view, inode, inode->is_watched);
	if (may_map && view->for_jobs)
		inodes_mark(view->inodes, inode);
	if (view->volume->is_local || inode->place.is_virtual)
		info->keep_cache =
			!view->is_mounted || (notify_is_current(view, inode) && !inode->was_mappable);
	else
		info->keep_cache = open_data_is_current(view, inode, op_handle(info));
	/* An edit has waited for other nodes' writers, and stores what it reads: it uses nothing older. */
	if (actor_is_editor())
		info->keep_cache = false;
	if (may_map)
		inode->was_mappable = true;
	/* The kernel drops the data by itself, but would trust the old size. This form never waits. */
	if (view->is_mounted && !info->keep_cache)
		invalidate_inode(view, inode, false);
}

bool cache_listing_is_current(struct view *view, struct inode *dir)
{
	return inode_is_guarded(dir) && notify_is_current(view, dir);
}

/*
 * Others rearrange a read-only route during a job, and git looks at the listing again for an object that
 * has moved. A mount's users must see a change at their next listing. And an actor must not be shown what
 * another's rules allowed. The kernel can't be told not to keep one folder's listing, but it uses none that
 * lacks a page, and every listing ends with a request that is not its first.
 */
void cache_continue_listing(struct view *view, struct inode *dir)
{
	if (view->skips_opendir && !dir->place.is_virtual &&
	    (dir->place.read_only || view->is_mounted || cache_rules_differ(view)))
		invalidate_inode(view, dir, true);
}

bool cache_rules_differ(struct view *view)
{
	bool differ;

	if (!view->had_rules)
		return false;
	differ = actors_differ_from(view_lock(view)->rules);
	view_unlock(view);
	return differ;
}

bool cache_is_current_alone(struct view *view, struct inode *inode)
{
	GUARD(&view->cache_policy->lock);

	return view->cache_policy->is_alone && !inode->is_exposed && inode->is_checked && !inode->is_dropping;
}

bool cache_open_unasked(struct view *view, struct inode *inode, struct fuse_file_info *info,
			struct file_data **ret_data)
{
	struct backing backing;
	uint64_t stamp;

	if (view->volume->is_local || inode->place.read_only || inode->place.is_virtual || inode->has_twin ||
	    inode->is_staged || inode->never_defers || actor_is_editor() ||
	    (info->flags & (O_ACCMODE | O_TRUNC | O_DIRECT)) != O_RDONLY)
		return false;
	keep(view, inode, false);
	info->keep_cache = cache_is_current_alone(view, inode);
	/* Of a file that was only written, the kernel lacks at least the last page. */
	if (info->keep_cache && (inode->read_end > 0 || atomic_exchange(&inode->was_sought, true)))
		return true;
	stamp = ahead_stat(view, inode, &backing) ? whole_stamp(view, inode, &backing.st) : 0;
	if (!stamp && !(*ret_data = ahead_read(view, inode)))
		return info->keep_cache;
	info->keep_cache = data_is_current(view, inode, stamp ?: (*ret_data)->stamp, false);
	return true;
}

void cache_distrust(struct view *view, struct inode *inode)
{
	if (view->for_jobs)
		inodes_mark(view->inodes, inode);

	GUARD(&view->cache_policy->lock);
	inode->stamp = 0;
}

void cache_reload(struct view *view, struct inode *inode, int fd)
{
	if (!S_ISREG(inode->identity.type) || notify_is_current(view, inode))
		return;
	new_dirs_end_all();
	ahead_forget();
	if (!view->volume->is_local)
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	/* The kernel writes dirty pages back before it drops them. */
	invalidate_inode(view, inode, true);
}

void cache_reload_name(struct view *view, struct inode *dir, const char *name)
{
	struct inode *inode = inodes_find(view->inodes, dir, name);

	ahead_forget();
	invalidate_name(view, dir, name);
	if (!inode)
		return;
	cache_distrust(view, inode);
	invalidate_inode(view, inode, true);
	inodes_put(view->inodes, inode);
}

bool cache_saw_outside_change(struct view *view)
{
	struct notify_counts counts = notify_counts(view);

	return atomic_exchange(&view->cache_policy->changes_seen, counts.anywhere) != counts.anywhere ||
	       !counts.is_complete;
}

uint64_t cache_outside_writes(struct view *view)
{
	return notify_counts(view).in_context;
}

/* A folder that a rule covers must fail to open: some programs try a listing that fails again without end. */
bool cache_skip_opendir(struct view *view)
{
	if (!view->is_mounted && !view->had_read_rules)
		view->skips_opendir = true;
	return view->skips_opendir;
}

/* On network storage a file's data stays, for the next open to judge, unless it is open already. */
static int inode_take_back(struct view *view, struct inode *inode)
{
	bool data_stays =
		!view->volume->is_local && S_ISREG(inode->identity.type) && !inode->place.is_virtual;
	int r = invalidate_names(view, inode);

	if (!view->volume->is_local) {
		GUARD(&view->cache_policy->lock);
		inode->is_checked = false;
	}
	return first_error(
		r, invalidate_inode(view, inode, !data_stays || inodes_is_shared(view->inodes, inode)));
}

/* Takes a list that is due, or full. */
static struct buffer names_take(struct buffer *names, bool is_due)
{
	struct buffer taken = { 0 };

	if (is_due || buffer_size(names) >= MISSING_NAMES_BYTES) {
		taken = *names;
		*names = (struct buffer){ 0 };
	}
	return taken;
}

/* Drops what no watch guards and another may have changed or, if asked, everything. */
static int take_back(struct view *view, bool everything)
{
	AUTO(buffer_clear) struct buffer unguarded = { 0 };
	AUTO(buffer_clear) struct buffer guarded = { 0 };
	AUTO(buffer_clear) struct buffer lasting = { 0 };
	AUTO(free) struct inode **marked = NULL;
	struct cache_policy *policy = view->cache_policy;
	bool is_alone = policy->is_alone && !everything;
	size_t count = 0;
	int r;

	/* Waits for the requests that have read from the volume and have yet to answer. */
	view_lock_exclusive(view);
	new_dirs_end_all();
	if (view->for_jobs)
		ahead_begin();
	if (everything)
		inodes_mark_all(view->inodes);
	if (!is_alone)
		inodes_end_lasting(view->inodes);
	r = inodes_take_marked(view->inodes, &marked, &count);
	pthread_mutex_lock(&policy->lock);
	unguarded = names_take(&policy->unguarded, true);
	lasting = names_take(&policy->lasting, !is_alone);
	guarded = names_take(&policy->guarded, everything);
	pthread_mutex_unlock(&policy->lock);
	view_unlock(view);
	/* A server can reuse the number of a removed folder even while we hold it open. */
	if (!view->volume->is_local && !is_alone)
		fd_cache_clear(view->fds);
	for (size_t i = 0; !view->volume->is_local && i < count; i++)
		fd_cache_drop(view->fds, marked[i]);
	r = first_error(r, invalidate_missing(view, &lasting));
	r = first_error(r, invalidate_missing(view, &unguarded));
	r = first_error(r, invalidate_missing(view, &guarded));
	for (size_t i = 0; i < count; i++) {
		r = first_error(r, inode_take_back(view, marked[i]));
		inodes_put(view->inodes, marked[i]);
	}
	return r;
}

static int stale_drop(struct view *view, const struct stale *stale)
{
	struct inode *inode;
	const char *name;
	int r = 0;

	for (size_t offset = 0; (inode = stale_next(stale, &offset, &name));) {
		if (!*name && inode->is_gone)
			r = first_error(r, invalidate_names(view, inode));
		r = first_error(r, *name ? invalidate_name(view, inode, name)
					 : invalidate_inode(view, inode, true));
	}
	return r;
}

static bool stale_is_empty(const struct stale *stale)
{
	return !stale->everything && !buffer_size(&stale->records);
}

/* Tells the kernel of all that is stale, under pass_lock. is_sync: also of what no watch guards. is_unused:
 * no request can be under way. */
static int pass(struct view *view, bool is_sync, bool everything, bool is_unused)
{
	struct cache_policy *policy = view->cache_policy;
	struct stale stale = notify_take(view);
	int r = 0;

	stale.everything |= inodes_take_unguarded(view->inodes) || everything;
	everything = stale.everything || policy->again.everything;
	if ((inodes_take_lost_guard(view->inodes) && view->is_mounted) || is_sync || everything) {
		r = take_back(view, everything);
	} else if (!stale_is_empty(&stale)) {
		view_unlock(view_lock_exclusive(view));
	}
	r = first_error(r, stale_drop(view, &policy->again));
	r = first_error(r, stale_drop(view, &stale));
	if (everything)
		notify_caught_up(view);
	stale_clear(view, &policy->again);
	if (!view->notify || is_unused)
		stale_clear(view, &stale);
	policy->again = stale;
	/* What was not taken back is no longer listed, so no later sync could keep the promise either. */
	if (r < 0)
		policy->lost_track = true;
	return r;
}

int cache_sync(struct view *view, bool is_alone, size_t idle_actors, struct fault *fault)
{
	struct cache_policy *policy = view->cache_policy;
	GUARD(&policy->pass_lock);
	bool is_unused = !view->is_mounted && actors_count() <= idle_actors;
	int r;

	policy->is_alone = is_alone && !view->is_mounted;
	r = policy->lost_track ? -ENOMEM : pass(view, true, policy->routes != view->routes, is_unused);
	policy->routes = view->routes;
	if (!stale_is_empty(&policy->again))
		notify_wake(view);
	return r < 0 ? fault_set(fault, r, "drop the kernel's caches") : 0;
}

int cache_invalidate_all(struct view *view, struct fault *fault)
{
	GUARD(&view->cache_policy->pass_lock);
	int r;

	if (view->is_mounted)
		view->cache_policy->is_alone = false;
	r = pass(view, true, true, false);
	if (view->notify)
		notify_wake(view);
	return r < 0 ? fault_set(fault, r, "drop the kernel's caches") : 0;
}

/* Acts on notices as they come, and sleeps without a timer while there are none. */
static void *notifier_run(void *data)
{
	struct view *view = data;
	struct timespec now;
	time_t next_walk = 0;

	while (!view->cache_policy->is_stopping) {
		bool wants_folders = notify_counts(view).wants_folders, is_settled;

		clock_gettime(CLOCK_MONOTONIC, &now);
		if (wants_folders && now.tv_sec >= next_walk) {
			notify_folders(view);
			next_walk = now.tv_sec + FOLDERS_PAUSE_S;
		}
		pthread_mutex_lock(&view->cache_policy->pass_lock);
		pass(view, false, false, false);
		is_settled = stale_is_empty(&view->cache_policy->again);
		pthread_mutex_unlock(&view->cache_policy->pass_lock);
		usleep(GATHER_MS * 1000);
		if (is_settled && !wants_folders)
			notify_wait(view);
	}
	return NULL;
}

/* Without the thread, nothing may count as watched. */
static void notifier_start(struct view *view)
{
	pthread_attr_t attributes;

	view->notify = notify_new(view);
	if (!view->notify)
		return;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	if (pthread_create(&view->cache_policy->notifier, &attributes, notifier_run, view) != 0)
		notify_free(view);
	pthread_attr_destroy(&attributes);
}

void cache_stop(struct view *view)
{
	view->cache_policy->is_stopping = true;
	if (!view->notify)
		return;
	notify_wake(view);
	pthread_join(view->cache_policy->notifier, NULL);
}

void cache_policy_free(struct view *view)
{
	struct cache_policy *policy = TAKE(view->cache_policy);

	if (view->notify)
		notify_free(view);
	stale_clear(view, &policy->again);
	buffer_clear(&policy->unguarded);
	buffer_clear(&policy->guarded);
	buffer_clear(&policy->lasting);
	free(policy);
}

void cache_freeze(struct view *view)
{
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	pthread_mutex_timedlock(&view->cache_policy->pass_lock, &deadline);
}

void cache_negotiate(struct view *view, struct fuse_conn_info *connection)
{
	view->can_expire = (connection->capable & FUSE_CAP_EXPIRE_ONLY) && !getenv("WORKFS_VIEW_NO_EXPIRE");
	if (view->for_jobs) {
		connection->want &= ~FUSE_CAP_AUTO_INVAL_DATA;
		/* A new link must not pass for the one that had its number. */
		if (!view->births_change)
			connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
	}
	/* On a local disk, attributes that nobody wants cost less than the lookups that they save. */
	if (view->volume->is_local)
		connection->want &= ~FUSE_CAP_READDIRPLUS_AUTO;
	view->cache_policy->routes = view->routes;
	notifier_start(view);
}
