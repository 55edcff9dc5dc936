/*
 * The kernel may finish with an answer after it has acted on a later notification. So whatever is dropped
 * while the view may be in use is dropped again, after a pause or when the next job begins.
 */
#include "fs/view/fresh.h"

#include <fcntl.h>
#include <string.h>

#include "fs/view/drop.h"
#include "fs/view/follow.h"
#include "fs/view/op.h"
#include "fs/view/stamp.h"
#include "fs/view/young.h"

#define LONG_TIMEOUT_S 86400.0
#define SHORT_TIMEOUT_S 0.9
#define MISSING_NAMES_BYTES (256 * 1024)
/* Lets notices gather, so that our own writes don't each wake a thread. */
#define GATHER_MS 50
#define FOLDERS_PAUSE_S 2
#define STACK_SIZE (512 * 1024)

struct fresh {
	pthread_mutex_t lock;
	struct buffer unguarded, guarded; /* names that lead to no node, by whether a watch hears of them */
	struct buffer lasting;            /* unguarded ones that stay while the view is alone */
	atomic_bool lost_track, is_alone;

	pthread_mutex_t pass_lock; /* held while telling the kernel, and before every other lock */
	struct stale again;
	const struct route *routes; /* as of the last fresh_sync; only compared */
};

/* Set once a thread may notify the kernel at any time. */
static _Atomic(struct fresh *) following;

struct fresh *fresh_new(void)
{
	struct fresh *fresh = calloc(1, sizeof(*fresh));

	if (fresh) {
		pthread_mutex_init(&fresh->lock, NULL);
		pthread_mutex_init(&fresh->pass_lock, NULL);
	}
	return fresh;
}

/* No watch hears when the source of such a route is made, moved or removed. */
static bool is_routed_away(const struct route *route)
{
	return route && route->kind == ROUTE_FOLDER;
}

static bool node_is_guarded(const struct node *node)
{
	/* A file's place needs tree_lock, which a read doesn't hold. */
	const struct route *route = S_ISDIR(node->identity.type) ? node->place.route : NULL;

	for (size_t i = 0; route && i < route->child_count; i++)
		if (is_routed_away(route->children[i]))
			return false;
	return node->is_watched;
}

static bool name_is_guarded(const struct node *dir, const char *name)
{
	const struct route *route = route_child(dir->place.route, name);

	return (route && route->kind == ROUTE_CONTEXT) || (dir->is_watched && !is_routed_away(route));
}

/* What changes even while the view is alone: what workfs rewrites for each job, and what is shared. */
static bool name_is_exposed(const struct node *dir, const char *name)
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

static double keep(struct view *view, struct node *node, bool is_guarded)
{
	if (!is_guarded && view->for_jobs)
		nodes_mark_lasting(view->nodes, node);
	return is_guarded || view->for_jobs ? LONG_TIMEOUT_S : SHORT_TIMEOUT_S;
}

double fresh_keep(struct view *view, struct node *node)
{
	return keep(view, node, node_is_guarded(node));
}

double fresh_keep_entry(struct view *view, struct node *dir, const char *name, struct node *node,
			struct backing *backing)
{
	bool is_guarded = name_is_guarded(dir, name);
	struct backing now;

	if (name_is_exposed(dir, name))
		node->is_exposed = true;
	if (!atomic_exchange(&node->was_offered, true)) {
		follow_node(view, dir, name, node, backing);
	} else if (!node->is_watched) {
		is_guarded = false;
	} else if (!S_ISDIR(node->identity.type) && backing->st.st_nlink > 1) {
		/* A lookup of another name may have begun the watch just now. */
		if (resolve_name(view, dir, name, &node->place, &now) == 0 &&
		    identity_equal(&now.identity, &node->identity))
			*backing = now;
		else
			is_guarded = false;
	}
	return keep(view, node, is_guarded && node_is_guarded(node));
}

