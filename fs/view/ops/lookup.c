/* Telling the kernel what names lead to, and counting what it remembers. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "fs/history/store.h"
#include "fs/view/cache/new-dirs.h"
#include "fs/view/inodes/silly-rename.h"
#include "fs/view/ops/op.h"
#include "fs/view/stage/removals.h"

/* The kernel sends single names, and dots only to filesystems that ask for them. */
static int name_check(const char *name)
{
	if (strlen(name) > NAME_MAX)
		return -ENAMETOOLONG;
	return !*name || strchr(name, '/') || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ? -EINVAL : 0;
}

int entry_parent(struct view *view, struct inode *dir, const char *name, struct pin **ret)
{
	int r = name_check(name);

	if (r == 0)
		r = dir->place.is_virtual ? -EROFS : cache_check_path(view, dir);
	return r < 0 ? r : resolve_dir(view, dir, ret);
}

/* NFS says so itself. On CephFS a removed folder is merely empty. */
int entry_result(struct view *view, struct inode *dir, int result)
{
	struct inode_name name;

	if (result != -ENOENT || view->volume->is_local || !inodes_name(view->inodes, dir, 0, &name))
		return result;
	if (!resolve_matches(view, &name, dir))
		result = -ESTALE;
	inodes_put(view->inodes, name.dir);
	return result;
}

int entry_record(struct view *view, struct inode *dir, const char *name, const struct backing *backing,
		 struct fuse_entry_param *ret)
{
	struct place place = place_child(&dir->place, name);
	struct inode *inode = inodes_remember(view->inodes, dir, name, &place, &backing->identity);
	struct backing now = *backing;
	double timeout;

	if (!inode)
		return -ENOMEM;
	/* The root of a staged tree has its attributes in the stage. */
	if (inode->stage_pin && resolve_stat(view, inode, &now) < 0)
		now = *backing;
	inode->link_count = now.st.st_nlink;
	git_dir_note(dir, name, inode);
	timeout = cache_keep_entry(view, dir, name, inode, &now);
	*ret = (struct fuse_entry_param){ .ino = inodes_id(view->inodes, inode),
					  .attr = attr_shown(view, &now),
					  .entry_timeout = timeout,
					  .attr_timeout = timeout };
	if (place.route && place.route->hidden_from)
		ret->entry_timeout = 0;
	ret->attr.st_mode &= ~access_hidden_mode(view, inode, &ret->attr_timeout);
	return 0;
}

int entry_lookup(struct view *view, struct inode *dir, const char *name, struct fuse_entry_param *ret)
{
	GUARD(name_lock(view, dir, name));
	struct backing backing;
	int r = name_check(name);

	if (r == 0)
		r = removals_hide(dir, name) ? -ENOENT : git_dir_resolve(view, dir, name, &backing);
	if (r == 0 && silly_rename_is_hidden(view, name, backing.identity.ino))
		r = -ENOENT;
	if (r == -ENOENT)
		inodes_unlink(view->inodes, dir, name, false);
	return r < 0 ? r : entry_record(view, dir, name, &backing, ret);
}

/* Whoever makes a name exclusively may have taken a lock from a direct writer, and read under it next. */
static bool may_be_lock(struct view *view, const struct change *change)
{
	AUTO(free) char *path = NULL;

	if (view->volume->is_local || change->is_inclusive || change->dir->is_staged)
		return false;
	return inodes_path(view->inodes, change->dir, change->name, &path) < 0 ||
	       (history_covers(view->context->id, path) && !history_git_prefix(view->context->id, path));
}

int entry_record_made(struct view *view, const struct change *change, int dir_fd, struct backing *made,
		      struct fuse_entry_param *ret)
{
	const struct actor *actor = stage_is_on() ? actor_current() : NULL;
	int r = stage_note_made(view, change, dir_fd, made)
			?: entry_record(view, change->dir, change->name, made, ret);

	if (r == 0 && actor && change->kind == CHANGE_CREATE)
		inodes_get(view->inodes, ret->ino)->maker = actor->serial;
	if (may_be_lock(view, change))
		ahead_forget();
	return r;
}

void entry_undo(struct view *view, const struct fuse_entry_param *entry)
{
	if (entry->ino)
		inodes_forget(view->inodes, inodes_get(view->inodes, entry->ino), 1);
}

void entry_reply(fuse_req_t req, int result, const struct fuse_entry_param *entry)
{
	struct view *view = op_view(req);

	if (result < 0)
		op_reply(req, result);
	else if (fuse_reply_entry(req, entry) < 0)
		entry_undo(view, entry);
}

/* Only a convenience: a program whose arguments can't be read finds the file. */
static bool is_hidden_from_caller(const struct route *route)
{
	char path[64], arguments[4096] = "";

	if (!route || !route->hidden_from)
		return false;
	snprintf(path, sizeof(path), "/proc/%d/cmdline", actor_request_pid());
	AUTO(close) int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? 0 : read(fd, arguments, sizeof(arguments) - 1);

	for (const char *word = arguments; word < arguments + size; word += strlen(word) + 1)
		if (strcmp(word, route->hidden_from) == 0)
			return true;
	return false;
}

static void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	AUTO(view_unlock) struct view *view = op_view(req);
	struct inode *dir = inodes_get(view->inodes, parent);
	struct fuse_entry_param entry = { 0 };
	int r = name_check(name);

	if (r == 0)
		stage_before_lookup(view, dir, name);
	view_lock(view);
	if (r == 0 &&
	    (new_dirs_lacks(view, dir, name) || is_hidden_from_caller(route_child(dir->place.route, name)))) {
		op_reply(req, -ENOENT);
		return;
	}
	r = entry_lookup(view, dir, name, &entry);
	/* The kernel retries a refused open only once, and this lookup may be that retry's. */
	if (r == 0 && cache_retire_renamed(view, inodes_get(view->inodes, entry.ino), entry.attr.st_nlink)) {
		entry_undo(view, &entry);
		entry = (struct fuse_entry_param){ 0 };
		r = entry_lookup(view, dir, name, &entry);
	}
	if (r == -ENOENT) {
		r = cache_check_path(view, dir);
		entry.entry_timeout = cache_keep_missing(view, dir, name);
	}
	entry_reply(req, r, &entry);
}

static void op_forget_multi(fuse_req_t req, size_t count, struct fuse_forget_data *forgets)
{
	struct inodes *inodes = op_view(req)->inodes;

	for (size_t i = 0; i < count; i++)
		inodes_forget(inodes, inodes_get(inodes, forgets[i].ino), forgets[i].nlookup);
	fuse_reply_none(req);
}

static void op_forget(fuse_req_t req, fuse_ino_t id, uint64_t lookups)
{
	op_forget_multi(req, 1, &(struct fuse_forget_data){ .ino = id, .nlookup = lookups });
}

void op_lookup_register(struct fuse_lowlevel_ops *ops)
{
	ops->lookup = op_lookup;
	ops->forget = op_forget;
	ops->forget_multi = op_forget_multi;
}
