/*
 * fresh_sync compares no times or sizes: it takes back whatever was handed out since it last ran. Its
 * cost follows what the last job touched, not the size of the context.
 */
#include "fs/view/fresh.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <string.h>

#include "base/buffer.h"
#include "fs/view/guard.h"
#include "fs/view/resolve.h"

#define LONG_TIMEOUT_S 86400.0
#define SHORT_TIMEOUT_S 0.9
#define MISSING_NAMES_BYTES (256 * 1024)

struct fresh {
	bool can_expire;
	pthread_mutex_t lock;
	struct buffer names; /* those that lead to no node: the folder's id, the name and a NUL */
	bool lost_track;
};

struct fresh *fresh_new(void)
{
	struct fresh *fresh = calloc(1, sizeof(*fresh));

	if (fresh)
		pthread_mutex_init(&fresh->lock, NULL);
	return fresh;
}

void fresh_negotiate(struct view *view, struct fuse_conn_info *connection)
{
	view->fresh->can_expire =
		(connection->capable & FUSE_CAP_EXPIRE_ONLY) && !getenv("WORKFS_VIEW_NO_EXPIRE");
	if (view->for_jobs) {
		connection->want &= ~FUSE_CAP_AUTO_INVAL_DATA;
		connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
	}
	/* On a local disk, attributes that nobody wants cost less than the lookups that they save. */
	if (view->volume->is_local)
		connection->want &= ~FUSE_CAP_READDIRPLUS_AUTO;
}

double fresh_keep(struct view *view, struct node *node)
{
	if (!view->for_jobs)
		return SHORT_TIMEOUT_S;
	nodes_mark(view->nodes, node);
	return LONG_TIMEOUT_S;
}

static bool name_note(struct view *view, struct node *dir, const char *name, size_t limit)
{
	GUARD(&view->fresh->lock);
	uint64_t id = nodes_id(view->nodes, dir);
	size_t size = strlen(name) + 1;
	char record[sizeof(id) + NAME_MAX + 1];

	memcpy(record, &id, sizeof(id));
	memcpy(record + sizeof(id), name, size);
	return buffer_size(&view->fresh->names) < limit &&
	       buffer_append(&view->fresh->names, record, sizeof(id) + size) == 0;
}

double fresh_keep_missing(struct view *view, struct node *dir, const char *name)
{
	return view->for_jobs && name_note(view, dir, name, MISSING_NAMES_BYTES) ? LONG_TIMEOUT_S : 0;
}

void fresh_name_changed(struct view *view, struct node *dir, const char *name)
{
	if (!name_note(view, dir, name, SIZE_MAX))
		view->fresh->lost_track = true;
}

/* Checks the newest name of node, and each folder above it. */
static bool path_is_current(struct view *view, struct node *node)
{
	struct node_name name;
	bool current = true;

	nodes_hold(view->nodes, node);
	while (current && !place_is_anchor(&node->place) && nodes_name(view->nodes, node, 0, &name)) {
		/* On a local disk, opening a file checks its own name well enough. */
		current = (!S_ISDIR(node->identity.type) && view->volume->is_local) ||
			  resolve_matches(view, &name, node);
		/* The kernel's retry may come by a hard link elsewhere, and must not fail here again. */
		if (!current)
			nodes_unlink(view->nodes, name.dir, name.text, false);
		nodes_put(view->nodes, node);
		node = name.dir;
	}
	nodes_put(view->nodes, node);
	return current;
}

/*
 * A request doesn't say by which of a file's names it came, so one that is out of date refuses them all.
 * That name stays, for as long as the kernel may use it, and the retry gets a new node.
 */
static bool names_are_current(struct view *view, struct node *node)
{
	struct node_name name;
	bool current = true;

	for (size_t i = 0; current && nodes_name(view->nodes, node, i, &name); i++) {
		AUTO(pin_put) struct pin *pin = NULL;
		struct backing backing;

		current = path_is_current(view, name.dir) &&
			  resolve_link(view, &name, node, &pin, &backing) != -ESTALE;
		nodes_put(view->nodes, name.dir);
	}
	if (!current)
		nodes_retire(view->nodes, node);
	return current;
}

int fresh_check_path(struct view *view, struct node *node)
{
	struct node_name second;

	if (view->for_jobs)
		return 0;
	if (!nodes_name(view->nodes, node, 1, &second))
		return path_is_current(view, node) ? 0 : -ESTALE;
	nodes_put(view->nodes, second.dir);
	return names_are_current(view, node) ? 0 : -ESTALE;
}

int fresh_resolve(struct view *view, struct node *node, struct pin **ret, struct backing *ret_backing)
{
	int r = fresh_check_path(view, node);

	return r < 0 ? r : resolve_current(view, node, ret, ret_backing);
}