double fresh_keep_missing(struct view *view, struct node *dir, const char *name)
{
	struct fresh *fresh = view->fresh;
	struct buffer *names = name_is_exposed(dir, name) ? &fresh->unguarded : &fresh->lasting;

	/* An open of a name that the kernel takes for missing would never reach us. */
	if (!view->for_jobs)
		return 0;
	if (name_is_guarded(dir, name))
		names = &fresh->guarded;
	GUARD(&fresh->lock);
	return buffer_size(names) < MISSING_NAMES_BYTES && missing_append(view, names, dir, name) == 0
		       ? LONG_TIMEOUT_S
		       : 0;
}

bool fresh_has_entry(struct view *view, struct node *dir, const char *name, uint64_t ino)
{
	struct node *node =
		view->for_jobs && !view->volume->is_local ? nodes_find(view->nodes, dir, name) : NULL;
	bool has = node && node->identity.ino == ino && nodes_is_marked(view->nodes, node);

	if (node)
		nodes_put(view->nodes, node);
	return has;
}

void fresh_name_changed(struct view *view, struct node *dir, const char *name)
{
	GUARD(&view->fresh->lock);

	if (missing_append(view, &view->fresh->unguarded, dir, name) < 0)
		view->fresh->lost_track = true;
}

/* Whether what the kernel has of a file on network storage is still true. A job asks once. */
static bool data_is_current(struct view *view, struct node *node, int fd, bool may_write)
{
	bool is_shared = nodes_is_shared(view->nodes, node), changed = false;
	uint64_t stamp = may_write || (view->for_jobs && node->is_checked) ? 0 : stamp_read(view->volume, fd);
	GUARD(&view->fresh->lock);

	if (!view->for_jobs || !node->is_checked) {
		changed = node->has_data && (!stamp || stamp != node->stamp);
		node->stamp = stamp;
	} else if (may_write) {
		node->stamp = 0;
	}
	node->has_data = true;
	node->is_checked = true;
	/* The open that drops the data may not have got that far, unless it has been closed. */
	node->is_dropping = changed || (node->is_dropping && is_shared);
	return !node->is_dropping;
}

/*
 * Never direct_io, although it doubles the speed of large writes. The kernel drops cached pages only after
 * such a write: a reader can get zeros meanwhile, and a page that was mapped meanwhile is written back over
 * it.
 */
void fresh_open(struct view *view, struct node *node, struct fuse_file_info *info)
{
	/* A mapped page that the volume refuses stays in the kernel's cache as if it were written. */
	bool may_map = (info->flags & O_ACCMODE) == O_RDWR;

	keep(view, node, node->is_watched);
	if (may_map && view->for_jobs)
		nodes_mark(view->nodes, node);
	if (view->volume->is_local || node->place.is_virtual)
		info->keep_cache = view->for_jobs || (follow_is_current(view, node) && !node->was_mappable);
	else
		info->keep_cache =
			data_is_current(view, node, op_handle(info)->pin->fd, op_handle(info)->writable);
	if (may_map)
		node->was_mappable = true;
	/* The kernel drops the data by itself, but would trust the old size. This form never waits. */
	if (!view->for_jobs && !info->keep_cache)
		drop_inode(view, node, false);
}

void fresh_open_folder(struct view *view, struct node *dir, struct fuse_file_info *info)
{
	/* The rules are otherwise applied when it is read, and a folder above it may have been moved. */
	info->keep_cache = info->cache_readdir = node_is_guarded(dir) && follow_is_current(view, dir) &&
						 access_check_node(view, dir, DENY_READ) == 0;
}

/*
 * Others rearrange a read-only route during a job, and git looks at the listing again for an object that
 * has moved. The kernel can't be told not to keep one folder's listing, but it uses none that lacks a page,
 * and every listing ends with a request that is not its first.
 */
void fresh_continue_listing(struct view *view, struct node *dir)
{
	if (fresh_keeps_listings(view) && dir->place.read_only && !dir->place.is_virtual)
		drop_inode(view, dir, true);
}

