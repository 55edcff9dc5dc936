/* Chooses what the stage takes, and what has to wait for it. */
#include "fs/view/stage/stage.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/jsonx.h"
#include "fs/history/store.h"
#include "fs/view/common/workers.h"
#include "fs/view/gate/git-dir.h"
#include "fs/view/inodes/handle.h"
#include "fs/view/stage/queue.h"
#include "fs/view/stage/removals.h"
#include "fs/view/stage/renumber.h"
#include "fs/view/stage/room.h"
#include "fs/view/stage/settle.h"

#define IDLE_US 10000000
/* Each costs a wait, so a longer run is left to removals.h. */
#define SENT_REMOVALS_MAX 64

int stage_open(const struct view *view, const json_t *settings, int *ret_dir_fd, struct fault *fault)
{
	int64_t max_bytes = json_integer_value(json_object_get(settings, "max_bytes"));
	int64_t node_max_bytes = json_integer_value(json_object_get(settings, "node_max_bytes"));
	AUTO(free) char *dir = NULL;
	AUTO(free) char *room = NULL;
	AUTO(close) int fd = -1;
	struct stat st = { 0 };
	int r;

	if (!settings || view->volume->is_local)
		return 0;
	if (jsonx_bytes_get(json_object_get(settings, "dir"), &dir) < 0 ||
	    jsonx_bytes_get(json_object_get(settings, "room"), &room) < 0 || max_bytes <= 0 ||
	    node_max_bytes <= 0)
		return fault_say(fault, -EINVAL,
				 "\"stage\" needs \"dir\", \"room\", \"max_bytes\" and \"node_max_bytes\"");
	fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	r = fd < 0 ? -errno : room_open(room, amount_clamp(max_bytes), node_max_bytes);
	if (r == 0 && (flock(fd, LOCK_SH | LOCK_NB) < 0 || fstat(fd, &st) < 0))
		r = -errno;
	if (r < 0)
		return fault_set(fault, r, "open the stage \"%s\"", dir);
	stage.device = st.st_dev;
	*ret_dir_fd = stage.dir_fd = fd_take(&fd);
	return 0;
}

dev_t stage_device(void)
{
	return stage.device;
}

bool stage_is_on(void)
{
	return stage.dir_fd >= 0;
}

bool stage_has_backlog(void)
{
	return stage.owed_count > 0 || removals_are_pending();
}

static void trees_flush(void)
{
	if (stage.owed_count == 0)
		return;

	GUARD(&stage.pool.lock);
	queue_flush(NULL, NULL);
}

void stage_flush(void)
{
	trees_flush();
	removals_flush();
}

void stage_forbid(struct view *view)
{
	settle_bans++;
	if (!stage_is_on())
		return;
	/* For the requests that have not seen the ban. */
	view_unlock(view_lock_exclusive(view));
	settle_trees(view, NULL, NULL);
	removals_flush();
}

void stage_allow(void)
{
	settle_bans--;
}

void stage_begin_job(struct view *view, bool is_undo)
{
	settle_trees(view, NULL, NULL);
	removals_flush();
	if (is_undo || actors_count() == 1)
		renumber_all(view);
}

static const struct stage_tree *idle_tree_find(const struct actor *actor)
{
	GUARD(&stage.pool.lock);

	LIST_EACH (tree, &stage.trees, struct stage_tree, link)
		if (tree->actor == actor && clock_steady_us() - tree->changed_us >= IDLE_US)
			return tree;
	return NULL;
}

void stage_tick(struct view *view, struct actor *actor)
{
	for (const struct stage_tree *tree; (tree = idle_tree_find(actor));)
		settle_trees(view, tree, NULL);
	removals_tick();
	renumber_if_too_many(view);
}

void stage_end_job(struct view *view, struct actor *actor, json_t *reply)
{
	int64_t began_us = clock_steady_us();
	bool has_put_off = actor->has_put_off;

	if (has_put_off) {
		settle_trees(view, NULL, actor);
		removals_flush();
	}
	if (actors_count() == 1 && !actor->is_aborted)
		renumber_all(view);
	if (has_put_off)
		json_object_set_new(reply, "send_us", json_integer(clock_steady_us() - began_us));

	GUARD(&actor->log_lock);
	if (actor->unsent_count > 0)
		json_object_set_new(reply, "unsent",
				    json_pack("{s:I, s:o, s:s}", "count", (json_int_t)actor->unsent_count,
					      "paths", TAKE(actor->unsent), "error",
					      strerrordesc_np(-actor->send_error) ?: "unknown error"));
}

