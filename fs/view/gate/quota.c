#include "fs/view/gate/quota.h"

#include <fcntl.h>

#include "base/guard.h"
#include "base/jsonx.h"
#include "fs/history/prune.h"
#include "fs/view/gate/recount.h"
#include "fs/view/inodes/resolve.h"
#include "fs/view/inodes/silly-rename.h"
#include "fs/volume/state.h"

#define INODE_LOCKS 64
#define ATTEMPTS 8
#define BLOCK_SIZE 4096
#define FINISH_WAIT_NS 500000000L

struct quota {
	struct view *view;
	struct reservation reservation;
	struct recount recount; /* the reservation's lock */
	/* Each makes one step of measuring a file, changing it and recording the difference. */
	pthread_mutex_t inode_locks[INODE_LOCKS];
};

struct quota *quota_new(struct view *view)
{
	struct quota *quota = calloc(1, sizeof(*quota));

	if (!quota)
		return NULL;
	quota->view = view;
	for (size_t i = 0; i < INODE_LOCKS; i++)
		pthread_mutex_init(&quota->inode_locks[i], NULL);
	/* Not freed on failure: a thread may have it, and the server is about to exit. */
	if (reservation_start(&quota->reservation, view->context, view->backlog) < 0 ||
	    recount_start(&quota->recount, &quota->reservation) < 0)
		return NULL; // NOLINT(clang-analyzer-unix.Malloc)
	return quota;
}

static pthread_mutex_t *inode_lock(struct quota *quota, uint64_t dev, uint64_t ino)
{
	return &quota->inode_locks[file_hash(dev, ino) % INODE_LOCKS];
}

static bool changes_size(const struct change *change)
{
	return change->kind == CHANGE_WRITE || change->kind == CHANGE_RESIZE;
}

static struct open_file *file_of(struct quota *quota, const struct inode *inode)
{
	return open_files_find(&quota->reservation.files, inode->identity.dev, inode->identity.ino);
}

/*
 * Network storage is asked once in each period. Within one, a size that another view has changed since can
 * only make the reservation too high: that view pays for what it adds, and gets no credit for what it cuts.
 */
static int size_measure(struct change *change, bool asks_server)
{
	int flags = AT_EMPTY_PATH | (asks_server ? AT_STATX_FORCE_SYNC : AT_STATX_DONT_SYNC);
	struct statx status;

	if (statx(change->fd, "", flags, STATX_SIZE | STATX_NLINK, &status) < 0)
		return errno_result(-1);
	change->charge.size = amount_clamp(status.stx_size);
	change->charge.links = status.stx_nlink;
	return 0;
}

/* Again, because another view may have changed the file before this change was admitted. */
static void lost_measure(struct quota *quota, struct change *change)
{
	struct backing now;

	if (change->is_put_off)
		now.st = *change->lost;
	else if (backing_stat(quota->view, change->lost_dir_fd, change->lost_name, &now) < 0 ||
		 now.st.st_dev != change->lost->st_dev || now.st.st_ino != change->lost->st_ino)
		return;
	change->charge.size = now.st.st_size;
	change->charge.links = S_ISDIR(now.st.st_mode) ? 1 : now.st.st_nlink;
}

/* The size that a file has at least once length bytes of the change are done. */
static int64_t end_of(const struct change *change, int64_t length)
{
	if (change->kind == CHANGE_RESIZE)
		return amount_clamp(length);
	if (length <= 0)
		return 0;
	return amount_clamp((change->appends ? change->charge.size : amount_clamp(change->offset)) +
			    amount_clamp(length));
}

static struct amount need_of(const struct change *change)
{
	if (change->kind == CHANGE_CREATE)
		return amount_of(change->mode, change->length);
	if (change->kind == CHANGE_LINK)
		return AMOUNT_OF_LINK;
	if (!changes_size(change))
		return (struct amount){ 0 };
	return (struct amount){ .bytes = amount_clamp(end_of(change, change->length) - change->charge.size) };
}

