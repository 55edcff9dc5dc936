/* Opening, creating and closing regular files. The kernel opens FIFOs and sockets by itself. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/path.h"
#include "fs/view/cache/new-dirs.h"
#include "fs/view/cache/notify.h"
#include "fs/view/gate/edit.h"
#include "fs/view/inodes/deferred.h"
#include "fs/view/locks/lock.h"
#include "fs/view/ops/op.h"
#include "fs/volume/storage.h"

/* O_APPEND goes with each write instead, because the same descriptor also takes mapped pages. */
#define FLAGS_PASSED (O_ACCMODE | O_SYNC | O_DSYNC)

static bool opens_for_writing(const struct fuse_file_info *info)
{
	return (info->flags & O_ACCMODE) != O_RDONLY;
}

static bool opens_to_change(const struct fuse_file_info *info)
{
	return opens_for_writing(info) || (info->flags & O_TRUNC);
}

/* Running a program opens it for reading. */
static unsigned denials_of(const struct fuse_file_info *info)
{
	return ((info->flags & O_ACCMODE) != O_WRONLY ? DENY_READ : 0) |
	       (opens_to_change(info) ? DENY_WRITE : 0);
}

static void file_attach(struct view *view, struct handle *handle, struct inode *inode, struct pin *pin,
			struct fuse_file_info *info)
{
	inodes_hold(view->inodes, inode);
	handles_attach(view->handles, handle, inode, pin, opens_for_writing(info));
	info->fh = (uintptr_t)handle;
	/* A close matters to record locks, and to what was written to a network volume. */
	info->noflush = !handle->writable && !locks_had_records(handle);
	cache_open(view, inode, info);
}

static void file_close(struct view *view, struct handle *handle)
{
	struct inode *inode = handle ? handle->inode : NULL;

	if (handle) {
		recorder_close(handle);
		deferred_forget(handle);
		ahead_data_free(handle->data);
		if (handles_release(view->handles, handle))
			cache_distrust(view, inode);
	}
	if (inode)
		inodes_put(view->inodes, inode);
}

/* A copy of its own, so that a reader outlives a change of routes. */
static int content_open(const struct route *route, struct fuse_file_info *info)
{
	AUTO(close) int fd = route ? errno_result(memfd_create("route", MFD_CLOEXEC)) : -ESTALE;
	const char *text;
	int r;

	if (fd < 0 || !route)
		return fd;
	/* The kernel's cache, and the size that it knows, are the jobs'. */
	info->direct_io = route->mount_text && actor_is_mount_user();
	text = info->direct_io ? route->mount_text : route->text;
	r = io_write_all(fd, text, strlen(text));
	return r < 0 ? r : fd_take(&fd);
}

/*
 * A file that another node has replaced can still be reached through a reader's descriptor, but what is
 * written there is lost. Only a file that is being written anyway may be opened so again, by way of /proc.
 */
static int check_named(struct view *view, struct inode *inode)
{
	struct inode_name name;

	if (!actor_is_mount_user())
		return 0;
	if (!inodes_name(view->inodes, inode, 0, &name))
		return handles_have_writer_of(view->handles, inode) ? 0 : -ESTALE;
	inodes_put(view->inodes, name.dir);
	return 0;
}

static int backing_open(struct view *view, struct inode *inode, struct fuse_file_info *info)
{
	bool changes = opens_to_change(info);
	AUTO(pin_put) struct pin *pin = NULL;
	AUTO(close) int fd = -1;
	struct backing backing;
	int r = changes ? gate_may_write(view, inode) : 0;

	if (r < 0 || !S_ISREG(inode->identity.type))
		return r < 0 ? r : -EINVAL;
	if (inode->place.is_virtual)
		return content_open(inode->place.route, info);
	r = changes && inode->is_replaced ? -ESTALE : cache_check_path(view, inode);
	if (r == 0 && !changes && notify_is_current(view, inode))
		fd = resolve_to_read(view, inode);
	if (fd >= 0)
		return fd_take(&fd);
	r = r ?: resolve_current(view, inode, &pin, &backing);
	if (r == 0 && changes)
		r = check_named(view, inode) ?: edit_check_overwrite(view, inode, pin->fd);
	if (r != 0)
		return r;
	fd = fd_reopen(pin->fd, info->flags & FLAGS_PASSED);
	if (fd < 0)
		return fd;
	if (changes)
		r = git_dir_before_change(view, inode) ?: attr_drop_set_id(fd, &backing);
	if (r == 0 && (info->flags & O_TRUNC))
		r = attr_resize(view, inode, fd, opens_for_writing(info), 0);
	return r < 0 ? r : fd_take(&fd);
}

static int file_open(struct view *view, struct inode *inode, struct handle *handle,
		     struct fuse_file_info *info)
{
	AUTO(pin_put) struct pin *pin = NULL;
	int fd = backing_open(view, inode, info);

	if (fd < 0)
		return fd;
	pin = pin_new(fd);
	if (!pin)
		return -ENOMEM;
	pin->may_linger = !opens_for_writing(info);
	file_attach(view, handle, inode, pin, info);
	return 0;
}

static int file_defer(struct view *view, struct inode *inode, struct handle *handle,
		      struct fuse_file_info *info)
{
	bool keeps_cache = info->keep_cache;
	int r;

	if (deferred_attach(handle, inode)) {
		inodes_hold(view->inodes, inode);
		info->fh = (uintptr_t)handle;
		info->noflush = !locks_had_records(handle);
		return 0;
	}
	/* It has just lost a name. A job judges a file's cached data only once, and that has been done. */
	r = file_open(view, inode, handle, info);
	info->keep_cache &= keeps_cache;
	return r;
}

