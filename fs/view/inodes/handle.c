#include "fs/view/inodes/handle.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/log.h"
#include "base/thread.h"
#include "fs/view/inodes/open-files.h"
#include "fs/view/inodes/resolve.h"
#include "fs/view/inodes/silly-rename.h"

struct handles {
	const struct view *view;
	pthread_mutex_t lock;
	pthread_cond_t released;
	struct list all;
	struct table silly_names; /* the handles that are open through one, by inode */
	atomic_size_t silly_count;
	size_t count, limit; /* count includes those being opened or closed */
};

struct handles *handles_new(size_t limit, const struct view *view)
{
	struct handles *handles = calloc(1, sizeof(*handles));

	if (!handles)
		return NULL;
	pthread_mutex_init(&handles->lock, NULL);
	pthread_cond_init(&handles->released, NULL);
	list_init(&handles->all);
	handles->limit = limit;
	handles->view = view;
	return handles;
}

int handles_reserve(struct view *view, struct actor *actor, struct handle **ret)
{
	struct handles *handles = view->handles;
	AUTO(free) struct handle *handle = calloc(1, sizeof(*handle));
	AUTO(free) struct open_file *spare = calloc(1, sizeof(*spare));
	GUARD(&handles->lock);

	if (handles->count >= handles->limit)
		return -EMFILE;
	if (!handle || !spare)
		return -ENOMEM;
	handle->spare = TAKE(spare);
	handle->view = view;
	handle->actor = actor_hold(actor);
	if (actor)
		actor->open_files++;
	*ret = TAKE(handle);
	handles->count++;
	return 0;
}

static void silly_name_note(struct handles *handles, struct handle *handle)
{
	const struct identity *identity = &handle->inode->identity;

	if (handle->silly_name)
		return;
	handle->silly_name = silly_rename_of_fd(handle->pin->fd, identity->ino);
	if (!handle->silly_name)
		return;
	table_add(&handles->silly_names, &handle->by_silly_name, file_hash(identity->dev, identity->ino));
	handles->silly_count++;
}

void handles_find_silly_names(struct handles *handles, struct inode *inode)
{
	GUARD(&handles->lock);

	LIST_EACH (handle, &inode->handles, struct handle, of_inode)
		silly_name_note(handles, handle);
}

static bool silly_name_recurs(const struct handle *handle)
{
	for (struct table_item *item = handle->by_silly_name.next; item; item = item->next)
		if (CONTAINER_OF(item, struct handle, by_silly_name)->silly_name == handle->silly_name)
			return true;
	return false;
}

nlink_t handles_count_silly_names(struct handles *handles, const struct identity *identity)
{
	uint64_t hash = file_hash(identity->dev, identity->ino);
	nlink_t count = 0;

	if (!handles->silly_count)
		return 0;
	GUARD(&handles->lock);
	TABLE_EACH (handle, &handles->silly_names, hash, struct handle, by_silly_name)
		count += identity_equal(&handle->inode->identity, identity) && !silly_name_recurs(handle);
	return count;
}

void handles_attach(struct handles *handles, struct handle *handle, struct inode *inode, struct pin *pin,
		    bool writable)
{
	pin->refs++;
	handle->pin = pin;
	/* A deferred handle is already in use. */
	if (!handle->is_deferred) {
		handle->inode = inode;
		handle->writable = writable;
	}
	handles->view->quota_methods.opened(handles->view->quota, handle);

	GUARD(&handles->lock);
	list_append(&inode->handles, &handle->of_inode);
	list_append(&handles->all, &handle->of_all);
	/* A removed file can be opened again through /proc. */
	if (handles->silly_count)
		silly_name_note(handles, handle);
}

/* Network filesystems write back at the close of any descriptor, not only the last. */
static int fd_flush(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	return errno_result(copy < 0 ? copy : close(copy));
}

int handle_flush(struct handle *handle)
{
	int r = atomic_exchange(&handle->dirty, false) ? fd_flush(handle->pin->fd) : 0;

	if (r < 0)
		handle->has_failed = true;
	return r;
}