bool fresh_open_unasked(struct view *view, struct node *node, struct fuse_file_info *info)
{
	if (!view->fresh->is_alone || node->place.read_only || node->is_exposed || node->has_twin ||
	    (info->flags & (O_ACCMODE | O_TRUNC)) != O_RDONLY)
		return false;
	keep(view, node, false);

	GUARD(&view->fresh->lock);
	info->keep_cache = node->is_checked && !node->is_dropping;
	return info->keep_cache;
}

void fresh_distrust(struct view *view, struct node *node)
{
	if (view->for_jobs)
		nodes_mark(view->nodes, node);

	GUARD(&view->fresh->lock);
	node->stamp = 0;
}

void fresh_reload(struct view *view, struct node *node, int fd)
{
	if (!S_ISREG(node->identity.type) || follow_is_current(view, node))
		return;
	young_end_all();
	if (!view->volume->is_local)
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	/* The kernel writes dirty pages back before it drops them. */
	drop_inode(view, node, true);
}

bool fresh_saw_outside_change(struct view *view, uint64_t *cursor)
{
	struct follow_counts counts = follow_counts(view);
	bool saw = !counts.is_complete || counts.anywhere != *cursor;

	*cursor = counts.anywhere;
	return saw;
}

uint64_t fresh_outside_writes(struct view *view)
{
	return follow_counts(view).in_context;
}

bool fresh_keeps_listings(const struct view *view)
{
	return view->for_jobs;
}

/* On network storage a file's data stays, for the next open to judge, unless it is open already. */
static int node_take_back(struct view *view, struct node *node)
{
	bool data_stays = !view->volume->is_local && S_ISREG(node->identity.type) && !node->place.is_virtual;
	int r = drop_names(view, node);

	if (data_stays) {
		GUARD(&view->fresh->lock);
		node->is_checked = false;
	}
	return first_error(r, drop_inode(view, node, !data_stays || nodes_is_shared(view->nodes, node)));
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
	AUTO(free) struct node **marked = NULL;
	struct fresh *fresh = view->fresh;
	bool is_alone = fresh->is_alone && !everything;
	size_t count = 0;
	int r;

	/* Waits for the requests that have read from the volume and have yet to answer. */
	view_lock_exclusive(view);
	young_end_all();
	if (everything)
		nodes_mark_all(view->nodes);
	if (!is_alone)
		nodes_end_lasting(view->nodes);
	r = nodes_take_marked(view->nodes, &marked, &count);
	pthread_mutex_lock(&fresh->lock);
	unguarded = names_take(&fresh->unguarded, true);
	lasting = names_take(&fresh->lasting, !is_alone);
	guarded = names_take(&fresh->guarded, everything);
	pthread_mutex_unlock(&fresh->lock);
	view_unlock(view);
	/* A server can reuse the number of a removed folder even while we hold it open. */
	if (!view->volume->is_local && !is_alone)
		fd_cache_clear(view->fds);
	for (size_t i = 0; !view->volume->is_local && i < count; i++)
		fd_cache_drop(view->fds, marked[i]);
	r = first_error(r, drop_missing(view, &lasting));
	r = first_error(r, drop_missing(view, &unguarded));
	r = first_error(r, drop_missing(view, &guarded));
	for (size_t i = 0; i < count; i++) {
		r = first_error(r, node_take_back(view, marked[i]));
		nodes_put(view->nodes, marked[i]);
	}
	return r;
}

static int stale_drop(struct view *view, const struct stale *stale)
{
	struct node *node;
	const char *name;
	int r = 0;

	for (size_t offset = 0; (node = stale_next(stale, &offset, &name));) {
		if (!*name && node->is_gone)
			r = first_error(r, drop_names(view, node));
		r = first_error(r, *name ? drop_name(view, node, name) : drop_inode(view, node, true));
	}
	return r;
}

static bool stale_is_empty(const struct stale *stale)
{
	return !stale->everything && !buffer_size(&stale->records);
}

