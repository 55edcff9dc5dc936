#include "fs/view/locks/lock-table.h"

#include <sys/file.h>

#include "fs/view/inodes/resolve.h"
#include "fs/view/locks/wal.h"

uint64_t lock_file_hash(const struct identity *identity)
{
	return file_hash(identity->dev, identity->ino);
}

static struct lock_holder *holder_next(struct table *table, const struct identity *identity,
				       const struct lock_holder *previous)
{
	struct table_item *item =
		previous ? previous->item.next : table_chain(table, lock_file_hash(identity));

	for (; item; item = item->next) {
		struct lock_holder *holder = CONTAINER_OF(item, struct lock_holder, item);

		if (identity_equal(&holder->identity, identity))
			return holder;
	}
	return NULL;
}

static struct lock_holder *holder_find(struct table *table, const struct lock_request *request)
{
	struct lock_holder *holder = NULL;

	while ((holder = holder_next(table, &request->handle->inode->identity, holder)))
		if (holder->latest.is_flock == request->is_flock && holder->latest.owner == request->owner)
			break;
	return holder;
}

struct lock_holder *lock_table_blocker(struct table *table, const struct lock_request *request,
				       const struct lock_holder *previous)
{
	struct lock_holder *holder;

	for (; (holder = holder_next(table, &request->handle->inode->identity, previous)); previous = holder)
		if (holder->latest.is_flock == request->is_flock && holder->latest.owner != request->owner &&
		    lock_ranges_conflict(&holder->ranges, &request->range))
			break;
	return holder;
}

bool lock_table_has_file(struct table *table, const struct identity *identity)
{
	return holder_next(table, identity, NULL);
}

/* NFS makes a record lock of a flock, and so wants a descriptor that is open for that kind of access. */
static bool flock_is_refused(int fd, short type)
{
	return type != F_UNLCK && getenv("WORKFS_VIEW_STRICT_FLOCK") &&
	       (fcntl(fd, F_GETFL) & O_ACCMODE) == (type == F_WRLCK ? O_RDONLY : O_WRONLY);
}

static int volume_set(int fd, bool is_flock, const struct lock_range *range)
{
	int operation = range->type == F_WRLCK ? LOCK_EX : range->type == F_RDLCK ? LOCK_SH : LOCK_UN;
	struct flock lock = lock_range_to_flock(range);
	int r;

	if (is_flock && flock_is_refused(fd, range->type))
		return -EBADF;
	r = errno_result(is_flock ? flock(fd, operation | LOCK_NB) : fcntl(fd, F_OFD_SETLK, &lock));
	return r == -EACCES ? -EAGAIN : r;
}

/* A close alone would not do: others may share the descriptor, and a FUSE volume hears of it late. */
static void holder_unlock(struct lock_holder *holder)
{
	if (holder->fd >= 0 && holder->ranges.count)
		volume_set(holder->fd, holder->latest.is_flock,
			   &(struct lock_range){ .last = INT64_MAX, .type = F_UNLCK });
}

/* Another of the view's users who has the same file as a database in WAL mode, or NULL. */
static struct lock_holder *wal_sharer(struct table *table, const struct lock_holder *holder)
{
	struct lock_holder *other = NULL;

	while ((other = holder_next(table, &holder->identity, other)))
		if (other != holder && other->is_of_wal && other->view == holder->view)
			break;
	return other;
}

static void holder_free(struct view *view, struct table *table, struct lock_holder *holder)
{
	if (!holder->is_of_wal) {
		holder_unlock(holder);
	} else if (!wal_sharer(table, holder)) {
		/* A process that dies closes the database before its log. */
		if (!view->volume->is_local)
			handles_flush(view->handles, NULL);
		volume_set(holder->fd, false, &(struct lock_range){ .last = INT64_MAX, .type = F_UNLCK });
	}
	if (holder->room) {
		fd_close(&holder->fd);
		handles_release(view->handles, holder->room);
	}
	table_remove(table, &holder->item);
	free(holder->ranges.items);
	free(holder);
}

/* A file that is open may be locked whatever its mode, so its owner lends itself the bits for one open. */
static int reopen_despite_mode(struct view *view, int fd, int flags)
{
	/* Keeps this view's users from seeing the mode, or changing it, meanwhile. */
	AUTO(view_unlock) __attribute__((unused)) struct view *locked = view_lock_exclusive(view);
	mode_t needed = flags == O_RDWR ? S_IRUSR | S_IWUSR : S_IRUSR;
	struct stat st;
	int r;

	if (fstat(fd, &st) < 0)
		return errno_result(-1);
	if ((st.st_mode & needed) == needed)
		return fd_reopen(fd, flags);
	if (fchmod(fd, (st.st_mode & ALLPERMS) | needed) < 0)
		return errno_result(-1);
	r = fd_reopen(fd, flags);
	fchmod(fd, st.st_mode & ALLPERMS);
	return r;
}

/* Gives the holder a new descriptor of its own. Its record locks, which are all shared ones, move along. */
static int holder_reopen(struct view *view, struct lock_holder *holder, int from, bool writable)
{
	int flags = writable ? O_RDWR : O_RDONLY;
	AUTO(close) int fd = fd_reopen(from, flags);
	bool had_own = holder->room;

	if (fd == -EACCES)
		fd = reopen_despite_mode(view, from, flags);
	if (fd < 0)
		return -ENOLCK;
	for (size_t i = 0; !holder->latest.is_flock && i < holder->ranges.count; i++)
		if (volume_set(fd, false, &holder->ranges.items[i]) < 0)
			return -ENOLCK;
	if (!had_own && handles_reserve(holder->view, NULL, &holder->room) < 0)
		return -ENOLCK;
	holder_unlock(holder);
	if (had_own)
		close(holder->fd);
	holder->fd = fd_take(&fd);
	holder->writable = writable;
	return 0;
}

