#include "fs/view/inodes/deferred.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/guard.h"
#include "fs/view/inodes/resolve.h"

#define DEFERRAL_US 1000000

static struct {
	pthread_mutex_t lock;
	struct list handles;
} deferred = { .lock = PTHREAD_MUTEX_INITIALIZER, .handles = { &deferred.handles, &deferred.handles } };

bool deferred_attach(struct handle *handle, struct inode *inode)
{
	GUARD(&deferred.lock);

	if (inode->never_defers)
		return false;
	handle->inode = inode;
	handle->is_deferred = true;
	handle->open_by_us = clock_steady_us() + DEFERRAL_US;
	list_append(&deferred.handles, &handle->of_deferred);
	return true;
}

void deferred_forget(struct handle *handle)
{
	if (handle->is_deferred) {
		GUARD(&deferred.lock);
		list_remove(&handle->of_deferred);
	}
}

static int handle_open(struct view *view, struct handle *handle)
{
	AUTO(pin_put) struct pin *found = NULL;
	AUTO(pin_put) struct pin *pin = NULL;
	struct backing backing;
	int r = resolve_inode(view, handle->inode, &found, &backing);

	if (r == 0)
		r = fd_reopen(found->fd, O_RDONLY);
	if (r < 0)
		return r;
	pin = pin_new(r);
	if (!pin)
		return -ENOMEM;
	handles_attach(view->handles, handle, handle->inode, pin, false);
	list_remove(&handle->of_deferred);
	handle->is_deferred = false;
	return 0;
}

int deferred_open_locked(struct view *view, struct handle *handle)
{
	if (!handle->is_deferred)
		return 0;
	GUARD(&deferred.lock);
	return handle->is_deferred ? handle_open(view, handle) : 0;
}

int deferred_open(struct view *view, struct handle *handle)
{
	int r;

	if (!handle->is_deferred)
		return 0;
	r = deferred_open_locked(view_lock(view), handle);
	view_unlock(view);
	return r;
}

int deferred_open_all(struct view *view, struct inode *inode)
{
	GUARD(&deferred.lock);

	inode->never_defers = true;
	LIST_EACH (handle, &deferred.handles, struct handle, of_deferred) {
		int r = handle->inode == inode || S_ISDIR(inode->identity.type) ? handle_open(view, handle)
										: 0;

		/* A file that someone else has replaced is lost to its reader either way. */
		if (r < 0 && r != -ESTALE)
			return r;
	}
	return 0;
}

/* False if none is left. A failure is left for the file's reader to find. */
static bool overdue_open(struct view *view, const struct actor *actor, int64_t now_us)
{
	AUTO(view_unlock) struct view *locked = view_lock(view);
	GUARD(&deferred.lock);

	LIST_EACH (handle, &deferred.handles, struct handle, of_deferred) {
		if (handle->actor != actor || handle->view != view || handle->open_by_us > now_us)
			continue;
		handle->open_by_us = INT64_MAX;
		handle_open(locked, handle);
		return true;
	}
	return false;
}

void deferred_open_overdue(struct view *view, const struct actor *actor)
{
	int64_t now_us = clock_steady_us();

	while (overdue_open(view, actor, now_us))
		continue;
}
