#include "fs/view/deferred.h"

#include <fcntl.h>

#include "fs/view/guard.h"
#include "fs/view/resolve.h"

static struct {
	pthread_mutex_t lock;
	struct list handles;
} deferred = { .lock = PTHREAD_MUTEX_INITIALIZER, .handles = { &deferred.handles, &deferred.handles } };

bool deferred_attach(struct handle *handle, struct node *node)
{
	GUARD(&deferred.lock);

	if (node->never_defers)
		return false;
	handle->node = node;
	handle->is_deferred = true;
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
	int r = resolve_node(view, handle->node, &found, &backing);

	if (r == 0)
		r = fd_reopen(found->fd, O_RDONLY);
	if (r < 0)
		return r;
	pin = pin_new(r);
	if (!pin)
		return -ENOMEM;
	handles_attach(view->handles, handle, handle->node, pin, false);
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

int deferred_open_all(struct view *view, struct node *node)
{
	GUARD(&deferred.lock);

	node->never_defers = true;
	LIST_EACH (handle, &deferred.handles, struct handle, of_deferred) {
		int r = handle->node == node || S_ISDIR(node->identity.type) ? handle_open(view, handle) : 0;

		/* A file that someone else has replaced is lost to its reader either way. */
		if (r < 0 && r != -ESTALE)
			return r;
	}
	return 0;
}