void fresh_open(struct view *view, struct node *node, struct fuse_file_info *info)
{
	fresh_keep(view, node);
	info->keep_cache = view->for_jobs;
	/* The kernel drops the data by itself, but would trust the old size. This form never waits. */
	if (!view->for_jobs)
		fuse_lowlevel_notify_inval_inode(view->session, nodes_id(view->nodes, node), -1, 0);
}

void fresh_reload(struct view *view, struct node *node, int fd)
{
	if (!S_ISREG(node->identity.type))
		return;
	if (!view->volume->is_local)
		posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
	fuse_lowlevel_notify_inval_inode(view->session, nodes_id(view->nodes, node), 0, 0);
}

bool fresh_saw_outside_change(struct view *view, uint64_t *cursor)
{
	(void)view;
	++*cursor;
	return true;
}

bool fresh_keeps_listings(const struct view *view)
{
	return view->for_jobs;
}

/* -ENOENT only says that the kernel had nothing cached, and -ENOTDIR that the id has a new owner. */
static int first_error(int first, int r)
{
	return first < 0 || r == -ENOENT || r == -ENOTDIR ? first : r;
}

static int entry_drop(struct view *view, uint64_t dir_id, const char *name)
{
	if (!view->fresh->can_expire)
		return fuse_lowlevel_notify_inval_entry(view->session, dir_id, name, strlen(name));
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 15)
	return fuse_lowlevel_notify_expire_entry(view->session, dir_id, name, strlen(name));
#else
	return fuse_lowlevel_notify_expire_entry(view->session, dir_id, name, strlen(name),
						 FUSE_LL_EXPIRE_ONLY);
#endif
}

/*
 * Invalidating a folder's entry unmounts what is mounted beneath it, and breaks getcwd there. So a kernel
 * that can't merely expire it keeps it, as long as a check at each sync finds it true.
 */
static bool entry_stays(struct view *view, struct node *node, const struct node_name *name)
{
	bool matches;

	if (node->place.is_virtual)
		return true;
	if (view->fresh->can_expire || !S_ISDIR(node->identity.type))
		return false;
	view_lock(view);
	matches = resolve_matches(view, name, node);
	view_unlock(view);
	if (matches)
		nodes_mark(view->nodes, node);
	return matches;
}

static int node_drop(struct view *view, struct node *node)
{
	int r = first_error(
		0, fuse_lowlevel_notify_inval_inode(view->session, nodes_id(view->nodes, node), 0, 0));
	struct node_name name;

	for (size_t i = 0; nodes_name(view->nodes, node, i, &name); i++) {
		if (!entry_stays(view, node, &name))
			r = first_error(r, entry_drop(view, nodes_id(view->nodes, name.dir), name.text));
		nodes_put(view->nodes, name.dir);
	}
	return r;
}

static int names_drop(struct view *view, struct buffer *names)
{
	int r = 0;

	while (buffer_size(names)) {
		const char *record = names->data + names->start, *name = record + sizeof(uint64_t);
		struct node *node;
		uint64_t dir_id;

		memcpy(&dir_id, record, sizeof(dir_id));
		node = nodes_find(view->nodes, nodes_get(view->nodes, dir_id), name);
		if (node)
			nodes_put(view->nodes, node);
		else
			r = first_error(r, entry_drop(view, dir_id, name));
		buffer_consume(names, sizeof(dir_id) + strlen(name) + 1);
	}
	return r;
}

int fresh_sync(struct view *view, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer names = { 0 };
	AUTO(free) struct node **marked = NULL;
	size_t count = 0;
	int r;

	/* Waits for the requests that have read from the volume and have yet to answer. */
	view_lock_exclusive(view);
	r = view->fresh->lost_track ? -ENOMEM : nodes_take_marked(view->nodes, &marked, &count);
	if (r == 0) {
		GUARD(&view->fresh->lock);
		names = view->fresh->names;
		view->fresh->names = (struct buffer){ 0 };
	}
	view_unlock(view);
	/* A server can reuse the number of a removed folder even while we hold it open. */
	if (!view->volume->is_local)
		fd_cache_clear(view->fds);
	r = first_error(r, names_drop(view, &names));
	for (size_t i = 0; i < count; i++) {
		r = first_error(r, node_drop(view, marked[i]));
		nodes_put(view->nodes, marked[i]);
	}
	/* What was not taken back is no longer listed, so no later sync could keep the promise either. */
	view->fresh->lost_track = r < 0;
	return r < 0 ? fault_set(fault, r, "drop the kernel's caches") : 0;
}