/* Returns whether the file's size must come from the server. */
static bool admit(struct quota *quota, const struct change *change)
{
	struct reservation *reservation = &quota->reservation;
	bool is_mount_user = actor_is_mount_user();
	GUARD(&reservation->lock);
	struct open_file *file;

	/* A mount has no jobs, so each burst of changes counts as one. */
	if (is_mount_user && reservation->state != SLOT_CHANGING && !reservation->pauses)
		quota->recount.is_unchecked = quota->recount.is_suspect = true;
	recount_catch_up(&quota->recount);
	reservation_admit(reservation);
	file = changes_size(change) ? file_of(quota, change->inode) : NULL;
	return !file || file->period != reservation->period;
}

static int try_enter(struct quota *quota, struct change *change)
{
	struct reservation *reservation = &quota->reservation;
	struct charge *charge = &change->charge;
	bool rolls_back = actor_current() && actor_current()->rolls_back, asks_server = admit(quota, change);
	int r = 0;

	*charge = (struct charge){ 0 };
	if (changes_size(change))
		charge->lock = guard_enter(
			inode_lock(quota, change->inode->identity.dev, change->inode->identity.ino));
	else if (change->lost)
		charge->lock = guard_enter(inode_lock(quota, change->lost->st_dev, change->lost->st_ino));
	if (changes_size(change))
		r = size_measure(change, asks_server);
	else if (change->lost)
		lost_measure(quota, change);
	charge->need = need_of(change);

	GUARD(&reservation->lock);
	if (r == 0)
		r = reservation_reserve(reservation, charge->need);
	/* It only puts back what was there a moment ago. A count finds it. */
	if (r == -EDQUOT && rolls_back) {
		charge->need = (struct amount){ 0 };
		reservation->is_unsure = reservation->was_changed = true;
		r = 0;
	}
	if (r < 0) {
		reservation_dismiss(reservation);
		if (charge->lock)
			pthread_mutex_unlock(charge->lock);
	}
	return r;
}

static bool concerns_quota(const struct change *change)
{
	return change->kind != CHANGE_MODE && change->kind != CHANGE_ATTRIBUTES;
}

int quota_enter(struct quota *quota, struct change *change)
{
	for (int attempt = 1; concerns_quota(change); attempt++) {
		int r = try_enter(quota, change);

		if (r != -EDQUOT || attempt == ATTEMPTS)
			return r;

		GUARD(&quota->reservation.lock);
		if (!quota->reservation.usage_file ||
		    !recount_make_room(&quota->recount, change->charge.need))
			return r;
	}
	return 0;
}

static int64_t size_after(const struct change *change, int result)
{
	int64_t before = change->charge.size, end;
	struct stat st;

	if (change->kind == CHANGE_RESIZE)
		return result < 0 ? before : amount_clamp(change->length);
	/* fallocate gives no count, and may fail half way. */
	if (result > 0)
		end = end_of(change, result);
	else
		end = fstat(change->fd, &st) == 0 ? st.st_size : INT64_MAX;
	if (end > before + change->charge.need.bytes)
		end = before + change->charge.need.bytes;
	return end > before ? end : before;
}

static void record_growth(struct reservation *reservation, struct amount amount)
{
	reservation->grown = amount_add(reservation->grown, amount);
	reservation->growth += amount.bytes;
}

static void record_freed(struct reservation *reservation, struct amount amount)
{
	reservation->freed = amount_add(reservation->freed, amount);
	reservation->growth -= amount.bytes;
}

static struct amount record_size(struct quota *quota, const struct change *change, int64_t after)
{
	struct reservation *reservation = &quota->reservation;
	struct open_file *file = file_of(quota, change->inode);
	struct amount cut = { .bytes = amount_clamp(change->charge.size - after) };

	if (file)
		file->period = reservation->period;
	/* A file without a name may have been credited already. */
	if ((change->charge.links == 0 || change->inode->is_kept) && !(file && file->is_orphan))
		reservation->is_unsure = true;
	else
		record_freed(reservation, cut);
	return (struct amount){ .bytes = amount_clamp(after - change->charge.size) };
}

static void orphan_make(struct open_file *file)
{
	const struct actor *actor = actor_current();

	file->is_orphan = true;
	file->removed_by = actor ? actor->serial : 0;
}

static void record_loss(struct reservation *reservation, const struct change *change)
{
	struct open_file *file =
		open_files_find(&reservation->files, change->lost->st_dev, change->lost->st_ino);

	if (change->charge.links == 0)
		reservation->is_unsure = true;
	else if (change->charge.links == 1 && !file)
		record_freed(reservation, amount_of(change->lost->st_mode, change->charge.size));
	else if (change->charge.links == 1)
		orphan_make(file);
	else
		record_freed(reservation, AMOUNT_OF_LINK);
}

