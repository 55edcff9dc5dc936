/* Follows one record after another. model-load.c reads them. */
#include "fs/history/model.h"

#include <string.h>

#define MODE_KEPT (S_IFMT | ACCESSPERMS | S_ISVTX)

struct turn {
	struct model *model;
	const struct history_step *step;
	const struct record_head *head;
};

struct file_state file_state_of(const struct stat *st)
{
	return (struct file_state){ st->st_mode & MODE_KEPT, st->st_nlink, st->st_size, st->st_mtim };
}

static struct file_state record_state(const struct record_head *head)
{
	return (struct file_state){
		head->mode & MODE_KEPT, head->links, head->size, { head->mtime_s, head->mtime_ns }
	};
}

bool file_state_equal(const struct file_state *one, const struct file_state *other)
{
	return one->mode == other->mode &&
	       (S_ISDIR(one->mode) || (one->size == other->size && one->mtime.tv_sec == other->mtime.tv_sec &&
				       one->mtime.tv_nsec == other->mtime.tv_nsec));
}

static uint64_t slot_hash(const struct model_file *dir, const char *name)
{
	return text_hash(name) ^ file_hash(0, (uintptr_t)dir);
}

struct model_slot *model_slot_find(const struct model *model, const struct model_file *dir, const char *name)
{
	uint64_t hash = slot_hash(dir, name);

	TABLE_EACH (slot, &model->slot_table, hash, struct model_slot, item)
		if (slot->dir == dir && strcmp(slot->name, name) == 0)
			return slot;
	return NULL;
}

struct model_slot *model_slot_get(struct model *model, struct model_file *dir, const char *name)
{
	struct model_slot *slot = model_slot_find(model, dir, name);
	size_t size = strlen(name) + 1;

	if (slot || !(slot = calloc(1, sizeof(*slot) + size)))
		return slot;
	memcpy(slot->name, name, size);
	slot->dir = dir;
	slot->sibling = dir->children;
	dir->children = slot;
	table_add(&model->slot_table, &slot->item, slot_hash(dir, name));
	list_append(&model->slots, &slot->link);
	return slot;
}

struct model_file *model_file_new(struct model *model, mode_t type)
{
	struct model_file *file = calloc(1, sizeof(*file));

	if (file) {
		file->type = type & S_IFMT;
		list_append(&model->files, &file->link);
	}
	return file;
}

/* Moves by steps that were not selected can tie the folders of one time into a cycle. That ends here too. */
int model_path(const struct model_slot *slot, int time, char ret[PATH_MAX])
{
	char *start = ret + PATH_MAX;

	for (char end = 0; slot; end = '/') {
		size_t size = strlen(slot->name);
		const struct model_file *dir = slot->dir;

		if (size + 1 > (size_t)(start - ret))
			return -ENAMETOOLONG;
		*--start = end;
		start = memcpy(start - size, slot->name, size);
		slot = dir->slot[time] ?: time == TIME_LAST ? dir->former : NULL;
		if (!slot && dir->former)
			return -ENOENT;
	}
	if (start == ret + PATH_MAX)
		return -ENOENT;
	memmove(ret, start, ret + PATH_MAX - start);
	return 0;
}

/* Slots */

/* A record says what is there. If the model had something else, that was changed past the gate. */
static void slot_expect(const struct turn *turn, struct model_slot *slot, struct model_file *file)
{
	struct model_file *had = slot->file[TIME_LAST];

	if (slot->is_known && had == file)
		return;
	if (model_is_dir(had) && had->slot[TIME_LAST] == slot) {
		had->slot[TIME_LAST] = NULL;
		had->former = slot;
	}
	/* The records of a step that was cut short may be a little ahead of its changes, or behind. */
	if ((slot->is_unsure || slot->dir->is_unfinished) && slot->is_selected && !slot->changed_by)
		slot->file[TIME_AFTER] = file;
	slot->has_gap |=
		slot->is_selected && turn->step->is_selected && !slot->is_unsure && !slot->dir->is_unfinished;
	if (file)
		file->is_added |= slot->is_unsure || slot->dir->is_unfinished;
	slot->is_known = true;
	for (int time = slot->is_selected ? TIME_LAST : 0; time < TIME_COUNT; time++)
		slot->file[time] = file;
	if (file)
		file->slot[TIME_LAST] = slot;
}

