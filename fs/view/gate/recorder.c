#include "fs/view/gate/recorder.h"

#include <fcntl.h>

#include "base/guard.h"
#include "fs/volume/storage.h"

static void note_clear(struct note *note)
{
	free(note->path);
	free(note->to);
	*note = (struct note){ 0 };
}
DEFINE_AUTO(note, note_clear)

/* A path that can't be found counts as covered. Uncovered ones become NULL. */
static int path_note(struct view *view, struct inode *dir, const char *name, char **ret)
{
	int r = inodes_path(view->inodes, dir, name, ret);

	if (r == 0 && !history_covers(view->context->id, *ret))
		free(TAKE(*ret));
	return r;
}

/* Without the lock, so that the changes of several threads share a wait. */
static int journal_sync(struct pin *journal)
{
	AUTO(pin_put) struct pin *pin = journal;

	return pin ? errno_result(fdatasync(pin->fd)) : 0;
}

/* Returns a reference to the journal if the volume must yet confirm it. */
static struct pin *records_write(struct recording *recording)
{
	struct note *note = &recording->change->note;
	struct step *step = recording->step;

	if (recording->change->is_put_off && !note->journal_end) {
		note->journal_end = recording->must_write ? journal_size(&step->journal) : -1;
		return NULL;
	}
	if (note->error == 0 && recording->must_write)
		note->error = step_write(step);
	if (note->error < 0 || !recording->must_write || recording->view->volume->is_local)
		return NULL;
	step->pin->refs++;
	return step->pin;
}

static struct pin *change_record(struct view *view, struct change *change)
{
	struct recording recording = { .view = view, .change = change };
	struct note *note = &change->note;
	GUARD(&steps.lock);

	if (!change->dir && !recorder_wants_data(&recording))
		return NULL;
	recording.step = step_current(view, true);
	if (!recording.step || recording.step->is_lost)
		return NULL;
	note->step = recording.step;
	note->step->in_flight++;
	note->size_before = step_size(note->step);
	if (note->error == 0)
		note->error =
			change->dir ? recorder_before_names(&recording) : recorder_before_data(&recording);
	return records_write(&recording);
}

int recorder_before(struct view *view, struct change *change)
{
	/* Finding it may read /proc, which is not for the lock. */
	const struct actor *actor = actor_current();
	struct note *note = &change->note;
	int r;

	*note = (struct note){ 0 };
	if (change_is_staged(change) || (!steps_are_on() && !(actor && actor->has_begun_step)))
		return 0;
	if (change->dir)
		note->error = path_note(view, change->dir, change->name, &note->path);
	if (change->to_dir && note->error == 0)
		note->error = path_note(view, change->to_dir, change->to_name, &note->to);
	if (change->dir && !note->path && !note->to && note->error == 0)
		return 0;
	r = journal_sync(change_record(view, change));
	note->error = note->error ?: r;
	note->keeps &= note->error == 0;
	if (!note->step || note->error == 0 || !step_is_undo(note->step))
		return 0;
	r = note->error;
	recorder_after(view, change, r);
	return r;
}

static void records_void(struct recording *recording)
{
	struct note *note = &recording->change->note;

	for (unsigned i = 0; i < note->record_count; i++)
		journal_void(&recording->step->journal, note->records[i], true);
	if (note->record_count > 0 && recording->must_write && !recording->view->volume->is_local)
		fdatasync(recording->step->journal.fd);
}

static int change_finish(struct recording *recording, int result)
{
	struct change *change = recording->change;

	if (!change->dir)
		return change->note.error ? (result < 0 ? 0 : change->note.error)
					  : recorder_after_data(recording);
	if (result >= 0 && change->note.error < 0)
		return change->note.error;
	/* Had a failed creation stayed on record, an undo would remove what someone else has made. */
	recording->must_write = change->kind != CHANGE_REMOVE;
	if (result < 0)
		records_void(recording);
	else if (change->note.is_provisional)
		change->note.error = journal_void(&recording->step->journal, change->note.records[0], false);
	if (change->note.error < 0 && result >= 0)
		return change->note.error;
	return recorder_after_names(recording, result);
}

/* A kept file that grows without a record is of no use any more, and no step would pay for it. */
static void kept_drop(struct view *view, const struct change *change)
{
	struct stat st;
	uint64_t number;

	if (change->dir || change->inode->is_staged || change->charge.need.bytes == 0 ||
	    (change->charge.links < 2 && !change->inode->is_kept))
		return;
	number = identity_number(view, &change->inode->identity);
	if (kept_stat(view->context, number, &st) == 0)
		unlinkat(view->context->state_fd, KEPT_PATH(number), 0);
}

struct amount recorder_after(struct view *view, struct change *change, int result)
{
	AUTO(note_clear) struct note *note = &change->note;
	struct recording recording = { .view = view, .change = change, .step = note->step };
	int r;

	if (!note->step) {
		kept_drop(view, change);
		return (struct amount){ 0 };
	}

	GUARD(&steps.lock);
	r = note->step->is_lost ? 0 : change_finish(&recording, result);
	if (r < 0)
		step_lose(note->step, r == -ESTALE ? -EIO : r);
	step_leave(note->step);
	/* What a removal keeps was there before. */
	return change->dir ? (struct amount){ 0 } : amount_sub(step_size(note->step), note->size_before);
}

/* Returns the journal, and how much of it will be on the volume once that is flushed. */
static struct pin *journal_send(struct note *note, off_t *ret_size)
{
	GUARD(&steps.lock);
	struct step *step = note->step;

