#include "fs/history/prune.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/dir.h"
#include "base/path.h"
#include "base/table.h"
#include "fs/context/quota-store.h"
#include "fs/history/unsure.h"
#include "fs/volume/storage.h"

#define VOLUME_FULL_PERCENT 70
/* However full the volume is, the newest steps may have this share of what is free. */
#define FREE_SHARE 64
#define SLACK_SHARE 64
#define SLACK ((struct amount){ 65536, 16 })

/* Its view server has died, so nobody else will. */
static int journal_close(const struct context *context, struct step_name *name)
{
	AUTO(fclose) FILE *file = step_open(context, name);
	AUTO(free) struct record *record = malloc(sizeof(*record));
	struct step_name closed = *name;
	AUTO(unsure_clear) struct unsure unsure = { .all = { &unsure.all, &unsure.all } };
	struct stat st;
	int r;

	if (!file || !record || fstat(fileno(file), &st) < 0)
		return errno_result(-1);
	closed.end_us = name->begin_us;
	closed.size = amount_of(S_IFREG, st.st_size);
	closed.flags |= STEP_IS_INTERRUPTED | STEP_SHARES_FILES;
	while ((r = journal_next(file, record)) > 0 && (r = unsure_note(&unsure, record, file)) == 0) {
		closed.end_us = MAX(closed.end_us, amount_clamp(record->head.time_us));
		if (record->head.flags & RECORD_IS_KEPT)
			closed.size =
				amount_add(closed.size, amount_of(record->head.mode, record->head.size));
	}
	r = r ?: unsure_settle(&unsure, context, name, &closed.size) ?: step_rename(context, name, &closed);
	if (r == 0)
		*name = closed;
	return r;
}

static bool step_has_ended(const struct step_name *name)
{
	return name->end_us && !(name->flags & STEP_IS_PRUNED);
}

static struct history_totals totals_of(const struct step_name *names, size_t count)
{
	struct history_totals totals = { 0 };

	for (size_t i = 0; i < count; i++) {
		totals.newest_us = MAX(totals.newest_us, MAX(names[i].begin_us, names[i].end_us));
		totals.running += !names[i].end_us;
		totals.pruned_us = names[i].flags & STEP_IS_PRUNED ? names[i].begin_us : totals.pruned_us;
		if (!step_has_ended(&names[i]))
			continue;
		totals.size = amount_add(totals.size, names[i].size);
		totals.oldest_end_us = totals.count++ ? totals.oldest_end_us : names[i].end_us;
	}
	return totals;
}

static int names_take(const struct context *context, struct step_name **ret, size_t *ret_count)
{
	int r = history_store_list(context, ret, ret_count);

	for (size_t i = 0; r == 0 && i < *ret_count; i++)
		if (!(*ret)[i].end_us && !step_is_running(context, &(*ret)[i]))
			journal_close(context, &(*ret)[i]);
	return r;
}

int history_measure(const struct context *context, struct history_totals *ret)
{
	AUTO(free) struct step_name *names = NULL;
	size_t count;
	int r = names_take(context, &names, &count);

	if (r == 0)
		*ret = totals_of(names, count);
	return r;
}

bool history_is_overdue(const struct history_totals *totals)
{
	return totals->count > HISTORY_STEPS_MAX ||
	       (totals->count && totals->oldest_end_us < clock_wall_us() - HISTORY_AGE_MAX_US);
}

/* Follows a journal in a file map, where 1 stands for a kept file that nobody needs. */
static int kept_note(const struct context *context, const struct step_name *name, struct table *unneeded)
{
	AUTO(fclose) FILE *file = step_open(context, name);
	AUTO(free) struct record *record = malloc(sizeof(*record));
	int r;

	if (!file || !record)
		return errno_result(-1);
	while ((r = journal_next(file, record)) > 0) {
		bool goes = (name->flags & STEP_IS_PRUNED) && (record->head.flags & RECORD_IS_KEPT);
		unsigned *mark = goes ? file_map_add(unneeded, 0, record->head.ino)
				      : file_map_find(unneeded, 0, record->head.ino);

		if (goes && !mark)
			return -ENOMEM;
		if (mark && (record->head.flags & (RECORD_IS_KEPT | RECORD_IS_RESTORED)))
			*mark = goes;
	}
	return r;
}