static void slot_set(const struct turn *turn, struct model_slot *slot, struct model_file *file)
{
	if (turn->step->is_selected) {
		if (!slot->is_selected) {
			slot->file[TIME_BEFORE] = slot->file[TIME_LAST];
		} else if (slot->changed_by &&
			   model_original(slot->file[TIME_AFTER]) != model_original(slot->file[TIME_LAST])) {
			slot->gap_by = slot->edited_by;
			slot->has_gap = true;
		}
		slot->is_selected = true;
		slot->is_unsure = !history_step_is_whole(turn->step);
		slot->file[TIME_AFTER] = file;
	}
	slot->changed_by = turn->step->is_selected ? NULL : turn->step;
	if (!slot->changed_by || !turn->model->refreshed)
		slot->edited_by = slot->changed_by;
	slot->file[TIME_LAST] = file;
	slot->removed = NULL;
}

/* Folders */

static void dir_pass(const struct turn *turn, struct model_file *dir)
{
	if (!turn->step->is_selected)
		return;
	if (!dir->is_passed)
		dir->slot[TIME_BEFORE] = dir->slot[TIME_LAST];
	dir->is_passed = true;
	dir->slot[TIME_AFTER] = dir->slot[TIME_LAST];
}

/* One that the model has not seen come. A step that was cut short may have made it, or not removed it. */
static struct model_file *dir_discover(const struct turn *turn, struct model_slot *slot)
{
	struct model_file *dir = slot->file[TIME_LAST];

	if (dir && !dir->type) {
		dir->type = S_IFDIR;
		dir->former = slot;
		return dir;
	}
	dir = slot->removed && !slot->removed->slot[TIME_LAST] ? slot->removed : NULL;
	if (!dir && (dir = model_file_new(turn->model, S_IFDIR))) {
		dir->slot[TIME_BEFORE] = dir->slot[TIME_AFTER] = dir->former = slot;
		dir->is_born = slot->dir->is_born;
		dir->is_unfinished = slot->dir->is_unfinished;
	}
	if (dir)
		slot_expect(turn, slot, dir);
	return dir;
}

static struct model_file *dir_at(const struct turn *turn, struct model_slot *slot)
{
	struct model_file *dir =
		model_is_dir(slot->file[TIME_LAST]) ? slot->file[TIME_LAST] : dir_discover(turn, slot);

	if (dir)
		dir_pass(turn, dir);
	return dir;
}

static struct model_slot *path_walk(const struct turn *turn, const char *path)
{
	struct model_file *dir = turn->model->root;
	char name[NAME_MAX + 1];

	for (;;) {
		size_t size = strcspn(path, "/");
		struct model_slot *slot;

		memcpy(name, path, size);
		name[size] = 0;
		slot = model_slot_get(turn->model, dir, name);
		if (!slot || !path[size])
			return slot;
		dir = dir_at(turn, slot);
		if (!dir)
			return NULL;
		path += size + 1;
	}
}

/* Files */

static struct model_file *file_find(const struct table *table, uint64_t key, bool is_dir)
{
	TABLE_EACH (file, table, file_hash(0, key), struct model_file, item)
		if ((is_dir ? (uint64_t)file->removed_us : file->ino) == key)
			return file;
	return NULL;
}

struct model_file *model_file_find(const struct model *model, uint64_t ino)
{
	return file_find(&model->file_table, ino, false);
}

/* An inode number is given out again once its file is gone. */
static struct model_file *file_by_number(const struct turn *turn, struct model_file *unnumbered)
{
	const struct record_head *head = turn->head;
	struct table *table = &turn->model->file_table;
	struct model_file *file = file_find(table, head->ino, false);