bool handles_release(struct handles *handles, struct handle *handle)
{
	/* While it is listed, so that handles_flush can't miss data that is still on its way. */
	int r = handle_flush(handle);
	AUTO(actor_put) struct actor *actor = handle->actor;
	bool has_failed = handle->has_failed;
	struct fault fault;

	if (r < 0 && actor)
		actor->write_error = r;
	if (r < 0) {
		fault_set(&fault, r, "close a file that was written");
		log_fault(&fault);
	}
	handles->view->quota_methods.closed(handles->view->quota, handle);
	pthread_mutex_lock(&handles->lock);
	list_remove(&handle->of_inode);
	list_remove(&handle->of_all);
	if (handle->silly_name) {
		table_remove(&handles->silly_names, &handle->by_silly_name);
		handles->silly_count--;
	}
	pthread_mutex_unlock(&handles->lock);
	pin_put(handle->pin);
	writer_mark_clear(&handle->mark);
	free(handle->spare);
	free(handle);

	GUARD(&handles->lock);
	handles->count--;
	if (actor)
		actor->open_files--;
	pthread_cond_broadcast(&handles->released);
	return has_failed;
}

struct pin *handles_borrow(struct handles *handles, struct inode *inode)
{
	GUARD(&handles->lock);
	struct handle *handle = LIST_FRONT(&inode->handles, struct handle, of_inode);

	if (!handle)
		return NULL;
	handle->pin->refs++;
	return handle->pin;
}

void handles_await_actor(struct handles *handles, const struct actor *actor, int timeout_ms)
{
	GUARD(&handles->lock);
	int64_t until_us = clock_steady_us() + timeout_ms * INT64_C(1000);

	while (actor->open_files && thread_wait(&handles->released, &handles->lock, until_us) == 0)
		continue;
}

static bool has_writer(struct handles *handles, const struct identity *file)
{
	LIST_EACH (handle, &handles->all, struct handle, of_all) {
		if (handle->writable && identity_equal(&handle->inode->identity, file))
			return true;
	}
	return false;
}

bool handles_await_writers(struct handles *handles, const struct identity *file, int timeout_ms)
{
	GUARD(&handles->lock);
	int64_t until_us = clock_steady_us() + timeout_ms * INT64_C(1000);

	while (has_writer(handles, file)) {
		if (thread_wait(&handles->released, &handles->lock, until_us) < 0)
			return false;
	}
	return true;
}

bool handles_have_writer(struct handles *handles, uint64_t number)
{
	GUARD(&handles->lock);

	LIST_EACH (handle, &handles->all, struct handle, of_all) {
		if (handle->writable &&
		    (!number || identity_number(handle->view, &handle->inode->identity) == number))
			return true;
	}
	return false;
}

bool handles_have_writer_of(struct handles *handles, struct inode *inode)
{
	GUARD(&handles->lock);

	LIST_EACH (handle, &inode->handles, struct handle, of_inode)
		if (handle->writable)
			return true;
	return false;
}

void handles_reidentify(struct handles *handles, struct inodes *inodes, struct inode *inode,
			const struct identity *identity)
{
	GUARD(&handles->lock);

	inodes_reidentify(inodes, inode, identity);
}

struct writer {
	struct pin *pin;
	struct actor *actor;
};

/* References to the descriptors that are open for writing, ended by a NULL pin. */
static struct writer *writers_list(struct handles *handles, const struct actor *actor)
{
	GUARD(&handles->lock);
	struct writer *writers = calloc(handles->count + 1, sizeof(*writers)), *next = writers;

	LIST_EACH (handle, &handles->all, struct handle, of_all) {
		if (writers && handle->writable && (!actor || handle->actor == actor)) {
			handle->pin->refs++;
			*next++ = (struct writer){ handle->pin, actor_hold(handle->actor) };
		}
	}
	return writers;
}

void handles_flush(struct handles *handles, struct actor *actor)
{
	AUTO(free) struct writer *writers = writers_list(handles, actor);

	if (!writers && actor)
		actor->write_error = -ENOMEM;
	for (struct writer *writer = writers; writer && writer->pin; writer++) {
		int r = fd_flush(writer->pin->fd);

		if (r < 0 && writer->actor)
			writer->actor->write_error = r;
		pin_put(writer->pin);
		actor_put(writer->actor);
	}
}

struct handle *handles_of_view(struct handles *handles, const struct view *view)
{
	GUARD(&handles->lock);

	LIST_EACH (handle, &handles->all, struct handle, of_all) {
		if (handle->view == view && !handle->actor)
			return handle;
	}
	return NULL;
}