/* What can be told of an inode's tree without the lock. */
struct standing {
	const struct stage_tree *tree; /* NULL if it has none; only to be compared */
	bool is_open;                  /* to changes by this thread's request */
	unsigned removal_run;
	size_t longest_path;
};

static struct standing standing_of(const struct inode *inode)
{
	if (!inode || !inode->is_staged)
		return (struct standing){ 0 };

	const struct actor *actor = actor_current();
	GUARD(&stage.pool.lock);
	const struct stage_node *node = stage_node_of(inode);
	const struct stage_tree *tree = node ? node->tree : NULL;

	if (!tree)
		return (struct standing){ 0 };
	return (struct standing){ tree, tree->actor == actor && !tree->must_settle && !actor->send_error,
				  tree->removal_run, tree->longest_path };
}

void stage_settle(struct view *view, struct inode *inode)
{
	const struct stage_tree *tree = standing_of(inode).tree;

	if (tree)
		settle_trees(view, tree, NULL);
}

bool stage_gives_way(struct view *view, struct inode *dir, int result)
{
	const struct stage_tree *tree = result == -ENOSPC ? standing_of(dir).tree : NULL;

	if (!tree)
		return false;
	view_unlock(view);
	settle_trees(view, tree, NULL);
	return true;
}

/* Past a limit, the writer waits until the stage is empty. */
int stage_before_change(struct view *view, struct inode *inode, int64_t bytes)
{
	struct standing standing = standing_of(inode);

	if (standing.tree && !standing.is_open)
		settle_trees(view, standing.tree, NULL);
	else if (standing.tree && bytes > 0 && !room_take(view, bytes))
		settle_trees(view, NULL, NULL);
	if (S_ISDIR(inode->identity.type) && !inode->is_staged)
		removals_flush();
	return inode->is_unsent ? -EIO : 0;
}

static bool is_own(const struct inode *inode)
{
	const struct actor *actor = actor_current();

	return inode && actor && inode->maker == actor->serial;
}

/*
 * Something on the volume is about to be lost, and the stage may have what takes its place. If that could not
 * be sent, it stays.
 */
static int loss_prepare(const struct inode *lost)
{
	const struct actor *actor;

	trees_flush();
	actor = lost && stage_is_on() ? actor_current() : NULL;
	return actor && actor->send_error && !is_own(lost) ? -EIO : 0;
}

int stage_before_resize(struct view *view, struct inode *inode)
{
	int r = stage_before_change(view, inode, 0);

	return r < 0 || !stage_is_on() || inode->is_staged || is_own(inode) ? r : loss_prepare(inode);
}

/* An ordinary user's server must be able to read its own stage, and a volume may treat root as one. */
static bool mode_shuts_us_out(mode_t mode)
{
	mode_t needed = S_ISDIR(mode) ? S_IRUSR | S_IXUSR : S_IRUSR;

	return (mode & needed) != needed && (S_ISDIR(mode) || geteuid() != 0);
}

int stage_before_mode(struct view *view, struct inode *inode, mode_t mode)
{
	if (inode->is_staged && mode_shuts_us_out(inode->identity.type | (mode & ACCESSPERMS)))
		stage_settle(view, inode);
	return stage_before_change(view, inode, 0);
}

/* A file call may compare what it has opened with what is there later. */
int stage_before_open(struct view *view, struct inode *inode, int flags)
{
	const struct actor *actor = inode->is_staged ? actor_current() : NULL;
	bool writes = (flags & O_ACCMODE) != O_RDONLY;

	if (inode->is_staged && (!actor || actor->kind != ACTOR_JOB || (flags & O_DSYNC)))
		stage_settle(view, inode);
	stage_before_reading(view, inode);
	if (inode->is_unsent)
		return -ESTALE;
	if (flags & O_TRUNC)
		return stage_before_resize(view, inode);
	return writes ? stage_before_change(view, inode, 0) : 0;
}

/* The gate changes a git directory behind the job's back, and in an order that matters. */
static bool name_suits(struct view *view, struct inode *dir, const char *name)
{
	AUTO(view_unlock) struct view *locked = view_lock(view);

	return !git_dir_is_concerned(locked, dir, name);
}

static bool making_suits(struct view *view, const struct change *change, int flags, struct standing dir)
{
	mode_t type = change->mode & S_IFMT;

	if (!dir.is_open || (flags & O_DSYNC) || !stage_has_path_room(dir.longest_path, false))
		return false;
	if (change->kind == CHANGE_LINK ? standing_of(change->inode).tree != dir.tree
					: (type != S_IFREG && type != S_IFDIR && type != S_IFLNK) ||
						  mode_shuts_us_out(change->mode))
		return false;
	return name_suits(view, change->dir, change->name);
}

