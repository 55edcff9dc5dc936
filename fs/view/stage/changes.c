/* Keeps the trees in step with what a job does to their local files. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/path.h"
#include "fs/view/gate/git-dir.h"
#include "fs/view/gate/quota.h"
#include "fs/view/inodes/alias.h"
#include "fs/view/stage/queue.h"
#include "fs/view/stage/send.h"
#include "fs/view/stage/stage.h"
#include "fs/volume/storage.h"

static struct timespec tree_now(const struct stage_tree *tree)
{
	int64_t now_us = clock_node_us() + (tree ? tree->clock_shift_us : 0);

	if (!tree || !tree->clock_shift_us)
		return (struct timespec){ .tv_nsec = UTIME_NOW };
	return (struct timespec){ .tv_sec = now_us / 1000000, .tv_nsec = now_us % 1000000 * 1000 };
}

struct timespec stage_now(const struct inode *inode)
{
	if (!inode->is_staged)
		return tree_now(NULL);

	GUARD(&stage.pool.lock);
	const struct stage_node *node = stage_node_of(inode);

	return tree_now(node ? node->tree : NULL);
}

/* The local disk has dated a change by the node's clock, and make would compare that with the volume's. */
static void tree_touch(struct stage_tree *tree, int fd, const char *name)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, tree_now(tree) };

	tree->changed_us = clock_steady_us();
	if (tree->clock_shift_us)
		utimensat(name ? fd : AT_FDCWD, name ?: FD_PATH(fd), times, name ? AT_SYMLINK_NOFOLLOW : 0);
}

static struct stage_entry *entry_make(struct stage_node *dir, const char *name, const struct backing *made)
{
	struct stage_node *node = stage_node_new(dir->tree, &made->identity);
	struct stage_entry *entry = NULL;

	if (node && alias_add(&made->identity, 0) == 0)
		entry = stage_entry_new(dir, name, node);
	if (entry)
		return entry;
	alias_remove(&made->identity);
	if (node)
		stage_node_release(node);
	return NULL;
}

static int name_add(const struct change *change, int dir_fd, const char *name, const struct backing *made)
{
	GUARD(&stage.pool.lock);
	struct stage_node *dir = stage_node_of(change->dir);
	struct stage_node *linked = change->kind == CHANGE_LINK ? stage_node_of(change->inode) : NULL;
	struct stage_entry *entry;

	if (!dir || (change->kind == CHANGE_LINK && !linked) ||
	    stage_path_size(stage_node_entry(dir)) + strlen(name) >= PATH_MAX)
		return -ESTALE;
	entry = linked ? stage_entry_new(dir, name, linked) : entry_make(dir, name, made);
	if (!entry)
		return -ENOMEM;
	entry->is_atomic = linked;
	dir->tree->removal_run = 0;
	dir->tree->longest_path = MAX(dir->tree->longest_path, stage_path_size(entry));
	tree_touch(dir->tree, dir_fd, NULL);
	if (!linked)
		tree_touch(dir->tree, dir_fd, name);
	queue_add(entry);
	return dir->tree->clock_shift_us != 0;
}

int stage_note_made(struct view *view, const struct change *change, int dir_fd, struct backing *made)
{
	int r = change->dir->is_staged ? name_add(change, dir_fd, change->name, made) : 0;

	if (r >= 0)
		return r > 0 ? backing_stat(view, dir_fd, change->name, made) : 0;
	unlinkat(dir_fd, change->name, S_ISDIR(made->st.st_mode) ? AT_REMOVEDIR : 0);
	quota_doubt(view->quota);
	return r;
}

static void note_write(struct stage_node *node, const struct change *change, int64_t length)
{
	int64_t from = change->appends ? change->charge.size : change->offset, bytes;

	node->damage.from = MIN(node->damage.from, from);
	node->damage.to = MAX(node->damage.to, from + length);
	node->size = MAX(node->size, from + length);
	bytes = MIN(node->bytes + length, node->size);
	stage_count_bytes(bytes - node->bytes);
	node->bytes = bytes;
}

