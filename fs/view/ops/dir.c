/*
 * Listing folders. An offset is all that a reader holds, so an open folder costs nothing here.
 *
 * The first offsets count ".", ".." and the folder's routed names. The rest are those of dir-snapshot.h.
 */
#include <fcntl.h>

#include "fs/view/cache/invalidate.h"
#include "fs/view/cache/new-dirs.h"
#include "fs/view/inodes/alias.h"
#include "fs/view/inodes/dir-snapshot.h"
#include "fs/view/ops/getcwd.h"
#include "fs/view/ops/op.h"
#include "fs/view/stage/removals.h"

struct listing {
	fuse_req_t req;
	struct view *view;
	struct inode *dir;
	bool plus, full;
	bool shows_mount_point; /* getcwd.h */
	char *data;
	size_t size, used;
	fuse_ino_t *counted; /* the inodes whose lookups we have counted */
	size_t counted_count;
};

static int folder_open(struct view *view, struct inode *dir)
{
	AUTO(pin_put) struct pin *pin = NULL;
	int r = resolve_dir(view, dir, &pin);

	return r < 0 ? r : fd_reopen(pin->fd, O_RDONLY | O_DIRECTORY);
}

static bool listing_has_room(struct listing *listing, const char *name)
{
	size_t size = listing->plus ? fuse_add_direntry_plus(listing->req, NULL, 0, name, NULL, 0)
				    : fuse_add_direntry(listing->req, NULL, 0, name, NULL, 0);

	listing->full = size > listing->size - listing->used;
	return !listing->full;
}

static void listing_add(struct listing *listing, const char *name, const struct fuse_entry_param *entry,
			off_t next)
{
	char *at = listing->data + listing->used;
	size_t room = listing->size - listing->used;

	if (!listing->plus) {
		listing->used += fuse_add_direntry(listing->req, at, room, name, &entry->attr, next);
		entry_undo(listing->view, entry);
		return;
	}
	listing->used += fuse_add_direntry_plus(listing->req, at, room, name, entry, next);
	listing->counted[listing->counted_count++] = entry->ino;
}

static void list_dot(struct listing *listing, const char *dots, off_t next)
{
	struct fuse_entry_param entry = { .attr.st_mode = S_IFDIR };
	struct inode_name name;

	entry.attr.st_ino = alias_number(listing->view, &listing->dir->identity);
	if (dots[1] && inodes_name(listing->view->inodes, listing->dir, 0, &name)) {
		entry.attr.st_ino = alias_number(listing->view, &name.dir->identity);
		inodes_put(listing->view->inodes, name.dir);
	}
	if (listing_has_room(listing, dots))
		listing_add(listing, dots, &entry, next);
}

/*
 * With the number that getcwd looks for: on the last folder, the view's own root is mounted. The answer ends
 * here, at an offset that no other listing reaches, so the kernel can't complete a cached listing with it.
 */
static void list_mount_point(struct listing *listing, const struct route *route, off_t next)
{
	struct view *view = listing->view;
	struct place place = route->child_count ? place_child(&listing->dir->place, route->name)
						: place_root(view->routes);
	struct fuse_entry_param entry = { .attr.st_mode = S_IFDIR };
	struct backing backing;

	if (backing_virtual(view, &place, &backing) < 0 || !listing_has_room(listing, route->name))
		return;
	entry.attr.st_ino = identity_number(view, &backing.identity);
	listing_add(listing, route->name, &entry, next);
	listing->full = true;
}

static int list_route(struct listing *listing, const struct route *route, off_t next)
{
	struct fuse_entry_param entry;
	int r;

	if (route->kind == ROUTE_MOUNT_POINT && listing->shows_mount_point)
		list_mount_point(listing, route, next);
	if (route->kind == ROUTE_MOUNT_POINT || !listing_has_room(listing, route->name))
		return 0;
	r = entry_lookup(listing->view, listing->dir, route->name, &entry);
	if (r == 0)
		listing_add(listing, route->name, &entry, next);
	return r == -ENOENT ? 0 : r;
}

static void list_stored(struct listing *listing, const struct dir_entry *found)
{
	const char *name = place_shown_name(&listing->dir->place, found->name);
	struct identity identity = { .dev = listing->dir->is_staged ? stage_device()
								    : listing->dir->identity.dev,
				     .ino = found->ino };
	struct fuse_entry_param entry = { .attr.st_mode = DTTOIF(found->type) };

	if (!name || !git_dir_shows(listing->view, listing->dir, found->name) ||
	    !listing_has_room(listing, name))
		return;
	entry.attr.st_ino = alias_number(listing->view, &identity);
	/* An entry that can't be examined is still listed, without attributes. */
	if (!listing->plus || cache_has_entry(listing->view, listing->dir, name, found->ino) ||
	    entry_lookup(listing->view, listing->dir, name, &entry) != -ENOENT)
		listing_add(listing, name, &entry, found->offset);
}