	note->keeps &= !step->is_lost;
	if (step->is_lost || step->synced >= note->journal_end || (note->error = step_write(step)) < 0)
		return NULL;
	*ret_size = step->journal.written;
	step->pin->refs++;
	return step->pin;
}

/* One thread flushes for all that wait. */
void recorder_confirm(struct change *change)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct note *note = &change->note;
	off_t size = 0;

	if (note->step && note->error == 0 && note->step->synced < note->journal_end) {
		GUARD(&lock);
		int r = journal_sync(journal_send(note, &size));

		note->error = note->error ?: r;
		if (note->error == 0 && size > 0)
			note->step->synced = size;
	}

	GUARD(&steps.lock);
	note->keeps &= note->error == 0 && note->step && !note->step->is_lost;
}

/* Someone may have put something else under the name since it was examined. */
static int kept_move_in(struct view *view, const struct change *change)
{
	const struct context *context = view->context;
	uint64_t ino = change->file->number;
	int r = kept_put(context, change->lost_dir_fd, change->lost_name, ino, true);
	struct stat st;

	if (r < 0 || kept_stat(context, ino, &st) != -ENOENT)
		return r;
	storage_rename_to_new(context->state_fd, KEPT_PATH(ino), change->lost_dir_fd, change->lost_name);
	return -ESTALE;
}

/* Linux moves only one name of a volume at a time to another folder, while links are made side by side. */
static int kept_link_and_unlink(struct view *view, const struct change *change)
{
	const struct context *context = view->context;
	uint64_t ino = change->file->number;
	int r = kept_put(context, change->lost_dir_fd, change->lost_name, ino, false);
	struct stat st;

	if (r < 0)
		return r == -ENOENT ? r : kept_move_in(view, change);
	r = kept_stat(context, ino, &st) ?: errno_result(unlinkat(change->lost_dir_fd, change->lost_name, 0));
	if (r < 0)
		unlinkat(context->state_fd, KEPT_PATH(ino), 0);
	return r;
}

static struct pin *kept_link_in(struct view *view, struct change *change)
{
	struct recording recording = { .view = view, .change = change, .step = change->note.step };
	GUARD(&steps.lock);

	if (recording.step->is_lost)
		return NULL;
	change->note.error = recorder_keep(&recording, change->lost_dir_fd, change->lost_name, change->file);
	return records_write(&recording);
}

/* Renaming a file onto another of its own names would do nothing, so one that has several gets a link. */
int recorder_unlink(struct view *view, struct change *change)
{
	struct note *note = &change->note;
	int r = -EMLINK;

	if (note->keeps && change->file->st.st_nlink + change->file->is_kept == 1)
		r = change->is_put_off ? kept_link_and_unlink(view, change) : kept_move_in(view, change);
	note->has_moved = r == 0;
	if (r == 0 || r == -ESTALE || r == -ENOENT)
		return r;
	if (note->keeps) {
		r = journal_sync(kept_link_in(view, change));
		note->error = note->error ?: r;
		if (note->error < 0 && step_is_undo(note->step))
			return note->error;
	}
	return errno_result(unlinkat(change->lost_dir_fd, change->lost_name, 0));
}

void recorder_close(const struct handle *handle)
{
	if (!handle->writable || !handle->inode || handle->inode->is_staged)
		return;

	GUARD(&steps.lock);
	LIST_EACH (step, &steps.running, struct step, link) {
		struct touch *touch =
			touch_find(step, identity_number(handle->view, &handle->inode->identity));

		if (touch)
			touch_settle(step, touch);
	}
}

static int staged_record(struct recording *recording, enum staged_kind kind, const struct backing *file,
			 const char *path)
{
	struct record_head head = record_head_of(RECORD_AFTER, file);
	int r;

	if (kind == STAGED_ROOT)
		return step_record(recording->step, &head, path, NULL, NULL, NULL);
	r = recorder_add(recording, file, path, kind == STAGED_NEW);
	recording->step->new_names += recording->change->note.new_names;
	return r;
}

void recorder_add_staged(struct view *view, struct actor *actor, enum staged_kind kind,
			 const struct backing *file, const char *path)
{
	GUARD(&steps.lock);
	struct recording recording = { .view = view, .change = &(struct change){ 0 }, .step = actor->step };
	int r;

	if (!actor->step || actor->step->is_lost || (path && !history_covers(view->context->id, path)))
		return;
	r = path ? staged_record(&recording, kind, file, path) : -EIO;
	if (r < 0)
		step_lose(actor->step, r);
}

int recorder_prepare_restore(struct view *view, struct change *change, struct backing *kept)
{
	struct actor *actor = actor_current();
	int r;

	change->restores = actor && change->kind == CHANGE_CREATE ? atomic_exchange(&actor->restores, 0) : 0;
	if (!change->restores || S_ISDIR(change->mode))
		return 0;
	r = backing_stat(view, view->context->state_fd, KEPT_PATH(change->restores), kept);
	if (r < 0 || kept->number != change->restores || (kept->st.st_mode ^ change->mode) & S_IFMT)
		return r < 0 && r != -ENOENT ? r : -ENODATA;
	kept->st.st_nlink -= !kept->is_kept;
	change->file = kept;
	change->length = kept->st.st_nlink > 0 ? 0 : kept->st.st_size;
	return 0;
}

int recorder_restore(struct view *view, const struct change *change, int dir_fd, const char *stored)
{
	return storage_rename_to_new(view->context->state_fd, KEPT_PATH(change->restores), dir_fd, stored);
}
