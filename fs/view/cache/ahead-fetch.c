/* The tasks that fetch ahead, and their order. */
#include <assert.h>
#include <fcntl.h>
#include <string.h>

#include "base/buffer.h"
#include "base/dir.h"
#include "base/path.h"
#include "fs/view/cache/ahead-table.h"
#include "fs/view/common/meter.h"
#include "fs/view/inodes/silly-rename.h"
#include "fs/view/inodes/stamp.h"

#define LISTING_MAX 16384
#define DATA_BYTES_MAX ((size_t)32 << 20)
/* About so many names come with one request. */
#define NAMES_PER_CREDIT 64

bool ahead_dir_enter(struct ahead_table *table, struct ahead_dir *dir, struct pin *pin)
{
	if (!dir->pin && table->pinned >= io_pool_folders_max())
		return false;
	if (!dir->pin) {
		pin->refs++;
		dir->pin = pin;
		table->pinned++;
	}
	dir->tasks++;
	return true;
}

void ahead_dir_leave(struct ahead_table *table, struct ahead_dir *dir)
{
	if (--dir->tasks > 0)
		return;
	pin_put(TAKE(dir->pin));
	table->pinned--;
}

static enum ahead_task entry_next_task(struct ahead_table *table, const struct ahead_entry *entry)
{
	const struct stat *st = &entry->backing.st;
	const struct ahead_dir *dir = entry->dir, *own;

	if (entry->is_spoiled || entry->state == AHEAD_MISSING || !ahead_name_is_plain(entry->name))
		return AHEAD_NO_TASK;
	if (entry->state == AHEAD_UNKNOWN)
		return entry->was_given ? AHEAD_NO_TASK : AHEAD_STAT;
	if (st->st_dev != dir->identity.dev || entry->was_read)
		return AHEAD_NO_TASK;
	if (S_ISREG(st->st_mode))
		return dir->is_read && st->st_size <= AHEAD_FILE_MAX ? AHEAD_READ : AHEAD_NO_TASK;
	if (!entry->was_opened && trail_find(&ahead.recalled, &entry->backing.identity))
		return AHEAD_LIST;
	if (!S_ISDIR(st->st_mode) || !dir->is_walked)
		return AHEAD_NO_TASK;
	own = ahead_dir_find(table, &entry->backing.identity, false);
	return own && (own->was_listed || own->is_listing) ? AHEAD_NO_TASK : AHEAD_LIST;
}

/* A folder that has been listed is finished before the next, so that few are open. */
void ahead_entry_queue(struct ahead_table *table, struct ahead_entry *entry)
{
	struct list *queue;

	if (entry->is_running)
		return;
	if (entry->task == AHEAD_NO_TASK) {
		entry->task = entry_next_task(table, entry);
		entry->dir->tasks += entry->task != AHEAD_NO_TASK;
	}
	if (entry->task == AHEAD_NO_TASK)
		return;
	queue = entry->task == AHEAD_READ ? &table->reads : &table->names;
	list_remove(&entry->queued);
	assert(queue->next->prev == queue);
	list_append(entry->task == AHEAD_LIST ? queue : queue->next, &entry->queued);
}

void ahead_dir_hurry(struct ahead_table *table, struct ahead_dir *dir)
{
	for (struct list *link = dir->entries.prev; link != &dir->entries; link = link->prev)
		ahead_entry_queue(table, CONTAINER_OF(link, struct ahead_entry, link));
	io_pool_wake(&ahead.pool);
}

void ahead_dir_queue(struct ahead_table *table, struct ahead_dir *dir)
{
	if (!dir->was_listed && !dir->is_listing) {
		dir->is_listing = true;
		dir->tasks++;
		list_append(&table->listings, &dir->queued);
	}
	ahead_dir_hurry(table, dir);
}

/* Only once for a job: after that the kernel has the names that it uses. */
void ahead_dir_recall(struct ahead_table *table, struct ahead_dir *dir)
{
	struct trail_dir *last = table == ahead.table ? trail_find(&ahead.recalled, &dir->identity) : NULL;
	const char *name;
	uint64_t ino;

	if (!last)
		return;
	last->is_spent = true;
	for (size_t offset = 0; (name = trail_next(last, &offset, &ino));) {
		struct ahead_entry *entry = ahead_entry_find(table, dir, name, !dir->is_whole);

		if (entry && !entry->ino && !entry->is_spoiled)
			ahead_entry_set_ino(table, entry, ino);
		if (entry)
			entry->is_recalled = true;
	}
	if (last->was_listed)
		ahead_dir_queue(table, dir);
	else
		ahead_dir_hurry(table, dir);
}