void quota_leave(struct quota *quota, struct change *change, int result)
{
	struct reservation *reservation = &quota->reservation;
	struct charge *charge = &change->charge;
	int64_t after = changes_size(change) ? size_after(change, result) : 0;
	struct amount spent = { 0 };

	if (!concerns_quota(change))
		return;

	GUARD(&reservation->lock);
	charge->growth = -reservation->growth;
	if (changes_size(change))
		spent = record_size(quota, change, after);
	else if (result >= 0 && change->lost)
		record_loss(reservation, change);
	else if (result >= 0)
		spent = charge->need;
	/* Network storage takes a write, and may drop it later for lack of room. */
	reservation->is_unsure |= result == -ENOSPC || result == -EDQUOT || result == -EIO;
	reservation->held = amount_sub(reservation->held, charge->need);
	reservation->available = amount_add(reservation->available, amount_sub(charge->need, spent));
	record_growth(reservation, spent);
	charge->growth += reservation->growth;
	reservation->was_changed = true;
	reservation_dismiss(reservation);
	if (charge->lock)
		pthread_mutex_unlock(charge->lock);
}

static bool is_counted(const struct inode *inode)
{
	return S_ISREG(inode->identity.type) && !inode->place.is_virtual && !inode->place.read_only;
}

static void file_add(struct reservation *reservation, struct handle *handle, const struct stat *st)
{
	GUARD(&reservation->lock);
	struct open_file *file = open_files_add(&reservation->files, handle, &handle->spare);

	if (handle->is_new)
		file->period = reservation->period;
	/* It was removed, and credited, between its lookup and this open. */
	if (st && st->st_nlink == 0 && !file->is_orphan) {
		file->is_orphan = reservation->was_changed = reservation->is_unsure = true;
		record_growth(reservation, amount_of(st->st_mode, st->st_size));
	}
	reservation_hold(reservation);
}

void quota_opened(struct quota *quota, struct handle *handle)
{
	GUARD(inode_lock(quota, handle->inode->identity.dev, handle->inode->identity.ino));
	struct stat st;

	handle->is_counted = is_counted(handle->inode);
	/* A new file's name is still locked. */
	if (handle->is_counted)
		file_add(&quota->reservation, handle,
			 !handle->is_new && fstat(handle->pin->fd, &st) == 0 ? &st : NULL);
}

/* What a job has removed counts towards its cap until it has closed that too. */
static void file_remove(struct reservation *reservation, struct handle *handle, bool has_lost_data)
{
	GUARD(&reservation->lock);
	const struct identity *identity = &handle->inode->identity;
	uint64_t removed_by = open_files_find(&reservation->files, identity->dev, identity->ino)->removed_by;
	struct stat st;

	reservation->is_unsure |= has_lost_data;
	if (!open_files_remove(&reservation->files, handle))
		return;
	reservation->was_changed = true;
	if (fstat(handle->pin->fd, &st) < 0) {
		reservation->is_unsure = true;
		return;
	}
	record_freed(reservation, amount_of(st.st_mode, st.st_size));
	if (handle->actor && handle->actor->serial == removed_by)
		handle->actor->added_bytes -= st.st_size;
}

void quota_closed(struct quota *quota, struct handle *handle)
{
	if (!handle->is_counted)
		return;

	GUARD(inode_lock(quota, handle->inode->identity.dev, handle->inode->identity.ino));
	file_remove(&quota->reservation, handle, handle->has_failed);
}

// NOLINTNEXTLINE(misc-no-recursion): ROUTE_DEPTH_MAX bounds it
static int extras_collect(const struct route *route, json_t *extras)
{
	int r = 0;

	if (route->kind == ROUTE_FOLDER && !route->read_only)
		r = json_array_append_new(extras, jsonx_bytes(route->text));
	for (size_t i = 0; r == 0 && i < route->child_count; i++)
		r = extras_collect(route->children[i], extras);
	return r;
}