static void note_resize(struct stage_node *node, int64_t size)
{
	node->damage.cut_to = MIN(node->damage.cut_to, size);
	node->size = MIN(node->size, size);
	stage_count_bytes(MIN(size - node->bytes, 0));
	node->bytes = MIN(node->bytes, size);
}

/* The lock is released meanwhile, so a name of the node may go, and it is found anew for each step. */
static struct stage_node *inode_send(const struct inode *inode)
{
	for (;;) {
		struct stage_node *node = stage_node_of(inode);

		if (!node || !queue_send_step(stage_node_entry(node)))
			return node;
	}
}

/* What a job puts in a folder that it has just made private must not be open to direct readers. */
static void note_dir_mode(const struct change *change, struct stage_node *node)
{
	if (!node->is_busy && (!node->is_made || !(node->sent_mode & ~change->mode & (S_IRWXG | S_IRWXO))))
		return;
	node = inode_send(change->inode);
	if (node && node->is_made) {
		queue_add_folder(stage_node_entry(node));
		inode_send(change->inode);
	}
}

int stage_note_change(const struct change *change, int result)
{
	if (!change->inode->is_staged || (result < 0 && change->kind != CHANGE_WRITE))
		return result;

	GUARD(&stage.pool.lock);
	struct stage_node *node = stage_node_of(change->inode);

	if (!node)
		return result;
	node->tree->changed_us = clock_steady_us();
	if (change->kind == CHANGE_WRITE)
		note_write(node, change, result < 0 ? change->length : result);
	else if (change->kind == CHANGE_RESIZE)
		note_resize(node, change->length);
	if (change->kind == CHANGE_WRITE || change->kind == CHANGE_RESIZE)
		tree_touch(node->tree, change->fd, NULL);
	if (!stage_node_is_dir(node))
		queue_note_change(node);
	else if (change->kind == CHANGE_MODE)
		note_dir_mode(change, node);
	return result;
}

/* The kernel lets nobody else change the folder's names meanwhile, so the entry stays. */
static void entry_await(const struct stage_entry *entry)
{
	while (entry && entry->node->is_busy)
		pthread_cond_wait(&stage.progressed, &stage.pool.lock);
}

static void entry_send_now(struct stage_entry *entry)
{
	while (entry && queue_send_step(entry))
		continue;
}

/* A file that is on the volume must not lose its last name there while it has another here. */
static void entry_prepare_loss(struct stage_entry *entry)
{
	entry_await(entry);
	if (entry && entry->is_sent && entry->node->names.next != entry->node->names.prev)
		entry_send_now(entry);
}

static void entry_drop(struct stage_entry *entry)
{
	struct stage_node *node = entry->node;
	bool is_last = node->names.next == node->names.prev;

	queue_remove(entry);
	if (is_last)
		alias_remove(&node->identity);
	stage_entry_free(entry);
	if (!is_last && node->is_dirty)
		queue_note_change(node);
}

/* One end of a change that is made on the volume at once, copied for use without the lock. */
struct end {
	struct backing dir, file;
	const char *name;
	bool is_sent;
	char path[PATH_MAX];
	const char *dir_path;
};

static void end_note(struct end *end, const struct stage_node *dir, const char *name,
		     const struct stage_entry *entry)
{
	end->dir = dir->sent;
	end->dir_path = stage_path(stage_node_entry(dir), end->path);
	end->name = name;
	end->is_sent = entry && entry->is_sent;
	if (end->is_sent)
		end->file = entry->node->sent;
}

/* Returns the folder. What someone else has changed there is theirs, and the history must keep it. */
static int end_reach(const struct stage_tree *tree, const struct end *end)
{
	AUTO(close) int dir_fd = send_reach(tree->view, tree->volume->fd, end->dir_path, &end->dir, false);
	AUTO(close)
	int fd = dir_fd >= 0 && end->is_sent ? send_reach(tree->view, dir_fd, end->name, &end->file, true)
					     : -ENOENT;

	if (dir_fd < 0 || (end->is_sent && fd < 0))
		return dir_fd < 0 ? dir_fd : fd;
	return fd_take(&dir_fd);
}

