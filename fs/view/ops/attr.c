/* Attributes, the targets of symbolic links, and the room that is left. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>

#include "fs/view/cache/invalidate.h"
#include "fs/view/gate/quota.h"
#include "fs/view/inodes/alias.h"
#include "fs/view/inodes/deferred.h"
#include "fs/view/ops/op.h"
#include "fs/view/stage/removals.h"

#define SET_TIMES                                                                                            \
	(FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME | FUSE_SET_ATTR_ATIME_NOW | FUSE_SET_ATTR_MTIME_NOW)

struct stat attr_shown(const struct view *view, const struct backing *backing)
{
	struct stat st = backing->st;

	alias_show(view, &backing->identity, &st);
	st.st_mode &= S_IFMT | MODE_ALLOWED;
	st.st_uid = view->uid;
	st.st_gid = view->gid;
	return st;
}

int attr_drop_set_id(int fd, const struct backing *backing)
{
	int r;

	if (!(backing->st.st_mode & (S_ISUID | S_ISGID)))
		return 0;
	r = errno_result(chmod(FD_PATH(fd), backing->st.st_mode & MODE_ALLOWED));
	/* For a server that may not change the mode, the volume clears them itself. */
	return r == -EPERM ? 0 : r;
}

int attr_resize(struct view *view, struct inode *inode, int fd, bool is_writable, off_t size)
{
	struct change change = { .kind = CHANGE_RESIZE, .inode = inode, .fd = fd, .length = size };
	int r = gate_enter(view, &change);

	if (r < 0)
		return r;
	r = errno_result(is_writable ? ftruncate(fd, size) : truncate(FD_PATH(fd), size));
	return gate_leave(view, &change, stage_note_change(&change, r));
}

/* Uses the request's open file where it has one. */
static int attr_reach(struct view *view, struct inode *inode, const struct fuse_file_info *info,
		      struct pin **ret, struct backing *ret_backing)
{
	if (!info || !S_ISREG(inode->identity.type) || op_handle(info)->is_deferred)
		return resolve_inode(view, inode, ret, ret_backing);
	*ret = op_handle(info)->pin;
	(*ret)->refs++;
	return backing_stat(view, (*ret)->fd, "", ret_backing);
}

int attr_reach_to_change(struct view *view, struct inode *inode, struct pin **ret,
			 struct backing *ret_backing)
{
	AUTO(pin_put) struct pin *open = handles_borrow(view->handles, inode);

	if (!open)
		return cache_resolve(view, inode, ret, ret_backing);
	/* fchmod and its kin look like calls by path, but the kernel would not retry them. */
	*ret_backing = (struct backing){ .st.st_mode = inode->identity.type, .identity = inode->identity };
	*ret = TAKE(open);
	return 0;
}

static void attr_reply(fuse_req_t req, struct inode *inode, int result, const struct backing *backing)
{
	double timeout_s;
	struct stat st;

	if (result < 0) {
		op_reply(req, result);
		return;
	}
	st = attr_shown(op_view(req), backing);
	st.st_nlink = inode->is_kept ? 0 : st.st_nlink;
	timeout_s = cache_keep(op_view(req), inode);
	st.st_mode &= ~access_hidden_mode(op_view(req), inode, &timeout_s);
	fuse_reply_attr(req, &st, timeout_s);
}

static void op_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	AUTO(view_unlock) struct view *view = view_lock(op_view(req));
	struct inode *inode = inodes_get(view->inodes, id);
	AUTO(pin_put) struct pin *pin = NULL;
	struct backing backing;
	int r;

	if (inode->place.is_virtual)
		r = backing_virtual(view, &inode->place, &backing);
	else if (removals_stat(inode, &backing) || ahead_use_stat(view, inode, &backing))
		r = 0;
	else
		r = info ? attr_reach(view, inode, info, &pin, &backing)
			 : resolve_stat(view, inode, &backing);
	/* A read asks for the size first. Someone has replaced the file, but op_read still has it. */
	if (r == -ESTALE && info && S_ISREG(inode->identity.type) && op_handle(info)->data) {
		backing = op_handle(info)->data->backing;
		r = 0;
	}
	attr_reply(req, inode, r, &backing);
}

/* The way through /proc is slower, and only an O_PATH descriptor needs it. */
static int fd_chmod(int fd, mode_t mode)
{
	int r = errno_result(fchmod(fd, mode));

	return r == -EBADF ? errno_result(chmod(FD_PATH(fd), mode)) : r;
}

static int fd_set_times(int fd, const struct timespec times[2])
{
	int r = errno_result(futimens(fd, times));

	return r == -EBADF ? errno_result(utimensat(AT_FDCWD, FD_PATH(fd), times, 0)) : r;
}

static int set_mode(struct view *view, struct inode *inode, int fd, const struct stat *old, mode_t mode)
{
	struct change change = { .kind = CHANGE_MODE, .inode = inode, .fd = fd, .mode = mode & MODE_ALLOWED };
	/* A volume shared through a group relies on its folders' set-group-id bit, which the view hides. */
	mode_t kept = S_ISDIR(old->st_mode) ? old->st_mode & S_ISGID : 0;
	mode_t to_read = S_ISDIR(old->st_mode) ? S_IXUSR : S_IRUSR;
	int r = S_ISLNK(old->st_mode) ? -EOPNOTSUPP : 0;

	/* "chmod u+w" sends the mode that it was shown. */
	change.mode |= old->st_mode & access_hidden_mode(view, inode, &(double){ 0 });
	if (r == 0 && !(mode & to_read))
		r = deferred_open_all(view, inode);
	if (r == 0)
		r = gate_enter(view, &change);
	return r < 0 ? r
		     : gate_leave(view, &change,
				  stage_note_change(&change, fd_chmod(fd, change.mode | kept)));
}

