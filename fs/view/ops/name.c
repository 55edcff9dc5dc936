/* Making, removing and moving names. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/path.h"
#include "fs/history/undo.h"
#include "fs/view/cache/invalidate.h"
#include "fs/view/cache/new-dirs.h"
#include "fs/view/common/workers.h"
#include "fs/view/inodes/deferred.h"
#include "fs/view/inodes/silly-rename.h"
#include "fs/view/ops/op.h"
#include "fs/view/stage/removals.h"
#include "fs/volume/storage.h"

static int name_make_call(struct view *view, int dir_fd, const struct change *change, const char *target)
{
	const char *stored = place_stored_name(&change->dir->place, change->name);

	if (change->kind == CHANGE_LINK)
		return errno_result(linkat(AT_FDCWD, FD_PATH(change->fd), dir_fd, stored, AT_SYMLINK_FOLLOW));
	if (change->file)
		return recorder_restore(view, change, dir_fd, stored);
	if (target)
		return errno_result(symlinkat(target, dir_fd, stored));
	if (S_ISDIR(change->mode))
		return errno_result(mkdirat(dir_fd, stored, change->mode & MODE_ALLOWED));
	return errno_result(mknodat(dir_fd, stored, change->mode & (S_IFMT | MODE_ALLOWED), 0));
}

/* target is a symbolic link's, or NULL. */
static int name_make(struct view *view, struct change *change, const char *target,
		     struct fuse_entry_param *ret)
{
	GUARD(name_lock(view, change->dir, change->name));
	AUTO(storage_unlock) int git_lock_fd = -1;
	AUTO(pin_put) struct pin *dir = NULL;
	struct backing backing, kept;
	const char *stored;
	int64_t began_us;
	int r = recorder_prepare_restore(view, change, &kept)
			?: entry_parent(view, change->dir, change->name, &dir);

	if (r == 0)
		r = git_dir_before_name(view, change->dir, change->name, NULL, NULL, &git_lock_fd);
	stored = place_stored_name(&change->dir->place, change->name);
	if (r == 0)
		r = gate_enter(view, change);
	began_us = clock_node_us();
	if (r == 0)
		r = gate_leave(view, change,
			       GATE_CALL(view, change, name_make_call(view, dir->fd, change, target)));
	change->file = NULL;
	if (r == 0 && (change->kind == CHANGE_LINK || change->restores))
		r = backing_stat(view, dir->fd, stored, &backing);
	else if (r == 0)
		r = backing_stat_changed(view, dir->fd, stored, &backing);
	if (r != 0)
		return new_dirs_note(change->dir, entry_result(view, change->dir, r));
	r = entry_record_made(view, change, dir->fd, &backing, ret);
	if (r == 0 && change->kind == CHANGE_CREATE && S_ISDIR(change->mode)) {
		stage_plant(view, change, inodes_get(view->inodes, ret->ino), &backing, began_us);
		new_dirs_begin(view, inodes_get(view->inodes, ret->ino));
	}
	git_dir_after_name(view, change->dir, change->name, &git_lock_fd);
	return new_dirs_note(change->dir, r);
}

static void make_and_reply(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
			   const char *target)
{
	AUTO(view_unlock) struct view *view = op_view(req);
	struct change change = {
		.kind = CHANGE_CREATE, .dir = inodes_get(view->inodes, parent), .name = name, .mode = mode
	};
	struct fuse_entry_param entry;
	int r;

	change.length = target ? strlen(target) : 0;
	do {
		stage_before_make(view, &change, 0);
		r = name_make(view_lock(view), &change, target, &entry);
	} while (stage_gives_way(view, change.dir, r));
	entry_reply(req, r, &entry);
}

static void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t device)
{
	(void)device;
	if (S_ISREG(mode) || S_ISFIFO(mode) || S_ISSOCK(mode))
		make_and_reply(req, parent, name, mode, NULL);
	else
		op_reply(req, -EPERM);
}

static void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	make_and_reply(req, parent, name, S_IFDIR | (mode & MODE_ALLOWED), NULL);
}

static void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	make_and_reply(req, parent, name, S_IFLNK | 0777, target);
}

static int name_link(struct view *view, struct change *change, struct fuse_entry_param *ret)
{
	AUTO(pin_put) struct pin *pin = NULL;
	struct backing backing;
	int r = change->inode->place.is_virtual ? -EXDEV : cache_resolve(view, change->inode, &pin, &backing);

	if (r == 0 && silly_rename_is_hidden(view, change->name, backing.identity.ino))
		r = -EPERM;
	if (r == 0)
		r = git_dir_before_change(view, change->inode);
	if (r != 0)
		return r;
	change->fd = pin->fd;
	return name_make(view, change, NULL, ret);
}