static int volume_result(struct stage_tree *tree, int r)
{
	if (r != -ESTALE && r != -ENOENT && r != -EEXIST && r != -ENOTEMPTY)
		return r;
	tree->must_settle = true;
	return -ESTALE;
}

static int volume_unlink(struct stage_entry *entry, int flags)
{
	struct stage_tree *tree = entry->node->tree;
	AUTO(close) int dir_fd = -1;
	struct end end;
	int r;

	end_note(&end, entry->dir, entry->name, entry);
	entry->node->is_busy = true;
	pthread_mutex_unlock(&stage.pool.lock);
	dir_fd = end_reach(tree, &end);
	r = dir_fd < 0 ? dir_fd : errno_result(unlinkat(dir_fd, end.name, flags));
	pthread_mutex_lock(&stage.pool.lock);
	entry->node->is_busy = false;
	pthread_cond_broadcast(&stage.progressed);
	tree->removal_run++;
	return volume_result(tree, r);
}

int stage_unlink(const struct change *change, int dir_fd, int flags)
{
	GUARD(&stage.pool.lock);
	struct stage_node *dir = stage_node_of(change->dir);
	struct stage_entry *entry = stage_entry_find(dir, change->name);
	int r;

	if (!dir || !entry)
		return -ESTALE;
	if (!list_is_empty(&entry->node->children))
		return -ENOTEMPTY;
	entry_prepare_loss(entry);
	r = entry->is_sent ? volume_unlink(entry, flags) : 0;
	r = r ?: errno_result(unlinkat(dir_fd, change->name, flags));
	if (r < 0)
		return r;
	entry_drop(entry);
	tree_touch(dir->tree, dir_fd, NULL);
	return 0;
}

static int ends_rename(const struct stage_tree *tree, const struct end *from, const struct end *to)
{
	AUTO(close) int from_fd = end_reach(tree, from);
	AUTO(close) int to_fd = from_fd < 0 ? from_fd : end_reach(tree, to);
	AUTO(free) char *path = path_join(to->dir_path, to->name);
	int r = path ? git_dir_check_staged(tree->view, tree->volume->fd, path) : -ENOMEM;

	if (to_fd < 0 || r < 0)
		return to_fd < 0 ? to_fd : r;
	if (to->is_sent)
		return errno_result(renameat(from_fd, from->name, to_fd, to->name));
	return storage_rename_to_new(from_fd, from->name, to_fd, to->name);
}

/* All of what is moved goes first. The caller has the view to itself, so no thread then has work here. */
static int volume_rename(struct stage_entry *moved, struct stage_node *to_dir, const char *to_name,
			 struct stage_entry *lost)
{
	struct stage_tree *tree = to_dir->tree;
	struct end from, to;
	int r;

	if (stage_node_is_dir(moved->node))
		queue_flush(tree, NULL);
	entry_send_now(moved);
	entry_send_now(stage_node_entry(to_dir));
	entry_send_now(lost);
	r = queue_error(moved) ?: queue_error(stage_node_entry(to_dir));
	if (r < 0)
		return r;
	end_note(&from, moved->dir, moved->name, moved);
	end_note(&to, to_dir, to_name, lost);
	pthread_mutex_unlock(&stage.pool.lock);
	r = ends_rename(tree, &from, &to);
	pthread_mutex_lock(&stage.pool.lock);
	return volume_result(tree, r);
}

/* The stage's disk may have no room for a new name, and that must show before the volume is changed. */
static int entry_rename(const struct change *change, int from_fd, int to_fd, struct stage_entry *moved,
			struct stage_node *to_dir, struct stage_entry *lost)
{
	bool is_sent = moved->is_sent || (lost && lost->is_sent), reserves = is_sent && !lost;
	bool is_dir = stage_node_is_dir(moved->node);
	const char *to = change->to_name;
	int r = 0;