int quota_set_routes(struct quota *quota, const struct route *routes)
{
	AUTO(json_decref) json_t *extras = json_array();
	GUARD(&quota->reservation.lock);

	if (!extras || extras_collect(routes, extras) < 0)
		return -ENOMEM;
	if (!quota->view->volume->is_local &&
	    json_array_append_new(extras, json_sprintf(STATE_DIR "/" STATE_CONTEXTS "/%s/" SILLY_RENAME_DIR,
						       quota->view->context->id)) < 0)
		return -ENOMEM;
	if (json_equal(extras, quota->recount.extras))
		return 0;
	json_decref(quota->recount.extras);
	quota->recount.extras = TAKE(extras);
	quota->recount.is_unchecked = quota->recount.is_suspect = true;
	return 0;
}

void quota_begin_job(struct quota *quota, bool is_alone, bool is_suspect)
{
	GUARD(&quota->reservation.lock);

	quota->recount.is_exclusive = is_alone;
	quota->recount.is_unchecked |= !is_alone && (is_suspect || !recount_is_recent(&quota->recount));
	quota->recount.is_suspect |= is_suspect && !is_alone;
}

void quota_doubt(struct quota *quota)
{
	GUARD(&quota->reservation.lock);

	quota->reservation.is_unsure = quota->reservation.was_changed = true;
}

void quota_end_job(struct quota *quota, bool is_file_call)
{
	GUARD(&quota->reservation.lock);

	recount_settle(&quota->recount, !is_file_call);
}

static void *finish_run(void *data)
{
	struct quota *quota = data;
	GUARD(&quota->reservation.lock);

	/* Never resumed, so that nothing is changed after the last report. */
	reservation_pause(&quota->reservation);
	quota->recount.is_suspect = false;
	recount_settle(&quota->recount, true);
	return NULL;
}

void quota_finish(struct quota *quota)
{
	struct timespec deadline;
	pthread_t thread;

	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_nsec += FINISH_WAIT_NS;
	deadline.tv_sec += deadline.tv_nsec / 1000000000;
	deadline.tv_nsec %= 1000000000;
	if (pthread_create(&thread, NULL, finish_run, quota) == 0 &&
	    pthread_timedjoin_np(thread, NULL, &deadline) != 0)
		pthread_detach(thread);
}

struct amount quota_history_room(struct quota *quota)
{
	struct reservation *reservation = &quota->reservation;
	GUARD(&reservation->lock);
	struct amount used =
		amount_sub(amount_add(reservation->head.used, reservation->grown), reservation->freed);

	return history_quota_room((struct amount){ reservation->limits.bytes, reservation->limits.inodes },
				  used);
}

static uint64_t smaller(uint64_t one, uint64_t other)
{
	return one < other ? one : other;
}

void quota_statfs(struct quota *quota, struct statvfs *st)
{
	struct reservation *reservation = &quota->reservation;
	bool is_mount_user = actor_is_mount_user();
	GUARD(&reservation->lock);
	uint64_t room;

	/* A mount has no job's start at which to look for direct writers. */
	if (is_mount_user)
		quota->recount.is_unchecked = quota->recount.is_suspect = true;
	reservation_visit(reservation, reservation->state, (struct amount){ 0 });
	/* What was deleted while another view had files open is credited only by a count. */
	if (reservation->head.is_stale)
		quota->recount.is_unchecked = quota->recount.is_suspect = true;
	recount_catch_up(&quota->recount);
	if (reservation->limits.bytes > 0) {
		room = amount_clamp(reservation->limits.bytes - reservation->head.used.bytes);
		/* A volume that doesn't know its size reports no blocks at all. */
		st->f_bavail = (st->f_blocks ? smaller(room, (uint64_t)st->f_bavail * st->f_frsize) : room) /
			       BLOCK_SIZE;
		st->f_bfree = (st->f_blocks ? smaller(room, (uint64_t)st->f_bfree * st->f_frsize) : room) /
			      BLOCK_SIZE;
		st->f_blocks = ((uint64_t)reservation->limits.bytes + BLOCK_SIZE - 1) / BLOCK_SIZE;
		st->f_bsize = st->f_frsize = BLOCK_SIZE;
	}
	if (reservation->limits.inodes > 0) {
		room = amount_clamp(reservation->limits.inodes - reservation->head.used.inodes);
		/* A volume that makes inodes as it needs them reports none. CephFS reports -1 free. */
		st->f_ffree = st->f_favail = st->f_files ? smaller(room, st->f_ffree) : room;
		st->f_files = reservation->limits.inodes;
	}
}