static void op_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t parent, const char *name)
{
	AUTO(view_unlock) struct view *view = op_view(req);
	struct change change = { .kind = CHANGE_LINK, .dir = inodes_get(view->inodes, parent), .name = name };
	struct fuse_entry_param entry;
	int r;

	change.inode = inodes_get(view->inodes, id);
	do {
		stage_before_make(view, &change, 0);
		r = name_link(view_lock(view), &change, &entry);
	} while (stage_gives_way(view, change.dir, r));
	entry_reply(req, r, &entry);
}

/* A file that is about to lose a name. */
struct victim {
	struct backing backing;
	struct pin *pin;
	bool is_kept; /* the history has taken it */
};

static void auto_victim_clear(struct victim *victim)
{
	pin_put(victim->pin);
}

/*
 * A process may have looked the name up and not yet opened it, or may be in the folder. A descriptor lets
 * it go on. On NFS that would leave a .nfs file, so there it gets -ESTALE and looks again.
 */
static int victim_examine(struct view *view, struct inode *dir, const struct pin *dir_pin, const char *name,
			  struct victim *ret)
{
	struct place place = place_child(&dir->place, name);
	int fd;

	if (place.route || place.hidden || (!view->volume->is_local && !dir->is_staged))
		return resolve_name(view, dir, name, &place, &ret->backing);
	fd = open_beneath(dir_pin->fd, place_stored_name(&dir->place, name), O_PATH | O_NOFOLLOW, 0);
	if (fd < 0)
		return fd;
	ret->pin = pin_new(fd);
	if (!ret->pin)
		return -ENOMEM;
	ret->pin->may_linger = true;
	return backing_stat(view, fd, "", &ret->backing);
}

/* Whoever has the file open must be able to go on reading it. The caller holds no name's lock. */
static int victim_prepare(struct view *view, struct inode *dir, const char *name)
{
	struct inode *inode = view->volume->is_local ? NULL : inodes_find(view->inodes, dir, name);
	int r;

	if (!inode)
		return 0;
	r = S_ISREG(inode->identity.type) ? deferred_open_all(view, inode) : 0;
	inodes_put(view->inodes, inode);
	return r;
}

/* A file whose close is still on its way here would become a silly name. */
static struct view *after_closes(struct view *view)
{
	if (view->is_nfs)
		workers_await_releases(view);
	return view;
}

static void victim_unlink(struct view *view, struct inode *dir, const char *name, struct victim *victim)
{
	struct inode *inode = inodes_find(view->inodes, dir, name);
	const struct stat *st = &victim->backing.st;
	bool same, was_last;

	if (!inode)
		return;
	same = identity_equal(&inode->identity, &victim->backing.identity);
	was_last = same && (S_ISDIR(st->st_mode) || st->st_nlink <= 1);
	if (same)
		inode->link_count = was_last ? 0 : st->st_nlink - 1;
	if (was_last)
		inode->is_kept = victim->is_kept || victim->backing.is_kept;
	if (same && victim->pin)
		fd_cache_add(view->fds, inode, victim->pin);
	if (view->is_nfs)
		handles_find_silly_names(view->handles, inode);
	inodes_unlink(view->inodes, dir, name, was_last);
	inodes_put(view->inodes, inode);
}

/* What a lookup has just found will do, since the name is checked again when it is really removed. */
static int name_put_off(struct view *view, struct change *change, struct pin *pin, struct victim *victim)
{
	struct inode *inode = inodes_find(view->inodes, change->dir, change->name);
	bool is_known = inode && (removals_stat(inode, &victim->backing) ||
				  ahead_use_stat(view, inode, &victim->backing));
	int r;

	if (inode)
		inodes_put(view->inodes, inode);
	if (!is_known && victim_examine(view, change->dir, pin, change->name, victim) < 0)
		return 1;
	change->mode = victim->backing.st.st_mode;
	r = removals_add(view, change, pin);
	victim->is_kept = change->note.keeps;
	return r;
}

static int name_remove_now(struct view *view, struct change *change, struct pin *pin, struct victim *victim,
			   int flags)
{
	int r;

	if (!change->dir->is_staged)
		removals_flush();
	r = victim_examine(view, change->dir, pin, change->name, victim);
	if (r < 0)
		return entry_result(view, change->dir, r);
	change->mode = victim->backing.st.st_mode;
	r = gate_enter(view, change);
	if (r < 0)
		return r;
	if (change->dir->is_staged)
		r = stage_unlink(change, pin->fd, flags);
	else if (flags || S_ISDIR(change->mode))
		r = errno_result(unlinkat(pin->fd, change->lost_name, flags));
	else
		r = recorder_unlink(view, change);
	if (flags && !change->dir->is_staged && (r == -ENOTEMPTY || r == -EEXIST))
		r = silly_rename_rmdir(view, pin->fd, change->lost_name);
	victim->is_kept = change->note.has_moved || change->note.linked_ino;
	return gate_leave(view, change, r);
}

