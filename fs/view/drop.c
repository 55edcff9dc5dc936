#include "fs/view/drop.h"

#include <fuse_lowlevel.h>
#include <string.h>

#include "fs/view/resolve.h"

/* -ENOENT only says that the kernel had nothing cached, and -ENOTDIR that the id has a new owner. */
int first_error(int first, int r)
{
	return first < 0 || r == -ENOENT || r == -ENOTDIR ? first : r;
}

static int entry_drop(struct view *view, uint64_t dir_id, const char *name)
{
	if (!view->can_expire)
		return fuse_lowlevel_notify_inval_entry(view->session, dir_id, name, strlen(name));
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 16)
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
	if (view->can_expire || !S_ISDIR(node->identity.type))
		return false;
	view_lock(view);
	matches = resolve_matches(view, name, node);
	view_unlock(view);
	if (matches && view->for_jobs && (!name->dir->is_watched || place_is_anchor(&node->place)))
		nodes_mark_lasting(view->nodes, node);
	return matches;
}

int drop_inode(struct view *view, struct node *node, bool with_data)
{
	return first_error(0, fuse_lowlevel_notify_inval_inode(view->session, nodes_id(view->nodes, node),
							       with_data ? 0 : -1, 0));
}

int drop_names(struct view *view, struct node *node)
{
	struct node_name name;
	int r = 0;

	for (size_t i = 0; nodes_name(view->nodes, node, i, &name); i++) {
		if (!entry_stays(view, node, &name))
			r = first_error(r, entry_drop(view, nodes_id(view->nodes, name.dir), name.text));
		nodes_put(view->nodes, name.dir);
	}
	return r;
}

int drop_name(struct view *view, struct node *dir, const char *name)
{
	struct node *node = nodes_find(view->nodes, dir, name);
	struct node_name copy = { .dir = dir };
	int r = 0;

	memcpy(copy.text, name, strlen(name) + 1);
	if (!node || !entry_stays(view, node, &copy))
		r = first_error(r, entry_drop(view, nodes_id(view->nodes, dir), name));
	if (node) {
		r = first_error(r, drop_inode(view, node, false));
		nodes_put(view->nodes, node);
	}
	return r;
}

int missing_append(struct view *view, struct buffer *names, struct node *dir, const char *name)
{
	uint64_t id = nodes_id(view->nodes, dir);
	size_t size = strlen(name) + 1;
	char record[sizeof(id) + NAME_MAX + 1];

	memcpy(record, &id, sizeof(id));
	memcpy(record + sizeof(id), name, size);
	return buffer_append(names, record, sizeof(id) + size);
}

int drop_missing(struct view *view, struct buffer *names)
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