static void op_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct inode *inode = inodes_get(op_view(req)->inodes, id);
	int refusal = stage_before_open(op_view(req), inode, info->flags);
	int r = edit_lock_to_open(op_view(req), inode, opens_to_change(info)) ?: refusal;
	AUTO(view_unlock) struct view *view = op_view(req);
	struct handle *handle = NULL;

	if (r == 0)
		r = handles_reserve(view, actor_current(), &handle);
	if (r == 0 && opens_to_change(info))
		r = edit_mark_writer(view, handle, inode);
	if (r == 0)
		r = access_check_inode(view, inode, denials_of(info));
	if (r == 0 && cache_open_unasked(view, inode, info, &handle->data))
		r = file_defer(view, inode, handle, info);
	else if (r == 0)
		r = file_open(view, inode, handle, info);
	if (r < 0)
		op_reply(req, r);
	if (r < 0 || fuse_reply_open(req, info) < 0)
		file_close(view, handle);
}

static int create_and_open(struct view *view, struct change *change, struct handle *handle,
			   struct fuse_file_info *info, struct fuse_entry_param *ret)
{
	GUARD(name_lock(view, change->dir, change->name));
	AUTO(storage_unlock) int git_lock_fd = -1;
	AUTO(pin_put) struct pin *dir = NULL;
	AUTO(pin_put) struct pin *pin = NULL;
	struct backing backing;
	int r = entry_parent(view, change->dir, change->name, &dir);

	if (r == 0)
		r = access_check_name(view, change->dir, change->name, denials_of(info));
	if (r == 0)
		r = git_dir_before_name(view, change->dir, change->name, NULL, NULL, &git_lock_fd);
	if (r == 0)
		r = gate_enter(view, change);
	if (r != 0)
		return r;
	r = GATE_CALL(view, change,
		      open_beneath(dir->fd, place_stored_name(&change->dir->place, change->name),
				   (info->flags & FLAGS_PASSED) | O_CREAT | O_EXCL,
				   change->mode & MODE_ALLOWED));
	/* Someone else made it first. The kernel must look again, to check its type and permissions. */
	if (gate_leave(view, change, r < 0 ? r : 0) < 0)
		return r == -EEXIST && !(info->flags & O_EXCL) ? -ESTALE : entry_result(view, change->dir, r);
	pin = pin_new(r);
	r = pin ? backing_stat_changed(view, pin->fd, "", &backing) : -ENOMEM;
	handle->is_new = true;
	if (r == 0)
		r = entry_record_made(view, change, dir->fd, &backing, ret);
	if (r != 0)
		return r;
	git_dir_after_create(inodes_get(view->inodes, ret->ino), change->name);
	file_attach(view, handle, inodes_get(view->inodes, ret->ino), pin, info);
	/* Each spares a request. Nobody reads or locks such a file while it is written. */
	if (actor_is_aside() && view->volume->is_local && (info->flags & O_ACCMODE) == O_WRONLY &&
	    !handle->inode->is_git_config)
		info->direct_io = info->noflush = true;
	return handle->writable ? edit_mark_writer(view, handle, handle->inode) : 0;
}

static void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
		      struct fuse_file_info *info)
{
	AUTO(view_unlock) struct view *view = op_view(req);
	struct change change = {
		.kind = CHANGE_CREATE, .dir = inodes_get(view->inodes, parent), .name = name, .mode = mode
	};
	struct fuse_entry_param entry = { 0 };
	struct handle *handle = NULL;
	int refusal = handles_reserve(view, actor_current(), &handle), r;

	change.is_inclusive = !(info->flags & O_EXCL);
	do {
		stage_before_make(view, &change, info->flags);
		view_lock(view);
		r = refusal
			    ?: new_dirs_note(change.dir,
					     create_and_open(view, &change, handle, info, &entry));
	} while (stage_gives_way(view, change.dir, r));
	if (r < 0)
		op_reply(req, r);
	if (r < 0 || fuse_reply_create(req, &entry, info) < 0) {
		file_close(view, handle);
		entry_undo(view, &entry);
	}
}

static void op_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	struct view *view = op_view(req);
	struct handle *handle = op_handle_as_opener(info);
	int r;

	/* It has no lock, and nothing on its way to the volume. */
	if (handle->inode->is_staged) {
		op_reply(req, handle->writable && handle->inode->is_unsent ? -EIO : 0);
		return;
	}
	r = view->volume->is_local ? 0 : handle_flush(handle);
	if (handle->writable && inodes_get(view->inodes, id)->is_git_config) {
		git_dir_after_write(view_lock(view), inodes_get(view->inodes, id));
		view_unlock(view);
	}
	recorder_close(handle);
	locks_close(view, handle, info->lock_owner);
	op_reply(req, r);
}

static void op_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *info)
{
	/* Settling changes a staged file's handles. */
	bool is_staged = op_handle(info)->inode->is_staged;
	struct view *view = is_staged ? view_lock(op_view(req)) : op_view(req);

	(void)id;
	locks_release(view, op_handle(info));
	file_close(view, op_handle(info));
	if (is_staged)
		view_unlock(view);
	op_reply(req, 0);
}

void op_close_all(struct view *view)
{
	for (struct handle *handle; (handle = handles_of_view(view->handles, view));) {
		locks_release(view, handle);
		file_close(view, handle);
	}
}

void op_open_register(struct fuse_lowlevel_ops *ops)
{
	ops->open = op_open;
	ops->create = op_create;
	ops->flush = op_flush;
	ops->release = op_release;
}