	if (file && !(head->flags & RECORD_IS_NEW) && file->type == (head->mode & S_IFMT) &&
	    (file->birth == head->birth || !file->birth || !head->birth))
		return file;
	if (file) {
		table_remove(table, &file->item);
		file->is_listed = false;
	}
	file = unnumbered ?: model_file_new(turn->model, 0);
	if (!file)
		return NULL;
	file->type = head->mode & S_IFMT;
	file->ino = head->ino;
	file->birth = head->birth;
	file->is_listed = true;
	table_add(table, &file->item, file_hash(0, head->ino));
	return file;
}

/* A step that was cut short may not have said which file it made. */
static struct model_file *unnumbered_at(const struct model_slot *slot)
{
	struct model_file *file = slot ? slot->file[TIME_LAST] : NULL;

	return file && !file->type ? file : NULL;
}

/* The file of a record that finds it at slot, which is NULL if it has no path. */
static struct model_file *file_at(const struct turn *turn, struct model_slot *slot)
{
	struct model_file *file;

	if (S_ISDIR(turn->head->mode)) {
		file = slot ? dir_at(turn, slot) : turn->model->root;
		if (file && slot)
			file->ino = turn->head->ino;
		return file;
	}
	file = file_by_number(turn, unnumbered_at(slot));
	if (file && slot) {
		slot_expect(turn, slot, file);
		file->slot[TIME_LAST] = slot;
	}
	return file;
}

/* Steps that ran side by side may have examined it in another order than that of their records. */
static bool file_differs(const struct turn *turn, const struct model_file *file,
			 const struct file_state *state)
{
	const struct history_step *last = file->last_step;
	bool is_in_order = (turn->head->flags & RECORD_FOLLOWS_OTHERS) ||
			   (last && last->name.end_us && last->name.end_us < turn->step->name.begin_us);

	return file->state[TIME_LAST].mode && is_in_order &&
	       !file_state_equal(&file->state[TIME_LAST], state);
}

static void break_note(const struct turn *turn, struct model_file *file, struct file_state state)
{
	/* A step that was lost may have gone on to change it without a record. */
	bool is_lost = turn->head->type == RECORD_BEFORE && (turn->step->name.flags & STEP_IS_LOST);

	state.mode = file->state[TIME_LAST].mode;
	for (int time = 0; time < TIME_LAST && (is_lost || file_differs(turn, file, &state)); time++) {
		if (!file->is_broken[time])
			file->last_sound[time] = file->edit[TIME_LAST];
		file->is_broken[time] = true;
	}
	file->is_broken[TIME_BEFORE] &= file->is_selected || !turn->step->is_selected;
	file->is_broken[TIME_AFTER] &= !turn->step->is_selected;
}

/* is_settled: nothing changes it without another record. Otherwise a RECORD_AFTER is to come. */
static void file_touch(const struct turn *turn, struct model_file *file, bool is_settled)
{
	struct file_state state = record_state(turn->head), unknown = { 0 };
	struct file_state left = is_settled && history_step_is_whole(turn->step) ? state : unknown;

	break_note(turn, file, state);
	if (!file->last_step)
		file->state[TIME_BEFORE] = state;
	if (!file->state[TIME_AFTER].mode && !turn->step->is_selected &&
	    file->edit[TIME_AFTER] == file->edit[TIME_LAST])
		file->state[TIME_AFTER] = state;
	if (turn->step->is_selected && !file->is_selected) {
		file->state[TIME_BEFORE] = state;
		file->edit[TIME_BEFORE] = file->edit[TIME_LAST];
		file->changed_by = NULL;
	} else if (turn->step->is_selected) {
		file->has_gap |= file->changed_by || file_differs(turn, file, &state);
	}
	if (turn->step->is_selected) {
		file->is_selected = true;
		file->state[TIME_AFTER] = left;
		file->edit[TIME_AFTER] = file->edit[TIME_LAST];
	}
	file->state[TIME_LAST] = left;
	file->last_step = turn->step;
}

static void file_move(const struct turn *turn, struct model_file *file, struct model_slot *to)
{
	if (model_is_dir(file))
		file->former = file->slot[TIME_LAST] ?: to;
	file->slot[TIME_LAST] = to;
	if (to)
		slot_set(turn, to, file);
	if (model_is_dir(file) && turn->step->is_selected) {
		file->is_passed = true;
		file->slot[TIME_AFTER] = to;
	}
}

