#include "fs/view/cache/invalidate.h"

#include <fuse_lowlevel.h>
#include <string.h>

#include "fs/view/inodes/resolve.h"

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
static bool entry_stays(struct view *view, struct inode *inode, const struct inode_name *name)
{
	bool matches;

	if (inode->place.is_virtual)
		return true;
	if (view->can_expire || !S_ISDIR(inode->identity.type))
		return false;
	view_lock(view);
	matches = resolve_matches(view, name, inode);
	view_unlock(view);
	if (matches && view->for_jobs && (!name->dir->is_watched || place_is_anchor(&inode->place)))
		inodes_mark_lasting(view->inodes, inode);
	return matches;
}

int invalidate_inode(struct view *view, struct inode *inode, bool with_data)
{
	uint64_t id = inodes_id(view->inodes, inode);

	/*
	 * The root starts with mode 0, and the kernel ignores attributes that an invalidation has overtaken,
	 * so its first user could get EACCES. Only its listing ever changes, and whoever listed it got the
	 * mode.
	 */
	if (id == FUSE_ROOT_ID && !view->was_root_listed)
		return 0;
	return first_error(0, fuse_lowlevel_notify_inval_inode(view->session, id, with_data ? 0 : -1, 0));
}

int invalidate_names(struct view *view, struct inode *inode)
{
	struct inode_name name;
	int r = 0;

	for (size_t i = 0; inodes_name(view->inodes, inode, i, &name); i++) {
		if (!entry_stays(view, inode, &name))
			r = first_error(r, entry_drop(view, inodes_id(view->inodes, name.dir), name.text));
		inodes_put(view->inodes, name.dir);
	}
	return r;
}

int invalidate_name(struct view *view, struct inode *dir, const char *name)
{
	struct inode *inode = inodes_find(view->inodes, dir, name);
	struct inode_name copy = { .dir = dir };
	int r = 0;

	memcpy(copy.text, name, strlen(name) + 1);
	if (!inode || !entry_stays(view, inode, &copy))
		r = first_error(r, entry_drop(view, inodes_id(view->inodes, dir), name));
	if (inode) {
		r = first_error(r, invalidate_inode(view, inode, false));
		inodes_put(view->inodes, inode);
	}
	return r;
}

int missing_append(struct view *view, struct buffer *names, struct inode *dir, const char *name)
{
	uint64_t id = inodes_id(view->inodes, dir);
	size_t size = strlen(name) + 1;
	char record[sizeof(id) + NAME_MAX + 1];

	memcpy(record, &id, sizeof(id));
	memcpy(record + sizeof(id), name, size);
	return buffer_append(names, record, sizeof(id) + size);
}

int invalidate_missing(struct view *view, struct buffer *names)
{
	int r = 0;

	while (buffer_size(names)) {
		const char *record = names->data + names->start, *name = record + sizeof(uint64_t);
		uint64_t dir_id;

		memcpy(&dir_id, record, sizeof(dir_id));
		if (!inodes_peek(view->inodes, inodes_get(view->inodes, dir_id), name))
			r = first_error(r, entry_drop(view, dir_id, name));
		buffer_consume(names, sizeof(dir_id) + strlen(name) + 1);
	}
	return r;
}