static struct timespec time_wanted(const struct inode *inode, struct timespec time, bool given, bool now)
{
	if (now)
		return stage_now(inode);
	return given ? time : (struct timespec){ .tv_nsec = UTIME_OMIT };
}

static int set_times(struct view *view, struct inode *inode, int fd, const struct stat *wanted, int fields)
{
	struct change change = { .kind = CHANGE_ATTRIBUTES, .inode = inode, .fd = fd };
	struct timespec times[] = {
		time_wanted(inode, wanted->st_atim, fields & FUSE_SET_ATTR_ATIME,
			    fields & FUSE_SET_ATTR_ATIME_NOW),
		time_wanted(inode, wanted->st_mtim, fields & FUSE_SET_ATTR_MTIME,
			    fields & FUSE_SET_ATTR_MTIME_NOW),
	};
	int r = gate_enter(view, &change);

	return r < 0 ? r : gate_leave(view, &change, stage_note_change(&change, fd_set_times(fd, times)));
}

static int attr_set(struct view *view, struct inode *inode, const struct stat *wanted, int fields,
		    const struct fuse_file_info *info, struct backing *ret)
{
	AUTO(pin_put) struct pin *pin = NULL;
	int r = gate_may_write(view, inode) ?: access_check_inode(view, inode, DENY_WRITE);

	if (r < 0)
		return r;
	if (((fields & FUSE_SET_ATTR_UID) && wanted->st_uid != view->uid) ||
	    ((fields & FUSE_SET_ATTR_GID) && wanted->st_gid != view->gid))
		return -EPERM;
	if (info)
		r = attr_reach(view, inode, info, &pin, ret);
	else if (inode->is_replaced && (fields & FUSE_SET_ATTR_SIZE))
		r = -ESTALE;
	else if (fields & FUSE_SET_ATTR_SIZE)
		r = cache_resolve(view, inode, &pin, ret);
	else
		r = attr_reach_to_change(view, inode, &pin, ret);
	if (r < 0)
		return r;
	if (fields & FUSE_SET_ATTR_SIZE) {
		r = S_ISREG(inode->identity.type) ? attr_drop_set_id(pin->fd, ret) : -EINVAL;
		if (r == 0)
			r = attr_resize(view, inode, pin->fd, info && op_handle(info)->writable,
					wanted->st_size);
	}
	if (r == 0 && (fields & FUSE_SET_ATTR_MODE))
		r = set_mode(view, inode, pin->fd, &ret->st, wanted->st_mode);
	if (r == 0 && (fields & SET_TIMES))
		r = set_times(view, inode, pin->fd, wanted, fields);
	if (r == 0 && (fields & (FUSE_SET_ATTR_MODE | SET_TIMES)))
		return backing_stat_changed(view, pin->fd, "", ret);
	return r < 0 ? r : backing_stat(view, pin->fd, "", ret);
}

static int attr_prepare(struct view *view, struct inode *inode, const struct stat *wanted, int fields)
{
	int r = fields & FUSE_SET_ATTR_MODE ? stage_before_mode(view, inode, wanted->st_mode) : 0;

	return r
		       ?: fields & FUSE_SET_ATTR_SIZE ? stage_before_resize(view, inode)
						      : stage_before_change(view, inode, 0);
}

static void op_setattr(fuse_req_t req, fuse_ino_t id, struct stat *wanted, int fields,
		       struct fuse_file_info *info)
{
	struct inode *inode = inodes_get(op_view(req)->inodes, id);
	int r = attr_prepare(op_view(req), inode, wanted, fields);
	AUTO(view_unlock) struct view *view = view_lock(op_view(req));
	struct backing backing;

	attr_reply(req, inode, r ?: attr_set(view, inode, wanted, fields, info, &backing), &backing);
}

static void readlink_and_reply(fuse_req_t req, struct inode *inode)
{
	AUTO(view_unlock) struct view *view = view_lock(op_view(req));
	AUTO(pin_put) struct pin *pin = NULL;
	struct backing backing;
	char target[PATH_MAX];
	int r = access_check_inode(view, inode, DENY_READ);

	if (r == 0 && inode->place.is_virtual)
		r = inode->place.route ? snprintf(target, sizeof(target), "%s", inode->place.route->text)
				       : -ESTALE;
	else if (r == 0 && (r = resolve_inode(view, inode, &pin, &backing)) == 0)
		r = errno_result(readlinkat(pin->fd, "", target, sizeof(target)));
	if (r < 0 || r == sizeof(target)) {
		op_reply(req, r < 0 ? r : -ENAMETOOLONG);
		return;
	}
	target[r] = 0;
	cache_keep(view, inode);
	fuse_reply_readlink(req, target);
}

static void op_readlink(fuse_req_t req, fuse_ino_t id)
{
	struct view *view = op_view(req);
	struct inode *inode = inodes_get(view->inodes, id);

	inodes_hold(view->inodes, inode);
	readlink_and_reply(req, inode);
	if (cache_rules_differ(view))
		invalidate_inode(view, inode, true);
	inodes_put(view->inodes, inode);
}

static void op_statfs(fuse_req_t req, fuse_ino_t id)
{
	struct statvfs st;

	(void)id;
	if (fstatvfs(op_view(req)->context->fd, &st) < 0) {
		op_reply(req, -errno);
		return;
	}
	quota_statfs(op_view(req)->quota, &st);
	fuse_reply_statfs(req, &st);
}

void op_attr_register(struct fuse_lowlevel_ops *ops)
{
	ops->getattr = op_getattr;
	ops->setattr = op_setattr;
	ops->readlink = op_readlink;
	ops->statfs = op_statfs;
}
