/* Reads the journals of steps that ran side by side as one, in the order of their records' times. */
#include "fs/history/model.h"

#define PROGRESS_RECORDS 4096

struct cursor {
	struct list link;
	const struct history_step *step;
	FILE *file;
	bool has_ended; /* with RECORD_END */
	struct record record;
};

static void cursor_free(struct cursor *cursor)
{
	list_remove(&cursor->link);
	auto_fclose(&cursor->file);
	free(cursor);
}

static void auto_cursors_clear(struct list *cursors)
{
	LIST_EACH (cursor, cursors, struct cursor, link)
		cursor_free(cursor);
}

/* A node that died may have sent a record's head and not its data. It made no change after that. */
static int record_check_data(const struct cursor *cursor)
{
	const struct record_head *head = &cursor->record.head;
	AUTO(free) char *data = NULL;
	int r;

	if (history_step_is_whole(cursor->step) || !head->data_size || (head->flags & RECORD_IS_CLONED))
		return 1;
	data = malloc(head->data_size);
	if (!data)
		return -ENOMEM;
	r = journal_read(fileno(cursor->file), cursor->record.data_at, head->data_size, &head->data_sum,
			 data);
	return r == -EBADMSG ? 0 : r ?: 1;
}

/* Frees it at its end. */
static int cursor_advance(struct cursor *cursor)
{
	int r = journal_next(cursor->file, &cursor->record);

	if (r > 0)
		r = record_check_data(cursor);
	if (r > 0)
		cursor->has_ended = cursor->record.head.type == RECORD_END;
	if (r != 0)
		return r < 0 ? r : 0;
	/* What a later step has lost looks like the work of a direct writer. */
	r = cursor->step->is_selected && history_step_is_whole(cursor->step) && !cursor->has_ended ? -EBADMSG
												   : 0;
	cursor_free(cursor);
	return r;
}

static int cursor_start(struct model *model, const struct history_step *step, struct list *cursors)
{
	struct cursor *cursor = malloc(sizeof(*cursor));

	if (!cursor)
		return -ENOMEM;
	cursor->step = step;
	cursor->has_ended = false;
	list_append(cursors, &cursor->link);
	cursor->file = history_step_open(model->steps, step);
	return cursor->file ? cursor_advance(cursor) : errno_result(-1);
}

static struct cursor *cursor_earliest(const struct list *cursors)
{
	struct cursor *earliest = NULL;

	LIST_EACH (cursor, cursors, struct cursor, link)
		if (!earliest || cursor->record.head.time_us < earliest->record.head.time_us)
			earliest = cursor;
	return earliest;
}

static int cursor_take(struct model *model, struct cursor *cursor, int64_t start_us)
{
	int r = 0;

	if (++model->record_count > (model->records_max ?: MODEL_RECORDS_MAX))
		return -E2BIG;
	if (model->progress && model->record_count % PROGRESS_RECORDS == 0)
		r = model->progress(model->data);
	if (r == 0 && (cursor->record.head.time_us >= start_us || cursor->step->is_selected))
		r = model_apply(model, cursor->step, &cursor->record);
	return r ?: cursor_advance(cursor);
}

static bool step_matters(const struct model *model, const struct history_step *step, int64_t start_us)
{
	return step->is_selected ||
	       (!model->only_selected && (!step->name.end_us || step->name.end_us >= start_us));
}

/* *at is the step that it was reading. */
static int journals_merge(struct model *model, int64_t start_us, const struct history_step **at)
{
	const struct history_step *next = model->steps->items, *end = next + model->steps->count;
	AUTO(cursors_clear) struct list cursors = { &cursors, &cursors };
	int r = 0;

	while (r == 0) {
		struct cursor *cursor = cursor_earliest(&cursors);

		if (next < end && (!cursor || next->name.begin_us <= cursor->record.head.time_us)) {
			*at = next++;
			if (step_matters(model, *at, start_us))
				r = cursor_start(model, *at, &cursors)
					    ?: model->progress ? model->progress(model->data)
							       : 0;
		} else if (cursor) {
			*at = cursor->step;
			r = cursor_take(model, cursor, start_us);
		} else {
			break;
		}
	}
	return r;
}

