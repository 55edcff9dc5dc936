/* Looks for direct writers' changes, when a job comes back to a tree that it has left alone. */
#include "base/clock.h"
#include "base/guard.h"
#include "fs/view/cache/invalidate.h"
#include "fs/view/stage/queue.h"
#include "fs/view/stage/send.h"
#include "fs/view/stage/stage.h"
#include "fs/volume/storage.h"

/* A job that is filling a tree must not wait for the volume at each name. */
#define QUIET_US 400000

struct look {
	int root_fd; /* for as long as tree_lock is held */
	struct backing sent;
	const char *path;
	char buffer[PATH_MAX];
};

/* False if there is nothing to ask. With a name, that is about the folder's entry. */
static bool look_prepare(const struct inode *inode, const char *name, struct look *ret)
{
	GUARD(&stage.pool.lock);
	struct stage_node *node = stage_node_of(inode);
	int64_t now_us = clock_steady_us();

	if (!node || now_us - node->tree->changed_us < QUIET_US || !stage_node_entry(node)->is_sent)
		return false;
	if (name ? stage_entry_find(node, name) != NULL
		 : node->is_dirty || node->is_busy || now_us - node->looked_us < QUIET_US)
		return false;
	node->looked_us = now_us;
	ret->root_fd = node->tree->volume->fd;
	ret->sent = node->sent;
	ret->path = stage_path(stage_node_entry(node), ret->buffer);
	return true;
}

static bool is_changed(struct view *view, const struct inode *inode, const char *name)
{
	AUTO(view_unlock) struct view *locked = view_lock(view);
	AUTO(close) int fd = -1;
	struct look look;

	if (!look_prepare(inode, name, &look))
		return false;
	fd = send_reach(locked, look.root_fd, look.path, &look.sent, !name);
	return fd == -ESTALE || (fd >= 0 && name && storage_has(view->volume, fd, name) > 0);
}

void stage_before_lookup(struct view *view, struct inode *dir, const char *name)
{
	if (dir->is_staged && is_changed(view, dir, name))
		stage_settle(view, dir);
}

void stage_before_reading(struct view *view, struct inode *inode)
{
	if (!inode->is_staged || !is_changed(view, inode, NULL))
		return;
	stage_settle(view, inode);
	inode->is_checked = false;
	invalidate_inode(view, inode, false);
}
