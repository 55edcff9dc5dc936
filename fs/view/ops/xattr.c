/* Extended attributes. Only "user." ones pass: the others carry privileges, or belong to the storage. */
#include <string.h>
#include <sys/xattr.h>

#include "fs/view/ops/op.h"

/* For one inode's names and values together. The quota does not count them, so this bounds them. */
#define XATTR_TOTAL_MAX 4096

static bool name_has_prefix(const char *name, const char *prefix)
{
	return strncmp(name, prefix, strlen(prefix)) == 0;
}

/* With a size of 0 the caller asks only how much there is. */
static void value_reply(fuse_req_t req, int result, const char *data, size_t size)
{
	if (result < 0)
		op_reply(req, result);
	else if (size == 0)
		fuse_reply_xattr(req, result);
	else if ((size_t)result > size)
		op_reply(req, -ERANGE);
	else
		fuse_reply_buf(req, data, result);
}

/* Reads one value, or for no name the list of names. */
static int xattr_read(fuse_req_t req, fuse_ino_t id, const char *name, char *data, size_t size)
{
	AUTO(view_unlock) struct view *view = view_lock(op_view(req));
	struct inode *inode = inodes_get(view->inodes, id);
	AUTO(pin_put) struct pin *pin = NULL;
	struct backing backing;
	int r;

	if (inode->place.is_virtual)
		return name ? -ENODATA : 0;
	r = data ? access_check_inode(view, inode, DENY_READ) : -ENOMEM;
	if (r >= 0)
		r = resolve_inode(view, inode, &pin, &backing);
	if (r < 0)
		return r;
	return errno_result(name ? getxattr(FD_PATH(pin->fd), name, data, size)
				 : listxattr(FD_PATH(pin->fd), data, size));
}

static void op_getxattr(fuse_req_t req, fuse_ino_t id, const char *name, size_t size)
{
	AUTO(free) char *data = NULL;

	if (!name_has_prefix(name, "user.")) {
		op_reply(req, name_has_prefix(name, "system.") ? -EOPNOTSUPP : -ENODATA);
		return;
	}
	data = malloc(size + 1);
	value_reply(req, xattr_read(req, id, name, data, size), data, size);
}

static void op_listxattr(fuse_req_t req, fuse_ino_t id, size_t size)
{
	AUTO(free) char *names = malloc(XATTR_LIST_MAX);
	int r = names ? xattr_read(req, id, NULL, names, XATTR_LIST_MAX) : -ENOMEM;
	int kept = 0;

	for (int at = 0, length; at < r; at += length) {
		length = strnlen(names + at, r - at - 1) + 1;
		if (name_has_prefix(names + at, "user.")) {
			memmove(names + kept, names + at, length);
			kept += length;
		}
	}
	value_reply(req, r < 0 ? r : kept, names, size);
}

/* -ENOSPC, as from ext4, if the inode's attributes would be too large with this value. */
static int xattr_check_room(int fd, const char *name, size_t size)
{
	AUTO(free) char *names = malloc(XATTR_LIST_MAX);
	int r = names ? errno_result(listxattr(FD_PATH(fd), names, XATTR_LIST_MAX)) : -ENOMEM;
	size_t total = strlen(name) + size;

	for (int at = 0, length; at < r; at += length + 1) {
		length = strnlen(names + at, r - at - 1);
		if (name_has_prefix(names + at, "user.") && strcmp(names + at, name) != 0)
			total += length + amount_clamp(getxattr(FD_PATH(fd), names + at, NULL, 0));
	}
	return r < 0 ? r : total > XATTR_TOTAL_MAX ? -ENOSPC : 0;
}

/* No value removes the attribute. */
static int xattr_write(fuse_req_t req, fuse_ino_t id, const char *name, const char *value, size_t size,
		       int flags)
{
	AUTO(view_unlock) struct view *view = op_view(req);
	struct change change = { .kind = CHANGE_ATTRIBUTES,
				 .inode = inodes_get(view->inodes, id),
				 .sets_xattr = true };
	AUTO(pin_put) struct pin *pin = NULL;
	struct backing backing;
	int r = name_has_prefix(name, "user.") ? gate_may_write(view, change.inode) : -EOPNOTSUPP;

	if (r == 0)
		stage_settle(view, change.inode);
	view_lock(view);
	if (r == 0)
		r = change.inode->is_unsent ? -EIO : attr_reach_to_change(view, change.inode, &pin, &backing);
	if (r == 0 && value)
		r = xattr_check_room(pin->fd, name, size);
	if (r != 0)
		return r;
	change.fd = pin->fd;
	r = gate_enter(view, &change);
	if (r < 0)
		return r;
	r = value ? setxattr(FD_PATH(pin->fd), name, value, size, flags)
		  : removexattr(FD_PATH(pin->fd), name);
	return gate_leave(view, &change, errno_result(r));
}

static void op_setxattr(fuse_req_t req, fuse_ino_t id, const char *name, const char *value, size_t size,
			int flags)
{
	op_reply(req, xattr_write(req, id, name, value ? value : "", size, flags));
}

static void op_removexattr(fuse_req_t req, fuse_ino_t id, const char *name)
{
	op_reply(req, xattr_write(req, id, name, NULL, 0, 0));
}

void op_xattr_register(struct fuse_lowlevel_ops *ops)
{
	ops->getxattr = op_getxattr;
	ops->listxattr = op_listxattr;
	ops->setxattr = op_setxattr;
	ops->removexattr = op_removexattr;
}