	if (reserves)
		r = errno_result(is_dir ? mkdirat(to_fd, to, 0700) : mknodat(to_fd, to, S_IFREG | 0600, 0));
	if (r < 0)
		return r;
	if (is_sent)
		r = volume_rename(moved, to_dir, to, lost);
	r = r ?: errno_result(renameat(from_fd, change->name, to_fd, to));
	if (r < 0 && reserves)
		unlinkat(to_fd, to, is_dir ? AT_REMOVEDIR : 0);
	return r;
}

int stage_rename(const struct change *change, int from_fd, int to_fd)
{
	AUTO(free) char *name = strdup(change->to_name);
	GUARD(&stage.pool.lock);
	struct stage_node *to_dir = stage_node_of(change->to_dir);
	struct stage_entry *moved = stage_entry_find(stage_node_of(change->dir), change->name);
	struct stage_entry *lost = stage_entry_find(to_dir, change->to_name);
	size_t old_size;
	int r;

	if (!name || !moved || !to_dir)
		return name ? -ESTALE : -ENOMEM;
	if (lost && (lost->node == moved->node || !list_is_empty(&lost->node->children)))
		return lost->node == moved->node ? 0 : -ENOTEMPTY;
	/* Another request may have made the tree deeper since this one was found to suit. */
	if (!stage_has_path_room(to_dir->tree->longest_path, stage_node_is_dir(moved->node)))
		return -ESTALE;
	while (moved->node->is_busy || (lost && lost->node->is_busy))
		pthread_cond_wait(&stage.progressed, &stage.pool.lock);
	r = entry_rename(change, from_fd, to_fd, moved, to_dir, lost);
	if (r < 0)
		return r;
	if (lost)
		entry_drop(lost);
	old_size = stage_path_size(moved);
	queue_recall(moved);
	stage_entry_move(moved, to_dir, TAKE(name));
	moved->is_atomic = true;
	if (stage_node_is_dir(moved->node) && stage_path_size(moved) > old_size)
		to_dir->tree->longest_path += stage_path_size(moved) - old_size;
	to_dir->tree->longest_path = MAX(to_dir->tree->longest_path, stage_path_size(moved));
	tree_touch(to_dir->tree, from_fd, NULL);
	tree_touch(to_dir->tree, to_fd, NULL);
	return 0;
}

/* Returns a descriptor for it on the volume, once it is there. -ENOENT: it has no name. */
static int inode_reach_sent(const struct inode *inode)
{
	struct stage_node *node = stage_node_of(inode);
	char buffer[PATH_MAX];
	struct stage_tree *tree;
	struct backing sent;
	const char *path;
	int r;

	if (node && stage_node_is_dir(node))
		queue_flush(node->tree, NULL);
	node = inode_send(inode);
	if (!node)
		return -ENOENT;
	tree = node->tree;
	r = queue_error(stage_node_entry(node)) ?: (stage_node_is_dir(node) ? tree->actor->send_error : 0);
	if (r < 0)
		return r == -ENOSPC || r == -EDQUOT ? r : -EIO;
	path = stage_path(stage_node_entry(node), buffer);
	sent = node->sent;
	pthread_mutex_unlock(&stage.pool.lock);
	r = send_reach(tree->view, tree->volume->fd, path, &sent, false);
	pthread_mutex_lock(&stage.pool.lock);
	return r;
}

int stage_sync(struct inode *inode)
{
	AUTO(close) int path_fd = -1;
	AUTO(close) int fd = -1;

	if (inode->is_unsent)
		return -EIO;
	pthread_mutex_lock(&stage.pool.lock);
	path_fd = inode_reach_sent(inode);
	pthread_mutex_unlock(&stage.pool.lock);
	if (path_fd < 0)
		return path_fd == -ENOENT ? 0 : path_fd;
	fd = send_reopen(path_fd, O_RDONLY);
	return fd < 0 ? fd : errno_result(fsync(fd));
}