void stage_before_make(struct view *view, const struct change *change, int flags)
{
	struct standing dir = standing_of(change->dir);

	if (!stage_is_on())
		return;
	if (dir.tree && !making_suits(view, change, flags, dir))
		settle_trees(view, dir.tree, NULL);
	else if ((dir.tree && !room_take(view, STAGE_NODE_BYTES)) ||
		 (!dir.tree && S_ISDIR(change->mode) && stage.tree_count >= io_pool_folders_max()))
		settle_trees(view, NULL, NULL);
	if (change->dir->is_staged)
		return;
	if (change->kind == CHANGE_LINK)
		stage_settle(view, change->inode);
	removals_interrupt();
}

/* Without a name it would never be sent, and could outgrow the stage. */
static bool is_being_written(struct view *view, struct inode *inode)
{
	if (!inode || !S_ISREG(inode->identity.type) || inode->link_count > 1 ||
	    !inodes_is_shared(view->inodes, inode))
		return false;
	workers_await_releases(view);
	return handles_have_writer_of(view->handles, inode);
}

/* A temporary file in scratch or HOME is nobody's lock, and no only copy of anything. */
static bool is_own_scratch(struct view *view, struct inode *dir, const char *name, const struct inode *inode)
{
	AUTO(free) char *path = NULL;

	return is_own(inode) && inodes_path(view->inodes, dir, name, &path) == 0 &&
	       !history_covers(view->context->id, path);
}

static int remove_prepare(struct view *view, struct inode *dir, const char *name, struct inode *lost)
{
	struct standing standing = standing_of(dir);

	if (standing.tree &&
	    (!standing.is_open || standing.removal_run >= SENT_REMOVALS_MAX || is_being_written(view, lost)))
		settle_trees(view, standing.tree, NULL);
	if (dir->is_staged)
		return 0;
	if (lost)
		stage_settle(view, lost);
	if (lost && !S_ISDIR(lost->identity.type) && lost->link_count > 1 && is_own(lost))
		return 0;
	return stage.owed_count > 0 && is_own_scratch(view, dir, name, lost) ? 0 : loss_prepare(lost);
}

int stage_before_remove(struct view *view, struct inode *dir, const char *name)
{
	struct inode *lost = stage_is_on() ? inodes_find(view->inodes, dir, name) : NULL;
	int r = stage_is_on() ? remove_prepare(view, dir, name, lost) : 0;

	if (lost)
		inodes_put(view->inodes, lost);
	return r;
}

static bool rename_suits(struct view *view, const struct change *change, struct inode *moved,
			 struct inode *lost)
{
	struct standing from = standing_of(change->dir);

	return change->kind == CHANGE_RENAME && from.is_open &&
	       from.tree == standing_of(change->to_dir).tree &&
	       stage_has_path_room(from.longest_path, !moved || S_ISDIR(moved->identity.type)) &&
	       !is_being_written(view, lost) && name_suits(view, change->to_dir, change->to_name);
}

/* The history and the rules walk a folder that is moved, and it may hold the root of a tree, so
 * none may be planted until it has moved. */
static int rename_prepare(struct view *view, const struct change *change, struct inode *moved,
			  struct inode *lost, bool *ret_forbids)
{
	if (change->dir->is_staged && rename_suits(view, change, moved, lost))
		return 0;
	*ret_forbids = !moved || S_ISDIR(moved->identity.type) || (lost && S_ISDIR(lost->identity.type));
	if (*ret_forbids)
		stage_forbid(view);
	stage_settle(view, change->dir);
	stage_settle(view, change->to_dir);
	removals_interrupt();
	if (stage.owed_count > 0 && (!lost || is_own(lost)) &&
	    is_own_scratch(view, change->to_dir, change->to_name, moved))
		return 0;
	return loss_prepare(lost);
}

int stage_before_rename(struct view *view, const struct change *change, bool *ret_forbids)
{
	struct inode *moved, *lost;
	int r;

	if (!stage_is_on())
		return 0;
	moved = inodes_find(view->inodes, change->dir, change->name);
	lost = inodes_find(view->inodes, change->to_dir, change->to_name);
	r = rename_prepare(view, change, moved, lost, ret_forbids);
	if (moved)
		inodes_put(view->inodes, moved);
	if (lost)
		inodes_put(view->inodes, lost);
	return r;
}
