#include "fs/view/ops/getcwd.h"

#include <string.h>

#include "base/clock.h"
#include "base/guard.h"

#define CLIMBS_MAX 64
#define STEP_WAIT_US 10000000

enum stage {
	STAGE_NONE,
	STAGE_DEEP,
	STAGE_CLIMBING,
	STAGE_ABOVE_ROOT,
};

/* What a thread has listed last. */
struct climb {
	const struct view *view;
	pid_t thread;
	enum stage stage;
	const struct inode *parent; /* only compared */
	size_t path_size;
	int64_t listed_us;
};

static pthread_mutex_t climbs_lock = PTHREAD_MUTEX_INITIALIZER;
static struct climb climbs[CLIMBS_MAX];

static bool holds_mount_point(const struct route *route)
{
	for (size_t i = 0; route && i < route->child_count; i++)
		if (route->children[i]->kind == ROUTE_MOUNT_POINT)
			return true;
	return false;
}

static bool has_mount_point(const struct view *view)
{
	return holds_mount_point(route_child(route_child(view->routes, view->context->id), CONTEXT_SCRATCH));
}

/* 0 if it has been removed. */
static size_t path_size_of(struct view *view, const struct inode *dir)
{
	AUTO(free) char *path = NULL;

	return inodes_path(view->inodes, dir, "", &path) < 0 ? 0 : strlen(view->volume->path) + strlen(path);
}

/* True of the two folders above any whose path is too long. */
static bool is_deep(size_t path_size)
{
	return path_size + (size_t)2 * (NAME_MAX + 1) >= PATH_MAX - 1;
}

static const struct inode *parent_of(struct view *view, const struct inode *dir)
{
	struct inode_name name;

	if (!inodes_name(view->inodes, dir, 0, &name))
		return NULL;
	inodes_put(view->inodes, name.dir);
	return name.dir;
}

/* The thread's own, or else the one that has gone unused for longest. */
static struct climb *climb_find(const struct view *view, pid_t thread)
{
	struct climb *oldest = climbs;

	for (struct climb *climb = climbs; climb < climbs + CLIMBS_MAX; climb++) {
		if (climb->view == view && climb->thread == thread)
			return climb;
		if (climb->listed_us < oldest->listed_us)
			oldest = climb;
	}
	return oldest;
}

static enum stage stage_after(const struct climb *last, const struct inode *dir, bool is_root,
			      size_t path_size)
{
	if (last->stage == STAGE_ABOVE_ROOT && dir->place.route &&
	    dir->place.route->kind == ROUTE_MOUNT_POINT)
		return STAGE_ABOVE_ROOT;
	if (last->stage == STAGE_CLIMBING && path_size < last->path_size)
		return is_root ? STAGE_ABOVE_ROOT : STAGE_CLIMBING;
	if (last->stage == STAGE_DEEP && dir == last->parent)
		return STAGE_CLIMBING;
	return is_deep(path_size) ? STAGE_DEEP : STAGE_NONE;
}

bool getcwd_note_listing(struct view *view, struct inode *dir, pid_t thread)
{
	struct climb now = { .view = view, .thread = thread, .listed_us = clock_steady_us() }, last = { 0 };
	struct climb *climb;

	if (!has_mount_point(view))
		return false;
	now.path_size = path_size_of(view, dir);
	now.parent = parent_of(view, dir);

	GUARD(&climbs_lock);
	climb = climb_find(view, thread);
	if (climb->view == view && climb->thread == thread && now.listed_us - climb->listed_us < STEP_WAIT_US)
		last = *climb;
	now.stage = stage_after(&last, dir, dir->place.route == view->routes, now.path_size);
	if (now.stage != STAGE_NONE)
		*climb = now;
	else if (last.stage != STAGE_NONE)
		*climb = (struct climb){ 0 };
	return last.stage == STAGE_ABOVE_ROOT && holds_mount_point(dir->place.route) &&
	       dir->place.route != route_child(view->routes, ASIDE_DIR);
}

bool getcwd_needs_listing(struct view *view, struct inode *dir)
{
	return has_mount_point(view) &&
	       (dir->place.route == view->routes || holds_mount_point(dir->place.route) ||
		is_deep(path_size_of(view, dir)));
}