static int list_volume(struct listing *listing, off_t offset)
{
	while (!listing->full && offset != INT64_MAX) {
		AUTO(dir_snapshot_put) struct dir_snapshot *snapshot = NULL;
		size_t index;
		int r = dir_snapshot_get(listing->view, listing->dir, offset, &snapshot, &index);

		if (r < 0)
			return r;
		while (index < snapshot->count && !listing->full)
			list_stored(listing, snapshot->entries[index++]);
		/* The kernel may take only a part of an answer, so only an empty one ends a listing. */
		if (listing->used == 0 || snapshot->count == 0)
			dir_snapshot_forget(snapshot);
		offset = snapshot->last;
	}
	return 0;
}

static int listing_fill(struct listing *listing, off_t offset)
{
	const struct route *route = listing->dir->place.route;
	off_t routed_end = 2 + (route ? route->child_count : 0);
	int r = access_check_inode(listing->view, listing->dir, DENY_READ);

	if (offset < 0)
		return -EINVAL;
	cache_keep(listing->view, listing->dir);
	new_dirs_end(listing->dir);
	if (offset == 0)
		listing->shows_mount_point =
			getcwd_note_listing(listing->view, listing->dir, fuse_req_ctx(listing->req)->pid);
	for (; offset < routed_end && r == 0 && !listing->full; offset++) {
		if (offset < 2)
			list_dot(listing, offset ? ".." : ".", offset + 1);
		else if (route)
			r = list_route(listing, route->children[offset - 2], offset + 1);
	}
	if (r < 0 || listing->full || listing->dir->place.is_virtual)
		return r;
	return list_volume(listing, offset);
}

static void list_and_reply(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset, bool plus)
{
	AUTO(view_unlock) struct view *view = view_lock(op_view(req));
	AUTO(free) char *data = malloc(size);
	/* An entry with attributes takes more than 128 bytes. */
	AUTO(free) fuse_ino_t *counted = calloc(size / 128 + 1, sizeof(*counted));
	struct listing listing = { .req = req,
				   .view = view,
				   .dir = inodes_get(view->inodes, id),
				   .plus = plus,
				   .data = data,
				   .size = size,
				   .counted = counted };
	int r = data && counted ? listing_fill(&listing, offset) : -ENOMEM;

	if (id == FUSE_ROOT_ID)
		view->was_root_listed = true;
	if (r < 0)
		op_reply(req, r);
	if (r < 0 || fuse_reply_buf(req, data, listing.used) < 0)
		for (size_t i = 0; i < listing.counted_count; i++)
			entry_undo(view, &(struct fuse_entry_param){ .ino = counted[i] });
}

static void list_part(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset, bool plus)
{
	struct view *view = op_view(req);
	struct inode *dir = inodes_get(view->inodes, id);

	if (offset == 0 && removals_stat(dir, &(struct backing){ 0 }))
		removals_flush();
	if (offset > 0) {
		bool is_needed = getcwd_needs_listing(view_lock(view), dir);

		view_unlock(view);
		if (is_needed)
			invalidate_inode(view, dir, true);
		else
			cache_continue_listing(view, dir);
	}
	list_and_reply(req, id, size, offset, plus);
}

static void op_readdir(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
	(void)info;
	list_part(req, id, size, offset, false);
}

static void op_readdirplus(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset,
			   struct fuse_file_info *info)
{
	(void)info;
	list_part(req, id, size, offset, true);
}

static void op_opendir(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	AUTO(view_unlock) struct view *view = view_lock(op_view(req));
	struct inode *dir = inodes_get(view->inodes, id);
	int r = cache_check_path(view, dir) ?: access_check_inode(view, dir, DENY_READ);

	/* After ENOSYS the kernel stops asking, and caches listings. */
	if (cache_skip_opendir(view)) {
		fuse_reply_err(req, ENOSYS);
	} else if (r < 0) {
		op_reply(req, r);
	} else {
		info->keep_cache = info->cache_readdir = cache_listing_is_current(view, dir);
		fuse_reply_open(req, info);
	}
}

static void op_fsyncdir(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	struct view *view = op_view(req);
	struct inode *dir = inodes_get(view->inodes, id);
	AUTO(close) int fd = -1;
	bool is_staged;
	int r;

	(void)info;
	if (dir->place.is_virtual) {
		op_reply(req, 0);
		return;
	}
	removals_flush();
	view_lock(view);
	is_staged = dir->is_staged;
	r = is_staged ? stage_sync(dir) : (fd = folder_open(view, dir));
	view_unlock(view);
	op_reply(req, r < 0 || is_staged ? r : errno_result(data_only ? fdatasync(fd) : fsync(fd)));
}

void op_dir_register(struct fuse_lowlevel_ops *ops)
{
	ops->opendir = op_opendir;
	ops->readdir = op_readdir;
	ops->readdirplus = op_readdirplus;
	ops->fsyncdir = op_fsyncdir;
}