/* Appends each struct dirent, as far as its name goes. -E2BIG: it is too large to be of use. */
static int names_read(int dir_fd, struct buffer *names)
{
	AUTO(closedir) DIR *stream = dir_adopt(fd_reopen(dir_fd, O_RDONLY | O_DIRECTORY));
	struct dirent *found;
	int r = stream ? 0 : errno_result(-1);

	for (size_t count = 0; stream && r == 0 && (r = dir_next(stream, &found)) > 0; count++) {
		if (count >= LISTING_MAX || silly_rename_is_hidden(ahead.view, found->d_name, found->d_ino))
			return -E2BIG;
		r = buffer_append(names, found, found->d_reclen);
	}
	return r;
}

static bool names_enter(struct ahead_table *table, struct ahead_dir *dir, const struct buffer *names)
{
	const struct dirent *found;
	size_t count = 0;

	for (size_t at = 0; at < buffer_size(names); at += found->d_reclen, count++) {
		struct ahead_entry *entry;

		found = (const struct dirent *)(const void *)(buffer_front(names) + at);
		entry = ahead_entry_find(table, dir, found->d_name, true);
		if (!entry)
			return false;
		entry->type = found->d_type;
		entry->is_listed = true;
		if (entry->ino && entry->ino != found->d_ino)
			ahead_entry_spoil(entry);
		ahead_entry_set_ino(table, entry, found->d_ino);
	}
	ahead.name_credit -= (int)(count / NAMES_PER_CREDIT);
	return true;
}

/* A name that the view changes meanwhile has its entry already, and that stays spoiled. */
void ahead_dir_list(struct ahead_table *table, struct ahead_dir *dir)
{
	AUTO(buffer_clear) struct buffer names = { 0 };
	unsigned version = dir->version;
	int r;

	dir->is_listing = true;
	if (!list_is_empty(&dir->queued)) {
		list_remove(&dir->queued);
		dir->tasks--;
	}
	pthread_mutex_unlock(&ahead.pool.lock);
	r = names_read(dir->pin->fd, &names);
	pthread_mutex_lock(&ahead.pool.lock);
	dir->is_whole = r == 0 && names_enter(table, dir, &names);
	dir->has_listing = dir->is_whole && version == dir->version;
	dir->is_listing = false;
	dir->was_listed = true;
	ahead_dir_queue(table, dir);
	pthread_cond_broadcast(&ahead.fetched);
}

/* A change by the view finds an entry by its number, so that must have been known before it was asked. */
static void entry_stat(struct ahead_entry *entry)
{
	struct backing backing;
	int r;

	pthread_mutex_unlock(&ahead.pool.lock);
	r = backing_stat(ahead.view, entry->dir->pin->fd, entry->name, &backing);
	pthread_mutex_lock(&ahead.pool.lock);
	entry->is_spoiled |= r < 0 || backing.identity.ino != entry->ino;
	if (entry->is_spoiled)
		return;
	entry->state = AHEAD_KNOWN;
	entry->backing = backing;
}

static void entry_list(struct ahead_table *table, struct ahead_entry *entry)
{
	const struct identity identity = entry->backing.identity;
	AUTO(pin_put) struct pin *pin = NULL;
	struct backing backing;
	struct ahead_dir *dir;
	bool walks = entry->dir->is_walked;
	int fd;

	entry->was_opened = true;
	entry->was_read = walks;
	pthread_mutex_unlock(&ahead.pool.lock);
	fd = open_beneath(entry->dir->pin->fd, entry->name, O_PATH | O_DIRECTORY, 0);
	pin = fd < 0 ? NULL : pin_new(fd);
	if (pin && (backing_stat_changed(ahead.view, fd, "", &backing) < 0 ||
		    !identity_equal(&backing.identity, &identity)))
		pin_put(TAKE(pin));
	pthread_mutex_lock(&ahead.pool.lock);
	dir = pin ? ahead_dir_find(table, &identity, true) : NULL;
	if (!dir || !ahead_dir_enter(table, dir, pin))
		return;
	walks &= !dir->was_listed && !dir->is_listing;
	dir->is_walked |= walks;
	ahead_dir_recall(table, dir);
	if (walks)
		ahead_dir_list(table, dir);
	ahead_dir_leave(table, dir);
}