/* Records */

static int apply_intent(const struct turn *turn, struct model_slot *slot)
{
	struct model_file *file = model_file_new(turn->model, 0);

	if (!file)
		return -ENOMEM;
	slot_expect(turn, slot, NULL);
	file->is_born = file->is_added = turn->step->is_selected;
	file->is_unfinished = !history_step_is_whole(turn->step);
	file_move(turn, file, slot);
	return 0;
}

static struct model_file *dir_made(const struct turn *turn, struct model_file *unnumbered)
{
	struct model_file *dir = file_find(&turn->model->removed_folders, turn->head->offset, true);

	if (dir && !dir->slot[TIME_LAST])
		return dir;
	dir = unnumbered ?: model_file_new(turn->model, 0);
	if (dir) {
		dir->type = S_IFDIR;
		dir->is_born = turn->step->is_selected;
	}
	return dir;
}

static struct model_file *apply_add(const struct turn *turn, struct model_slot *slot)
{
	struct model_file *intended = unnumbered_at(slot), *file;

	file = S_ISDIR(turn->head->mode) ? dir_made(turn, intended) : file_by_number(turn, intended);
	if (!file)
		return NULL;
	if (!intended)
		slot_expect(turn, slot, NULL);
	if (model_is_dir(file)) {
		file->ino = turn->head->ino;
		file->is_changed |= turn->step->is_selected;
		file->is_unfinished |= !history_step_is_whole(turn->step);
	} else if (turn->head->flags & RECORD_IS_NEW) {
		file->is_born = turn->step->is_selected;
		file->is_made_by_undo = turn->step->name.flags & STEP_IS_UNDO;
	}
	/* A folder that is made again starts with another mode than it had. */
	if (model_is_dir(file))
		file->state[TIME_LAST].mode = 0;
	file->is_added |= turn->step->is_selected;
	file_touch(turn, file, true);
	file_move(turn, file, slot);
	return file;
}

static void loss_note(const struct turn *turn, struct model_slot *slot, struct model_file *file)
{
	/* Whatever takes its place was probably made from it. */
	slot->has_gap |= file->has_gap;
	slot->gap_by = slot->gap_by ?: file->has_gap ? file->changed_by : NULL;
	if (!(turn->head->flags & RECORD_IS_KEPT) || turn->head->links != 1 ||
	    (file->is_added && !file->has_gap))
		return;
	slot->taken = file;
	file->taken_state = record_state(turn->head);
	file->taken_edit = file->edit[TIME_LAST];
}

static void apply_remove(const struct turn *turn, struct model_slot *slot, struct model_file *file)
{
	struct table *removed = &turn->model->removed_folders;

	if (turn->step->is_selected && !model_is_dir(file))
		loss_note(turn, slot, file);
	if (turn->head->flags & RECORD_IS_REFRESH)
		turn->model->refreshed = model_original(file);
	slot_set(turn, slot, NULL);
	file_move(turn, file, NULL);
	if (turn->head->flags & RECORD_IS_KEPT) {
		file->kept_by = turn->head->links == 1 ? turn->step : NULL;
		file->kept_bytes = turn->head->size;
	}
	if (!model_is_dir(file))
		return;
	slot->removed = history_step_is_whole(turn->step) ? NULL : file;
	if (file->removed_us)
		table_remove(removed, &file->item);
	file->removed_us = turn->head->time_us ?: 1;
	table_add(removed, &file->item, file_hash(0, file->removed_us));
}

static bool slot_is_within(const struct model_slot *slot, const struct model_file *dir)
{
	for (; slot; slot = slot->dir->slot[TIME_LAST])
		if (slot->dir == dir)
			return true;
	return false;
}

