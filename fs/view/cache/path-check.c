/* For a mount's users, checks a path that the kernel trusts against the volume. */
#include <string.h>

#include "base/buffer.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/cache/notify.h"
#include "fs/view/common/actor.h"
#include "fs/view/inodes/resolve.h"

/* Keeps looking up all of a file's names from taking quadratic time. */
#define LOOKUP_LINKS_MAX 16

/* Where every folder is checked anyway, so is a route's source, which may have been replaced as a whole. */
static bool has_replaceable_source(const struct inode *inode, uint64_t layout)
{
	return !layout && place_is_anchor(&inode->place) && inode->place.route->kind == ROUTE_FOLDER;
}

/* Lists references to start and the folders above it, as far as no watch vouches for an earlier check. */
static int chain_list(struct view *view, struct inode *start, uint64_t layout, struct buffer *chain)
{
	struct inode *inode = start;
	struct inode_name name;
	int r = 0;

	inodes_hold(view->inodes, inode);
	while (!place_is_anchor(&inode->place) && !(layout && inode->layout == layout)) {
		r = buffer_append(chain, &inode, sizeof(void *));
		if (r < 0)
			break;
		if (!inodes_name(view->inodes, inode, 0, &name))
			return -ENOENT;
		inode = name.dir;
	}
	if (r == 0 && has_replaceable_source(inode, layout)) {
		r = buffer_append(chain, &inode, sizeof(void *));
		if (r == 0)
			return 0;
	}
	inodes_put(view->inodes, inode);
	return r;
}

/* Checks those names from the top, so that each step finds its folder's descriptor cached by the one before.
 */
static bool chain_is_current(struct view *view, struct inode *start)
{
	AUTO(buffer_clear) struct buffer chain = { 0 };
	uint64_t layout = notify_layout(view);
	int r = chain_list(view, start, layout, &chain);
	bool current = r != -ENOMEM, is_watched = layout != 0 && r == 0;

	for (size_t left = buffer_size(&chain); left; left -= sizeof(void *)) {
		struct inode_name name;
		struct inode *inode;

		memcpy(&inode, buffer_front(&chain) + left - sizeof(void *), sizeof(void *));
		if (current && inodes_name(view->inodes, inode, 0, &name)) {
			is_watched = is_watched && name.dir->is_watched;
			current = resolve_matches(view, &name, inode);
			/* The kernel's retry may come by a hard link elsewhere, and must not fail here again.
			 */
			if (!current)
				inodes_unlink(view->inodes, name.dir, name.text, false);
			else if (is_watched)
				inode->layout = layout;
			inodes_put(view->inodes, name.dir);
		} else {
			is_watched = false;
		}
		inodes_put(view->inodes, inode);
	}
	return current;
}

/* Checks the newest name of inode, and each folder above it. */
static bool path_is_current(struct view *view, struct inode *inode)
{
	struct inode_name name;
	bool current;

	if (!view->volume->is_local || S_ISDIR(inode->identity.type))
		return chain_is_current(view, inode);
	/* On a local disk, opening a file checks its own name well enough. */
	if (!inodes_name(view->inodes, inode, 0, &name))
		return true;
	current = chain_is_current(view, name.dir);
	inodes_put(view->inodes, name.dir);
	return current;
}

/*
 * A request doesn't say by which of a file's names it came, so one that is out of date refuses them all.
 * That name stays, for as long as the kernel may use it, and the retry gets a new inode.
 */
static bool names_are_current(struct view *view, struct inode *inode)
{
	struct inode_name name;
	bool current = true;

	for (size_t i = 0; current && inodes_name(view->inodes, inode, i, &name); i++) {
		AUTO(pin_put) struct pin *pin = NULL;
		struct backing backing;

		current = path_is_current(view, name.dir) &&
			  resolve_link(view, &name, inode, &pin, &backing) != -ESTALE;
		inodes_put(view->inodes, name.dir);
	}
	if (!current)
		inodes_retire(view->inodes, inode);
	return current;
}

int cache_check_path(struct view *view, struct inode *inode)
{
	struct inode_name second;

	if (!actor_is_mount_user())
		return 0;
	if (!inodes_name(view->inodes, inode, 1, &second))
		return path_is_current(view, inode) ? 0 : -ESTALE;
	inodes_put(view->inodes, second.dir);
	return names_are_current(view, inode) ? 0 : -ESTALE;
}

bool cache_retire_renamed(struct view *view, struct inode *inode, nlink_t links)
{
	struct inode_name second;

	if (links > LOOKUP_LINKS_MAX || !view->is_mounted || !inodes_name(view->inodes, inode, 1, &second))
		return false;
	inodes_put(view->inodes, second.dir);
	return !names_are_current(view, inode);
}

int cache_resolve(struct view *view, struct inode *inode, struct pin **ret, struct backing *ret_backing)
{
	int r = cache_check_path(view, inode);

	return r < 0 ? r : resolve_current(view, inode, ret, ret_backing);
}