/* Only a file that is still as its attributes said, which the kernel has or will get. */
static struct file_data *data_fetch(int dir_fd, const char *name, const struct backing *known)
{
	struct timespec now = stamp_now(ahead.view->volume);
	AUTO(close) int fd = open_beneath(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY, 0);
	size_t size = known->st.st_size;
	AUTO(free) struct file_data *data = fd < 0 ? NULL : malloc(sizeof(*data) + size);
	struct backing found;

	if (!data || backing_stat_changed(ahead.view, fd, "", &found) < 0 ||
	    !identity_equal(&found.identity, &known->identity) || found.st.st_size != known->st.st_size ||
	    memcmp(&found.st.st_ctim, &known->st.st_ctim, sizeof(struct timespec)) != 0 ||
	    (size > 0 && TEMP_FAILURE_RETRY(pread(fd, data->bytes, size, 0)) != (ssize_t)size))
		return NULL;
	data->backing = found;
	data->stamp = stamp_of(&found.st, now);
	data->size = size;
	ahead.data_bytes += size;
	return TAKE(data);
}

static void entry_read(struct ahead_entry *entry)
{
	struct backing known = entry->backing;
	struct file_data *data;

	entry->was_read = true;
	if (ahead.data_bytes >= DATA_BYTES_MAX)
		return;
	pthread_mutex_unlock(&ahead.pool.lock);
	data = ahead.has_data(ahead.view, &known) ? NULL
						  : data_fetch(entry->dir->pin->fd, entry->name, &known);
	pthread_mutex_lock(&ahead.pool.lock);
	if (entry->is_spoiled)
		ahead_data_free(data);
	else
		entry->data = data;
}

void ahead_entry_run(struct ahead_table *table, struct ahead_entry *entry)
{
	list_remove(&entry->queued);
	entry->is_running = true;
	if (entry->task == entry_next_task(table, entry)) {
		--*(entry->task == AHEAD_READ ? &ahead.read_credit : &ahead.name_credit);
		meter_note(METER_FETCHED);
		if (entry->task == AHEAD_STAT)
			entry_stat(entry);
		else if (entry->task == AHEAD_LIST)
			entry_list(table, entry);
		else
			entry_read(entry);
	}
	entry->is_running = false;
	entry->task = AHEAD_NO_TASK;
	ahead_entry_queue(table, entry);
	ahead_dir_leave(table, entry->dir);
	if (entry->is_awaited)
		pthread_cond_broadcast(&ahead.fetched);
}

static struct ahead_entry *entry_next(struct ahead_table *table)
{
	struct ahead_entry *read = ahead.read_credit > 0 && ahead.data_bytes < DATA_BYTES_MAX
					   ? LIST_FRONT(&table->reads, struct ahead_entry, queued)
					   : NULL;

	return read || ahead.name_credit <= 0 ? read : LIST_FRONT(&table->names, struct ahead_entry, queued);
}

bool ahead_has_work(struct ahead_table *table)
{
	return !list_is_empty(&table->listings) || entry_next(table);
}

int64_t ahead_work(void)
{
	AUTO(ahead_table_put) struct ahead_table *table = ahead.table ? ahead_table_hold() : NULL;
	struct ahead_dir *dir = table ? LIST_FRONT(&table->listings, struct ahead_dir, queued) : NULL;
	struct ahead_entry *entry = table && !dir ? entry_next(table) : NULL;

	if (!dir && !entry)
		return IO_POOL_NEVER;
	list_remove(dir ? &dir->queued : &entry->queued);
	if (ahead_has_work(table))
		io_pool_wake(&ahead.pool);
	if (entry) {
		ahead_entry_run(table, entry);
	} else {
		ahead_dir_list(table, dir);
		ahead_dir_leave(table, dir);
	}
	return 0;
}