static int apply_move(const struct turn *turn, struct model_slot *from, struct model_file *file,
		      const char *path)
{
	struct model_slot *to = path_walk(turn, path);
	struct model_file *other = to && turn->head->type == RECORD_EXCHANGE ? to->file[TIME_LAST] : NULL;

	if (!to)
		return -ENOMEM;
	if (to == from || slot_is_within(to, file) || (other && slot_is_within(from, other)))
		return -EBADMSG;
	if (!other)
		slot_expect(turn, to, NULL);
	if (other)
		file_move(turn, other, from);
	else
		slot_set(turn, from, NULL);
	file_move(turn, file, to);
	if (turn->model->refreshed)
		file->original = TAKE(turn->model->refreshed);
	return 0;
}

static void apply_before(const struct turn *turn, struct model_slot *slot, struct model_file *file)
{
	const struct history_step *step = turn->step;

	if (slot)
		slot_set(turn, slot, file);
	file->is_changed |= step->is_selected;
	if (!step->is_selected && !step->undone_by && !(step->name.flags & STEP_IS_UNDO))
		file->changed_by = step;
}

static int apply_edit(const struct turn *turn, struct model_file *file, off_t data_at)
{
	const struct record_head *head = turn->head;
	struct model_edit *edit = file ? malloc(sizeof(*edit)) : NULL;

	if (!edit)
		return file ? -ENOMEM : 0;
	*edit = (struct model_edit){ .older = file->edit[TIME_LAST],
				     .step = turn->step,
				     .type = head->type,
				     .has_sum = !(head->flags & RECORD_IS_CLONED),
				     .sum = head->data_sum,
				     .data_at = data_at,
				     .offset = head->offset,
				     .length = head->type == RECORD_HOLE ? head->size : head->data_size };
	file->edit[TIME_LAST] = edit;
	if (turn->step->is_selected) {
		file->edit[TIME_AFTER] = edit;
		file->is_broken[TIME_AFTER] = false;
	}
	return 0;
}

/* These follow a record that has introduced the file, unless that came before the first selected step. */
static int apply_to_known(const struct turn *turn, struct model_slot *slot, off_t data_at)
{
	struct model_file *file =
		slot ? slot->file[TIME_LAST] : file_find(&turn->model->file_table, turn->head->ino, false);

	if (turn->head->type != RECORD_AFTER)
		return apply_edit(turn, file, data_at);
	if (!file || !history_step_is_whole(turn->step))
		return 0;
	file->state[TIME_LAST] = record_state(turn->head);
	if (turn->step->is_selected)
		file->state[TIME_AFTER] = file->state[TIME_LAST];
	return 0;
}

static void secret_note(const struct model *model, struct model_file *file, const struct record *record)
{
	if (model->is_denied && !file->is_secret)
		file->is_secret = (record->path[0] && model->is_denied(model->data, record->path)) ||
				  (record->to[0] && model->is_denied(model->data, record->to));
}

int model_apply(struct model *model, const struct history_step *step, const struct record *record)
{
	const struct turn turn = { model, step, &record->head };
	struct model_slot *slot = record->path[0] ? path_walk(&turn, record->path) : NULL;
	enum record_type type = record->head.type;
	struct model_file *file;

	if (!slot && (record->path[0] || (type >= RECORD_INTENT && type <= RECORD_SEEN)))
		return record->path[0] ? -ENOMEM : -EBADMSG;
	if (type == RECORD_LABEL || type == RECORD_END)
		return 0;
	if (type == RECORD_INTENT)
		return apply_intent(&turn, slot);
	if (type > RECORD_BEFORE)
		return apply_to_known(&turn, slot, record->data_at);
	if (!(record->head.mode & S_IFMT))
		return -EBADMSG;
	file = type == RECORD_ADD ? apply_add(&turn, slot) : file_at(&turn, slot);
	if (!file)
		return -ENOMEM;
	secret_note(model, file, record);
	if (type != RECORD_ADD)
		file_touch(&turn, file, type != RECORD_BEFORE);

	if (type == RECORD_REMOVE)
		apply_remove(&turn, slot, file);
	else if (type == RECORD_MOVE || type == RECORD_EXCHANGE)
		return apply_move(&turn, slot, file, record->to);
	else if (type == RECORD_BEFORE)
		apply_before(&turn, slot, file);
	else if (type == RECORD_SEEN && !model_is_dir(file))
		slot_set(&turn, slot, file);
	return 0;
}