static int name_remove(struct view *view, struct inode *dir, const char *name, int flags)
{
	GUARD(name_lock(view, dir, name));
	AUTO(storage_unlock) int git_lock_fd = -1;
	AUTO(victim_clear) struct victim victim = { 0 };
	struct change change = { .kind = CHANGE_REMOVE,
				 .dir = dir,
				 .name = name,
				 .file = &victim.backing,
				 .lost = &victim.backing.st };
	AUTO(pin_put) struct pin *pin = NULL;
	int r = entry_parent(view, dir, name, &pin) ?: git_dir_before_loss(view, dir, name, false);

	if (r < 0)
		return entry_result(view, dir, r);
	change.lost_dir_fd = pin->fd;
	change.lost_name = place_stored_name(&dir->place, name);
	r = removals_want(view, dir, name) ? name_put_off(view, &change, pin, &victim) : 1;
	if (r > 0)
		r = name_remove_now(view, &change, pin, &victim, flags);
	if (r == 0)
		victim_unlink(view, dir, name, &victim);
	git_dir_after_loss(view, dir, name, &git_lock_fd);
	return r;
}

static void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct inode *dir = inodes_get(op_view(req)->inodes, parent);
	int r = stage_before_remove(after_closes(op_view(req)), dir, name);
	AUTO(view_unlock) struct view *view = view_lock(op_view(req));

	op_reply(req, r ?: victim_prepare(view, dir, name) ?: name_remove(view, dir, name, 0));
}

static void op_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct inode *dir = inodes_get(op_view(req)->inodes, parent);
	int r = stage_before_remove(op_view(req), dir, name);
	AUTO(view_unlock) struct view *view = view_lock(op_view(req));

	r = r ?: name_remove(view, dir, name, AT_REMOVEDIR);
	if (r == -ENOTEMPTY && !dir->is_staged && git_dir_clear(view, dir, name))
		r = name_remove(view, dir, name, AT_REMOVEDIR);
	op_reply(req, r);
}

/* Fills in what the gate needs to know about both ends of a rename. */
static int move_examine(struct view *view, struct change *change, const struct pin *to, struct backing *moved,
			struct victim *victim)
{
	struct place place = place_child(&change->dir->place, change->name);
	int r = resolve_name(view, change->dir, change->name, &place, moved);

	if (r < 0)
		return entry_result(view, change->dir, r);
	if (silly_rename_is_hidden(view, change->to_name, moved->identity.ino))
		return -EPERM;
	change->file = moved;
	change->mode = moved->st.st_mode;
	r = victim_prepare(view, change->to_dir, change->to_name);
	if (r == 0)
		r = victim_examine(view, change->to_dir, to, change->to_name, victim);
	if (r < 0)
		return r == -ENOENT ? 0 : r;
	change->other = &victim->backing;
	if (change->kind == CHANGE_EXCHANGE)
		change->to_mode = victim->backing.st.st_mode;
	else
		change->lost = &victim->backing.st;
	change->lost_dir_fd = to->fd;
	change->lost_name = place_stored_name(&change->to_dir->place, change->to_name);
	return 0;
}

static int name_move_call(struct view *view, const struct change *change, int from_fd, int to_fd,
			  unsigned flags)
{
	const char *from = place_stored_name(&change->dir->place, change->name);
	const char *to = place_stored_name(&change->to_dir->place, change->to_name);
	int r;

	if (change->dir->is_staged)
		return stage_rename(change, from_fd, to_fd);
	r = errno_result(renameat2(from_fd, from, to_fd, to, flags));
	/* POSIX allows either for a folder that is not empty, and servers differ. */
	if (!flags && (r == -ENOTEMPTY || r == -EEXIST))
		return silly_rename_replace_dir(view, from_fd, from, to_fd, to);
	return r;
}