static void names_note(struct model *model)
{
	char path[PATH_MAX];

	LIST_EACH (slot, &model->slots, struct model_slot, link) {
		struct model_file *last = slot->file[TIME_LAST];

		if (last && (!last->slot[TIME_LAST] || last->slot[TIME_LAST]->file[TIME_LAST] != last))
			last->slot[TIME_LAST] = slot;
		/* A folder above it may have been renamed. */
		if (last && model->is_denied && !last->is_secret && model_path(slot, TIME_LAST, path) == 0)
			last->is_secret = model->is_denied(model->data, path);
		if (slot->file[TIME_BEFORE] == slot->file[TIME_AFTER])
			continue;
		for (int time = TIME_BEFORE; time <= TIME_AFTER; time++)
			if (slot->file[time] && !model_is_dir(slot->file[time]))
				slot->file[time]->slot[time] = slot;
	}
}

static bool folders_could_stay(const struct model_slot *slot)
{
	for (int depth = 0; slot->dir->is_born; depth++) {
		slot = slot->dir->slot[TIME_AFTER] ?: slot->dir->former;
		if (!slot || (slot->file[TIME_BEFORE] && !slot->dir->is_born) || depth == PATH_MAX)
			return false;
	}
	return true;
}

/* Where nothing was before the steps, what they took from others counts as having been there, with its
 * folders. */
static void taken_note(struct model_slot *slot)
{
	struct model_file *file = slot->taken;

	if (!file || slot->file[TIME_AFTER] || file->slot[TIME_AFTER] ||
	    (file->slot[TIME_BEFORE] && file->slot[TIME_BEFORE] != slot) ||
	    (slot->file[TIME_BEFORE] && !slot->dir->is_born) || !folders_could_stay(slot))
		return;
	file->state[TIME_BEFORE] = file->taken_state;
	file->edit[TIME_BEFORE] = file->taken_edit;
	file->is_broken[TIME_BEFORE] = file->has_gap = slot->has_gap = false;
	file->changed_by = NULL;
	for (bool was_born = true; was_born; slot = file->slot[TIME_AFTER] ?: file->former) {
		slot->file[TIME_BEFORE] = file;
		file->slot[TIME_BEFORE] = slot;
		file->is_born = false;
		file = slot->dir;
		was_born = file->is_born;
	}
}

int model_load(struct model *model, struct fault *fault)
{
	const struct history_step *at = NULL;
	int64_t start_us = INT64_MAX;
	int r;

	list_init(&model->files);
	list_init(&model->slots);
	model->root = model_file_new(model, S_IFDIR);
	for (size_t i = model->steps->count; i-- > 0;)
		if (model->steps->items[i].is_selected)
			start_us = model->steps->items[i].name.begin_us;
	r = model->root ? journals_merge(model, start_us, &at) : -ENOMEM;
	if (r == -E2BIG)
		return fault_say(fault, r, "the steps from there on have more than %d records",
				 MODEL_RECORDS_MAX);
	if (r == -EBADMSG && at)
		return fault_say(fault, -ENODATA, "the journal of step %s is damaged", at->name.id);
	if (r == -ENOENT && at)
		return fault_say(fault, r, "step %s has just left the history", at->name.id);
	if (r < 0)
		return fault_set(fault, r, "read the history");
	names_note(model);
	LIST_EACH (slot, &model->slots, struct model_slot, link)
		taken_note(slot);
	return 0;
}

void auto_model_clear(struct model *model)
{
	if (!model->files.next)
		return;
	LIST_EACH (slot, &model->slots, struct model_slot, link)
		free(slot);
	LIST_EACH (file, &model->files, struct model_file, link) {
		for (struct model_edit *edit = file->edit[TIME_LAST], *older; edit; edit = older) {
			older = edit->older;
			free(edit);
		}
		free(file);
	}
	table_clear(&model->slot_table);
	table_clear(&model->file_table);
	table_clear(&model->removed_folders);
	model->files.next = NULL;
}