/* Tells the kernel of all that is stale, under pass_lock. is_sync: also of what no watch guards. */
static int pass(struct view *view, bool is_sync, bool everything)
{
	struct fresh *fresh = view->fresh;
	struct stale stale = follow_take(view);
	int r = 0;

	stale.everything |= nodes_take_unguarded(view->nodes) || everything;
	everything = stale.everything || fresh->again.everything;
	/* Without jobs, only a node that has lost its guard is marked. */
	if (is_sync || everything || (!view->for_jobs && nodes_has_marked(view->nodes))) {
		r = take_back(view, everything);
	} else if (!stale_is_empty(&stale)) {
		view_unlock(view_lock_exclusive(view));
	}
	r = first_error(r, stale_drop(view, &fresh->again));
	r = first_error(r, stale_drop(view, &stale));
	if (everything)
		follow_caught_up(view);
	stale_clear(view, &fresh->again);
	if (!view->follow || (is_sync && view->for_jobs && gate_job_count(view->gate) == 0))
		stale_clear(view, &stale);
	fresh->again = stale;
	/* What was not taken back is no longer listed, so no later sync could keep the promise either. */
	if (r < 0)
		fresh->lost_track = true;
	return r;
}

int fresh_sync(struct view *view, bool is_alone, struct fault *fault)
{
	struct fresh *fresh = view->fresh;
	GUARD(&fresh->pass_lock);
	int r;

	fresh->is_alone = is_alone && view->for_jobs;
	r = fresh->lost_track ? -ENOMEM : pass(view, true, fresh->routes != view->routes);
	fresh->routes = view->routes;
	if (!stale_is_empty(&fresh->again))
		follow_wake(view);
	return r < 0 ? fault_set(fault, r, "drop the kernel's caches") : 0;
}

int fresh_drop_all(struct view *view, struct fault *fault)
{
	GUARD(&view->fresh->pass_lock);
	int r = pass(view, true, true);

	if (!stale_is_empty(&view->fresh->again))
		follow_wake(view);
	return r < 0 ? fault_set(fault, r, "drop the kernel's caches") : 0;
}

/* Acts on notices as they come, and sleeps without a timer while there are none. */
static void *follower_run(void *data)
{
	struct view *view = data;
	struct timespec now;
	time_t next_walk = 0;

	for (;;) {
		bool wants_folders = follow_counts(view).wants_folders, is_settled;

		clock_gettime(CLOCK_MONOTONIC, &now);
		if (wants_folders && now.tv_sec >= next_walk) {
			follow_folders(view);
			next_walk = now.tv_sec + FOLDERS_PAUSE_S;
		}
		pthread_mutex_lock(&view->fresh->pass_lock);
		pass(view, false, false);
		is_settled = stale_is_empty(&view->fresh->again);
		pthread_mutex_unlock(&view->fresh->pass_lock);
		usleep(GATHER_MS * 1000);
		if (is_settled && !wants_folders)
			follow_wait(view);
	}
	return NULL;
}

/* Without the thread, nothing may count as watched. */
static void follower_start(struct view *view)
{
	pthread_attr_t attributes;
	pthread_t thread;

	view->follow = follow_new(view);
	if (!view->follow)
		return;
	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	if (pthread_create(&thread, &attributes, follower_run, view) != 0)
		follow_free(TAKE(view->follow));
	else
		following = view->fresh;
	pthread_attr_destroy(&attributes);
}

void fresh_stop(void)
{
	struct fresh *fresh = following;
	struct timespec deadline;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec++;
	if (fresh)
		pthread_mutex_timedlock(&fresh->pass_lock, &deadline);
}

void fresh_negotiate(struct view *view, struct fuse_conn_info *connection)
{
	view->can_expire = (connection->capable & FUSE_CAP_EXPIRE_ONLY) && !getenv("WORKFS_VIEW_NO_EXPIRE");
	if (view->for_jobs) {
		connection->want &= ~FUSE_CAP_AUTO_INVAL_DATA;
		connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
	}
	/* On a local disk, attributes that nobody wants cost less than the lookups that they save. */
	if (view->volume->is_local)
		connection->want &= ~FUSE_CAP_READDIRPLUS_AUTO;
	view->fresh->routes = view->routes;
	follower_start(view);
}
