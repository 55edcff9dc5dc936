#include "fs/view/inodes/dir-snapshot.h"

#include <fcntl.h>
#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/guard.h"
#include "fs/view/inodes/resolve.h"
#include "fs/view/inodes/silly-rename.h"
#include "fs/volume/storage.h"

#define SNAPSHOT_BYTES_MAX (16 << 20)
#define CACHE_BYTES_MAX (64 << 20)
#define CACHE_COUNT_MAX 256

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list cache = { .next = &cache, .prev = &cache }; /* the least recently used first */

/* The seed keeps anyone from preparing two names with one offset. */
static int64_t offset_of(const struct view *view, const char *name)
{
	return (int64_t)(XXH64(name, strlen(name), view->started.tv_nsec) >> 2 | UINT64_C(1) << 62);
}

/* With its pointer, and what malloc adds. */
static size_t entry_bytes(const struct dir_entry *entry)
{
	return sizeof(*entry) + strlen(entry->name) + 32;
}

static int entry_compare(const void *one, const void *other)
{
	int64_t left = (*(struct dir_entry *const *)one)->offset;
	int64_t right = (*(struct dir_entry *const *)other)->offset;

	return (left > right) - (left < right);
}

static void snapshot_sort(struct dir_snapshot *snapshot)
{
	if (snapshot->count > 1)
		qsort((void *)snapshot->entries, snapshot->count, sizeof(void *), entry_compare);
}

/* Leaves the last quarter to a later snapshot. */
static void snapshot_shrink(struct dir_snapshot *snapshot)
{
	size_t kept = snapshot->count - snapshot->count / 4;

	snapshot_sort(snapshot);
	while (snapshot->count > kept) {
		struct dir_entry *entry = snapshot->entries[--snapshot->count];

		snapshot->bytes -= entry_bytes(entry);
		free(entry);
	}
	snapshot->last = snapshot->entries[kept - 1]->offset;
}

struct reading {
	const struct view *view;
	struct dir_snapshot *snapshot;
};

static int snapshot_add(void *data, const char *name, uint64_t ino, unsigned char type)
{
	const struct reading *reading = data;
	struct dir_snapshot *snapshot = reading->snapshot;
	int64_t offset = offset_of(reading->view, name);
	size_t size = strlen(name) + 1;
	struct dir_entry *entry;

	if (offset <= snapshot->after || offset > snapshot->last)
		return 0;
	if (snapshot->count % 1024 == 0) {
		void *more = reallocarray((void *)snapshot->entries, snapshot->count + 1024, sizeof(void *));

		if (!more)
			return -ENOMEM;
		snapshot->entries = (struct dir_entry **)more;
	}
	entry = malloc(sizeof(*entry) + size);
	if (!entry)
		return -ENOMEM;
	*entry = (struct dir_entry){ .offset = offset, .ino = ino, .type = type };
	memcpy(entry->name, name, size);
	snapshot->entries[snapshot->count++] = entry;
	snapshot->bytes += entry_bytes(entry);
	if (snapshot->bytes > SNAPSHOT_BYTES_MAX)
		snapshot_shrink(snapshot);
	return 0;
}

static int volume_read(struct view *view, struct inode *dir, struct reading *reading)
{
	AUTO(pin_put) struct pin *pin = NULL;
	AUTO(closedir) DIR *stream = NULL;
	struct dirent *found;
	int r = resolve_dir(view, dir, &pin);

	if (r < 0)
		return r;
	stream = dir_adopt(fd_reopen(pin->fd, O_RDONLY | O_DIRECTORY));
	if (!stream)
		return errno_result(-1);
	while ((r = dir_next(stream, &found)) > 0) {
		if (!silly_rename_is_hidden(view, found->d_name, found->d_ino))
			r = snapshot_add(reading, found->d_name, found->d_ino, found->d_type);
		else if (!dir->place.read_only)
			silly_rename_expire(view, dirfd(stream), found->d_name);
		if (r < 0)
			return r;
	}
	return r;
}

static int snapshot_read(struct view *view, struct inode *dir, struct dir_snapshot *snapshot)
{
	struct reading reading = { view, snapshot };
	int r = view->list_ahead(view, dir, snapshot_add, &reading) ?: volume_read(view, dir, &reading);

	snapshot_sort(snapshot);
	return r < 0 ? r : 0;
}

/* This and the next are under the cache's lock. */
static void snapshot_unref(struct dir_snapshot *snapshot)
{
	if (--snapshot->refs)
		return;
	for (size_t i = 0; i < snapshot->count; i++)
		free(snapshot->entries[i]);
	free((void *)snapshot->entries);
	free(snapshot);
}

static void cache_remove(struct dir_snapshot *snapshot)
{
	list_remove(&snapshot->link);
	snapshot_unref(snapshot);
}

void dir_snapshot_put(struct dir_snapshot *snapshot)
{
	GUARD(&cache_lock);
	snapshot_unref(snapshot);
}

void dir_snapshot_forget(struct dir_snapshot *snapshot)
{
	GUARD(&cache_lock);

	if (!list_is_empty(&snapshot->link))
		cache_remove(snapshot);
}

/*
 * Finds a snapshot, or enters one that the caller must read. A new listing must not go on with what was read
 * before it began, so it removes all of its folder's, even those that are still being read.
 */
static struct dir_snapshot *cache_obtain(const struct inode *dir, int64_t offset, bool *ret_is_ready)
{
	GUARD(&cache_lock);
	struct dir_snapshot *found = NULL;

	LIST_EACH (snapshot, &cache, struct dir_snapshot, link) {
		if (!identity_equal(&snapshot->identity, &dir->identity))
			continue;
		if (offset <= DIR_OFFSET_START)
			cache_remove(snapshot);
		else if (snapshot->is_ready && snapshot->after <= offset && offset < snapshot->last)
			found = snapshot;
	}
	if (found) {
		list_remove(&found->link);
	} else {
		found = malloc(sizeof(*found));
		if (!found)
			return NULL;
		*found = (struct dir_snapshot){
			.after = offset, .last = INT64_MAX, .identity = dir->identity, .refs = 1
		};
	}
	list_append(&cache, &found->link);
	found->refs++;
	*ret_is_ready = found->is_ready;
	return found;
}

static void cache_admit(struct dir_snapshot *new)
{
	GUARD(&cache_lock);
	size_t count = 0, bytes = 0;

	new->is_ready = true;
	for (struct list *link = cache.prev; link != &cache;) {
		struct dir_snapshot *snapshot = CONTAINER_OF(link, struct dir_snapshot, link);

		link = link->prev;
		if (snapshot->is_ready)
			bytes += snapshot->bytes;
		if (++count > CACHE_COUNT_MAX || bytes > CACHE_BYTES_MAX)
			cache_remove(snapshot);
	}
}

static size_t index_after(const struct dir_snapshot *snapshot, int64_t offset)
{
	size_t low = 0, high = snapshot->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (snapshot->entries[middle]->offset <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

int dir_snapshot_get(struct view *view, struct inode *dir, int64_t offset, struct dir_snapshot **ret,
		     size_t *ret_index)
{
	bool is_ready;
	AUTO(dir_snapshot_put) struct dir_snapshot *snapshot = cache_obtain(dir, offset, &is_ready);

	if (!snapshot)
		return -ENOMEM;
	if (!is_ready) {
		int r = snapshot_read(view, dir, snapshot);

		if (r < 0) {
			dir_snapshot_forget(snapshot);
			return r;
		}
		cache_admit(snapshot);
	}
	*ret_index = index_after(snapshot, offset);
	*ret = TAKE(snapshot);
	return 0;
}