static int name_move(struct view *view, struct change asked, unsigned flags)
{
	struct change *change = &asked;
	struct backing moved;
	AUTO(victim_clear) struct victim victim = { 0 };
	AUTO(storage_unlock) int git_lock_fd = -1;
	AUTO(pin_put) struct pin *from = NULL;
	AUTO(pin_put) struct pin *to = NULL;
	int r = entry_parent(view, change->dir, change->name, &from);

	if (r == 0)
		r = entry_parent(view, change->to_dir, change->to_name, &to);
	if (r == 0)
		r = git_dir_before_loss(view, change->dir, change->name, true);
	if (r == 0)
		r = git_dir_before_name(view, change->to_dir, change->to_name,
					flags & RENAME_EXCHANGE ? change->dir : NULL, change->name,
					&git_lock_fd);
	if (r == 0)
		r = move_examine(view, change, to, &moved, &victim);
	if (r == 0 && (flags & RENAME_EXCHANGE) && !change->other)
		r = -ENOENT;
	if (r == 0)
		r = gate_enter(view, change);
	if (r != 0)
		return r;
	r = GATE_CALL(view, change, name_move_call(view, change, from->fd, to->fd, flags));
	victim.is_kept = change->note.linked_ino;
	if (gate_leave(view, change, r) < 0)
		return entry_result(view, change->to_dir, r);
	if (change->lost)
		victim_unlink(view, change->to_dir, change->to_name, &victim);
	inodes_rename(view->inodes, change->dir, change->name, change->to_dir, change->to_name,
		      flags & RENAME_EXCHANGE);
	stage_note_rename(view, change);
	git_dir_after_name(view, change->to_dir, change->to_name, &git_lock_fd);
	if (flags & RENAME_EXCHANGE)
		git_dir_after_name(view, change->dir, change->name, &git_lock_fd);
	else
		git_dir_after_move(view, change->dir, change->name, change->to_dir, change->to_name,
				   &git_lock_fd);
	return 0;
}

/* Under its new name, a folder may be shown with another mode. */
static void mode_forget(struct view *view, struct inode *dir, const char *name)
{
	struct inode *inode = access_hides_modes(view) ? inodes_find(view->inodes, dir, name) : NULL;

	if (!inode)
		return;
	invalidate_inode(view, inode, false);
	inodes_put(view->inodes, inode);
}

static void op_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t to_parent,
		      const char *to_name, unsigned flags)
{
	AUTO(view_unlock) struct view *view = after_closes(op_view(req));
	const struct change asked = {
		.kind = flags & RENAME_EXCHANGE ? CHANGE_EXCHANGE : CHANGE_RENAME,
		.dir = inodes_get(view->inodes, parent),
		.name = name,
		.to_dir = inodes_get(view->inodes, to_parent),
		.to_name = to_name,
	};
	int r;

	do {
		bool forbids = false;

		/* RENAME_WHITEOUT would leave a device inode. */
		r = flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE)
			    ? -EINVAL
			    : stage_before_rename(view, &asked, &forbids);
		view_lock_exclusive(view);
		r = r ?: name_move(view, asked, flags);
		if (r == -ENOTEMPTY && !asked.to_dir->is_staged && git_dir_clear(view, asked.to_dir, to_name))
			r = name_move(view, asked, flags);
		if (forbids)
			stage_allow();
	} while (stage_gives_way(view, asked.to_dir, r));
	mode_forget(view, asked.to_dir, to_name);
	op_reply(req, r);
}

static void op_ioctl(fuse_req_t req, fuse_ino_t id, unsigned command, void *argument,
		     struct fuse_file_info *info, unsigned flags, const void *data, size_t size,
		     size_t out_size)
{
	struct actor *actor = command == HISTORY_IOCTL_RESTORE || command == HISTORY_IOCTL_IS_WRITTEN
				      ? actor_current()
				      : NULL;
	uint64_t key;
	int r;

	(void)id;
	(void)argument;
	(void)info;
	(void)flags;
	(void)out_size;
	if (!actor || !actor->is_undo || size != sizeof(key)) {
		op_reply(req, -ENOTTY);
		return;
	}
	memcpy(&key, data, sizeof(key));
	if (command == HISTORY_IOCTL_IS_WRITTEN) {
		r = handles_have_writer(op_view(req)->handles, key) || writer_marks_exist(op_view(req), key);
		fuse_reply_ioctl(req, r, NULL, 0);
		return;
	}
	actor->restores = key;
	r = step_insist(actor);
	if (r < 0)
		op_reply(req, r);
	else
		fuse_reply_ioctl(req, 0, NULL, 0);
}

void op_name_register(struct fuse_lowlevel_ops *ops)
{
	ops->mknod = op_mknod;
	ops->mkdir = op_mkdir;
	ops->symlink = op_symlink;
	ops->link = op_link;
	ops->unlink = op_unlink;
	ops->rmdir = op_rmdir;
	ops->rename = op_rename;
	ops->ioctl = op_ioctl;
}