static int holder_set_on_volume(struct view *view, struct lock_holder *holder,
				const struct lock_request *request)
{
	int from = request->handle->pin->fd, r = 0;

	if (!request->is_flock && (holder->fd < 0 || (request->range.type == F_WRLCK && !holder->writable)))
		r = holder_reopen(view, holder, from, request->handle->writable);
	if (r == 0)
		r = volume_set(holder->fd, request->is_flock, &request->range);
	if (r == -EBADF && request->is_flock) {
		r = holder_reopen(view, holder, from, true);
		if (r == 0)
			r = volume_set(holder->fd, true, &request->range);
	}
	return r == -ENOSYS || r == -EOPNOTSUPP ? -ENOLCK : r;
}

static int wal_join(struct lock_holder *holder, const struct lock_holder *sharer)
{
	if (handles_reserve(holder->view, NULL, &holder->room) < 0)
		return -ENOLCK;
	holder->fd = fcntl(sharer->fd, F_DUPFD_CLOEXEC, 0);
	holder->is_of_wal = holder->fd >= 0;
	return holder->is_of_wal ? 0 : -ENOLCK;
}

/* The holder has its first lock on the volume. If it fails, it has none. */
static int wal_take(struct view *view, struct lock_holder *holder, const struct lock_request *request)
{
	struct lock_range whole = { .last = INT64_MAX, .type = F_UNLCK };
	int r = volume_set(holder->fd, false, &whole);

	/* Nobody can write to a volume that can't be opened for writing. */
	if (r == 0 && !holder->writable && holder_reopen(view, holder, holder->fd, true) < 0)
		return volume_set(holder->fd, false, &request->range);
	whole.type = F_WRLCK;
	r = r ?: volume_set(holder->fd, false, &whole);
	holder->is_of_wal = r == 0;
	if (r == 0)
		request->handle->inode->was_taken = true;
	return r;
}

static int holder_set_or_share(struct view *view, struct table *table, struct lock_holder *holder,
			       const struct lock_request *request)
{
	bool is_new = !request->is_flock && holder->fd < 0;
	const struct lock_holder *sharer = is_new ? wal_sharer(table, holder) : NULL;
	int r;

	if (sharer || holder->is_of_wal)
		return sharer ? wal_join(holder, sharer) : 0;
	r = holder_set_on_volume(view, holder, request);
	if (r == 0 && is_new && wal_begins(request->handle, &request->range, holder->fd))
		return wal_take(view, holder, request);
	return r;
}

static int holder_set(struct view *view, struct table *table, struct lock_holder *holder,
		      const struct lock_request *request)
{
	struct lock_ranges next;
	int r = lock_ranges_with(&holder->ranges, &request->range, &next);

	if (r < 0)
		return r;
	r = holder_set_or_share(view, table, holder, request);
	if (r < 0) {
		free(next.items);
		return r;
	}
	free(holder->ranges.items);
	holder->ranges = next;
	if (request->range.type != F_UNLCK)
		holder->latest = *request;
	return 0;
}

static struct lock_holder *holder_new(struct table *table, const struct lock_request *request)
{
	struct lock_holder *holder = calloc(1, sizeof(*holder));

	if (!holder)
		return NULL;
	holder->identity = request->handle->inode->identity;
	holder->view = request->handle->view;
	holder->latest = *request;
	holder->fd = request->is_flock ? request->handle->pin->fd : -1;
	table_add(table, &holder->item, lock_file_hash(&holder->identity));
	return holder;
}

int lock_table_set(struct view *view, struct table *table, const struct lock_request *request)
{
	struct lock_holder *holder = holder_find(table, request);
	bool unlocks = request->range.type == F_UNLCK;
	int r;

	if (unlocks && !holder)
		return 0;
	if (!unlocks && lock_table_blocker(table, request, NULL)) {
		r = -EAGAIN;
	} else {
		holder = holder ? holder : holder_new(table, request);
		r = holder ? holder_set(view, table, holder, request) : -ENOLCK;
	}
	/* Linux lets go of a flock before converting it, so that two who convert don't wait for each other.
	 */
	if (holder && (!holder->ranges.count || (r < 0 && request->is_flock)))
		holder_free(view, table, holder);
	return r;
}

int lock_table_test(struct table *table, const struct lock_request *request, struct flock *ret)
{
	const struct lock_holder *blocker = lock_table_blocker(table, request, NULL);
	const struct lock_holder *own = holder_find(table, request);
	struct flock lock = lock_range_to_flock(&request->range);

	if (blocker) {
		lock = lock_range_to_flock(lock_ranges_conflict(&blocker->ranges, &request->range));
		lock.l_pid = blocker->latest.pid;
	} else if (fcntl(own ? own->fd : request->handle->pin->fd, F_OFD_GETLK, &lock) < 0) {
		return errno_result(-1);
	}
	if (lock.l_pid < 0)
		lock.l_pid = 0;
	*ret = lock;
	return 0;
}

void lock_table_drop(struct view *view, struct table *table, const struct handle *handle,
		     const uint64_t *owner)
{
	const struct identity *identity = &handle->inode->identity;

	for (struct lock_holder *holder = holder_next(table, identity, NULL), *next; holder; holder = next) {
		const struct lock_request *latest = &holder->latest;

		next = holder_next(table, identity, holder);
		if (owner ? !latest->is_flock && latest->owner == *owner : latest->handle == handle)
			holder_free(view, table, holder);
	}
}