static bool time_is_after(struct timespec one, struct timespec other)
{
	return one.tv_sec != other.tv_sec ? one.tv_sec > other.tv_sec : one.tv_nsec > other.tv_nsec;
}

/* The unneeded files of one of the folders that hold them. */
struct sweep {
	const struct context *context;
	struct buffer numbers;
	struct timespec since;
	pthread_t thread;
	bool has_thread, has_left_some;
};

/* One that has changed since the journals were read may have been kept again meanwhile. */
static void *sweep_run(void *data)
{
	struct sweep *sweep = data;
	char path[STEP_PATH_SIZE] = "";
	struct stat st;
	uint64_t number;

	for (; buffer_size(&sweep->numbers) > 0; buffer_consume(&sweep->numbers, sizeof(number))) {
		memcpy(&number, buffer_front(&sweep->numbers), sizeof(number));
		if (fstatat(sweep->context->state_fd, kept_path(number, path), &st, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		if (time_is_after(st.st_ctim, sweep->since))
			sweep->has_left_some = true;
		else
			unlinkat(sweep->context->state_fd, path, 0);
	}
	if (*path) {
		*strrchr(path, '/') = 0;
		unlinkat(sweep->context->state_fd, path, AT_REMOVEDIR);
	}
	return NULL;
}

/* On network storage each folder that has much to remove gets a thread. -EAGAIN: some are left. */
static int sweeps_run(struct sweep sweeps[KEPT_FOLDERS])
{
	int r = 0;

	for (struct sweep *sweep = sweeps; sweep < sweeps + KEPT_FOLDERS; sweep++) {
		sweep->has_thread = !sweep->context->volume->is_local &&
				    buffer_size(&sweep->numbers) > sizeof(uint64_t) &&
				    pthread_create(&sweep->thread, NULL, sweep_run, sweep) == 0;
		if (!sweep->has_thread)
			sweep_run(sweep);
	}
	for (struct sweep *sweep = sweeps; sweep < sweeps + KEPT_FOLDERS; sweep++) {
		if (sweep->has_thread)
			pthread_join(sweep->thread, NULL);
		buffer_clear(&sweep->numbers);
		r = sweep->has_left_some ? -EAGAIN : r;
	}
	return r;
}

static int kept_remove(const struct context *context, const struct step_name *name, struct table *unneeded,
		       struct timespec since)
{
	AUTO(fclose) FILE *file = step_open(context, name);
	AUTO(free) struct record *record = malloc(sizeof(*record));
	struct sweep sweeps[KEPT_FOLDERS];
	int r = 0, left;

	if (!file || !record)
		return errno_result(-1);
	for (size_t i = 0; i < KEPT_FOLDERS; i++)
		sweeps[i] = (struct sweep){ .context = context, .since = since };
	while (r == 0 && (r = journal_next(file, record)) > 0) {
		const uint64_t *number = &record->head.ino;
		const unsigned *mark = file_map_find(unneeded, 0, *number);

		r = (record->head.flags & RECORD_IS_KEPT) && mark && *mark
			    ? buffer_append(&sweeps[*number % KEPT_FOLDERS].numbers, number, sizeof(*number))
			    : 0;
	}
	left = sweeps_run(sweeps);
	return r ?: left;
}

/* Behind a step that is still there, the last one stays, empty, to show that some are missing. */
static int journal_remove(const struct context *context, const struct step_name *name, bool marks_gap)
{
	AUTO(close)
	int fd = marks_gap ? open_beneath(context->state_fd, STEP_PATH(name), O_WRONLY | O_TRUNC, 0) : -1;

	return marks_gap ? MIN(fd, 0) : errno_result(unlinkat(context->state_fd, STEP_PATH(name), 0));
}

/* A file that a pruned step has certainly kept can have come to another only by a link, or through an undo.
 */
static int unneeded_find(const struct context *context, const struct step_name *names, size_t count,
			 struct table *unneeded)
{
	bool is_unsure = false;
	int r = 0;

	for (size_t i = 0; r == 0 && i < count; i++) {
		if (!(names[i].flags & STEP_IS_PRUNED))
			continue;
		is_unsure |= names[i].flags & (STEP_IS_LOST | STEP_IS_INTERRUPTED | STEP_MAY_LACK_FILES);
		r = kept_note(context, &names[i], unneeded);
	}
	for (size_t i = 0; r == 0 && i < count && unneeded->count > 0; i++)
		if (!(names[i].flags & STEP_IS_PRUNED) &&
		    (is_unsure || !names[i].end_us || (names[i].flags & STEP_SHARES_FILES)))
			r = kept_note(context, &names[i], unneeded);
	return r;
}

/* Also finishes what a crash has left. A journal that is closed meanwhile gives -ENOENT. */
static int pruned_remove(const struct context *context, int lock_fd)
{
	AUTO(free) struct step_name *names = NULL;
	struct table unneeded = { 0 };
	bool follows_step = false;
	struct stat now = { 0 };
	size_t count = 0;
	int r = futimens(lock_fd, NULL) < 0 || fstat(lock_fd, &now) < 0 ? errno_result(-1) : 0;

	r = r ?: history_store_list(context, &names, &count);
	history_store_refresh_files(context);
	r = r ?: unneeded_find(context, names, count, &unneeded);
	for (size_t i = 0; r == 0 && i < count; i++) {
		bool is_last = i + 1 == count || !(names[i + 1].flags & STEP_IS_PRUNED);

		follows_step |= !(names[i].flags & STEP_IS_PRUNED);
		if (names[i].flags & STEP_IS_PRUNED)
			r = kept_remove(context, &names[i], &unneeded, now.st_ctim)
				    ?: journal_remove(context, &names[i], follows_step && is_last);
	}
	file_map_clear(&unneeded);
	return r;
}

/* With no step left, nothing needs any kept file. A step that begins meanwhile leaves later change times. */
static void leftovers_remove(const struct context *context, int lock_fd)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(context->state_fd, HISTORY_FILES);
	struct history_totals totals = { 0 };
	struct dirent *entry;
	struct stat now, st;

	if (!dir || futimens(lock_fd, NULL) < 0 || fstat(lock_fd, &now) < 0 ||
	    history_measure(context, &totals) < 0 || totals.count || totals.running)
		return;
	while (dir_next(dir, &entry) > 0) {
		AUTO(closedir) DIR *files = dir_open_beneath(dirfd(dir), entry->d_name);

		for (struct dirent *file; files && dir_next(files, &file) > 0;)
			if (fstatat(dirfd(files), file->d_name, &st, AT_SYMLINK_NOFOLLOW) == 0 &&
			    time_is_after(now.st_ctim, st.st_ctim))
				unlinkat(dirfd(files), file->d_name, 0);
		unlinkat(dirfd(dir), entry->d_name, AT_REMOVEDIR);
	}
}

/* Returns whether any journal waits to be removed. Too many steps are cut by a tenth, to do so seldom. */
static bool oldest_mark(const struct context *context, struct step_name *names, size_t count,
			struct amount room)
{
	struct history_totals left = totals_of(names, count);
	size_t most = left.count > HISTORY_STEPS_MAX ? HISTORY_STEPS_MAX / 10 * 9 : HISTORY_STEPS_MAX;
	int64_t oldest_us = clock_wall_us() - HISTORY_AGE_MAX_US;
	bool has_marked = false, goes_on = true;

	for (size_t i = 0; i < count; i++) {
		struct step_name marked = names[i];

		marked.flags |= STEP_IS_PRUNED;
		if (step_has_ended(&names[i]) && goes_on) {
			goes_on = (!amount_fits(left.size, room) || left.count > most ||
				   names[i].end_us < oldest_us) &&
				  step_rename(context, &names[i], &marked) == 0;
			left.size = amount_sub(left.size, names[i].size);
			left.count--;
			names[i] = goes_on ? marked : names[i];
		}
		has_marked |= (names[i].flags & STEP_IS_PRUNED) != 0;
	}
	return has_marked;
}

int history_prune(const struct context *context, struct amount room, struct history_totals *ret)
{
	AUTO(close) int lock_fd = history_store_open_lock(context);
	AUTO(free) struct step_name *names = NULL;
	size_t count = 0;
	int r = lock_fd < 0 ? lock_fd : storage_lock_byte(context->volume, lock_fd, 0);

	r = r ?: names_take(context, &names, &count);
	if (r != 0)
		return r;
	if (storage_has(context->volume, context->state_fd, STATE_UNDOING) != 0) {
		r = -EBUSY;
	} else if (oldest_mark(context, names, count, room)) {
		r = -EAGAIN;
		for (int attempt = 0; attempt < 3 && (r == -ENOENT || r == -EAGAIN); attempt++)
			r = pruned_remove(context, lock_fd);
	}
	*ret = totals_of(names, count);
	if (r == 0 && !ret->count && !ret->running)
		leftovers_remove(context, lock_fd);
	return r;
}

static int64_t room_of(int64_t used, int64_t available, int64_t held, bool *is_filling)
{
	int64_t excess = used - (used + available) / 100 * VOLUME_FULL_PERCENT;

	*is_filling |= excess > 0;
	return amount_clamp(MAX(held - excess, available / FREE_SHARE));
}

struct volume_room history_volume_room(int volume_fd, struct amount held, int64_t coming_bytes)
{
	struct volume_room result = { { AMOUNT_MAX, AMOUNT_MAX }, { AMOUNT_MAX, AMOUNT_MAX }, false };
	struct statvfs st;

	if (fstatvfs(volume_fd, &st) < 0)
		return result;
	if (st.f_blocks > 0 && st.f_blocks < AMOUNT_MAX / MAX(st.f_frsize, 1)) {
		int64_t used = amount_clamp((int64_t)((st.f_blocks - st.f_bfree) * st.f_frsize));

		result.free.bytes = amount_clamp((int64_t)(st.f_bavail * st.f_frsize));
		coming_bytes = amount_clamp(coming_bytes);
		result.room.bytes = room_of(used + coming_bytes, result.free.bytes - coming_bytes, held.bytes,
					    &result.is_filling);
	}
	/* CephFS counts the inodes in use, and has -1 free. */
	if (st.f_files > 0 && st.f_files < AMOUNT_MAX && st.f_ffree <= st.f_files) {
		result.free.inodes = (int64_t)st.f_ffree;
		result.room.inodes = room_of((int64_t)(st.f_files - st.f_ffree), result.free.inodes,
					     held.inodes, &result.is_filling);
	}
	return result;
}

struct amount history_quota_room(struct amount limits, struct amount used)
{
	struct amount room = amount_add(amount_sub(limits, used), SLACK);

	room = amount_add(room, (struct amount){ limits.bytes / SLACK_SHARE, limits.inodes / SLACK_SHARE });
	return (struct amount){ limits.bytes > 0 ? room.bytes : AMOUNT_MAX,
				limits.inodes > 0 ? room.inodes : AMOUNT_MAX };
}

/* False if it has no history. Opening it would give an untouched folder a state, and stand in the way of a
 * delete. */
static bool context_enter(struct volume *volume, const char *id, struct context **ret)
{
	char path[CONTEXT_ID_MAX + sizeof(STATE_HISTORY) + 1];
	struct fault fault;

	snprintf(path, sizeof(path), "%s/" STATE_HISTORY, id);
	return faccessat(volume->contexts_fd, path, F_OK, 0) == 0 &&
	       context_open_state(volume, id, ret, &fault) >= 0;
}

int64_t history_bytes(struct volume *volume, const char *id)
{
	AUTO(context_close) struct context *context = NULL;
	struct history_totals totals = { 0 };

	return context_enter(volume, id, &context) && history_measure(context, &totals) == 0
		       ? totals.size.bytes
		       : 0;
}

int history_sweep(struct volume *volume, const char *id, int64_t coming_bytes)
{
	AUTO(context_close) struct context *context = NULL;
	struct history_totals totals = { 0 };
	struct amount room;
	struct usage usage;
	struct fault fault;
	int r;

	if (!context_enter(volume, id, &context))
		return 0;
	r = state_check_settled(volume, id, context->state_fd, &fault) ?: history_measure(context, &totals);
	if (r != 0)
		return r;
	room = history_volume_room(volume->fd, totals.size, coming_bytes).room;
	if (quota_store_read(volume, id, &usage, &fault) >= 0)
		room = amount_min(
			room, history_quota_room((struct amount){ usage.limits.bytes, usage.limits.inodes },
						 (struct amount){ usage.bytes, usage.inodes }));
	if (amount_fits(totals.size, room) && !history_is_overdue(&totals) && !totals.pruned_us)
		return 0;
	return history_prune(context, room, &totals);
}
