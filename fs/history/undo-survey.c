/* Before anything is changed: whether each name is as the steps left it. */
#include <fcntl.h>
#include <string.h>

#include "base/dir.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/history/prune.h"
#include "fs/history/undo-plan.h"

#define PATHS_LISTED_MAX 1000
#define ROOM_BYTES 32768
#define ROOM_BYTES_PER_SLOT 512

static const struct history_step *slot_culprit(const struct model_slot *slot)
{
	const struct model_file *after = slot->file[TIME_AFTER];

	if (slot->gap_by)
		return slot->gap_by;
	if (after && after->changed_by)
		return after->changed_by;
	if (slot->file[TIME_BEFORE] && slot->file[TIME_BEFORE]->changed_by)
		return slot->file[TIME_BEFORE]->changed_by;
	for (int depth = 0; slot && depth < PATH_MAX; depth++, slot = slot->dir->slot[TIME_AFTER])
		if (slot->changed_by && slot->file[TIME_LAST] != slot->file[TIME_AFTER])
			return slot->edited_by;
	return NULL;
}

/* How much of plan->path is the git directory that the slot is in, or 0. */
static size_t slot_git_prefix(struct plan *plan, const struct model_slot *slot)
{
	return model_path(slot, TIME_LAST, plan->path) < 0
		       ? 0
		       : history_git_prefix(plan->steps.context->id, plan->path);
}

static bool file_is_written(struct plan *plan, const struct stat *st)
{
	return plan->has_writers && S_ISREG(st->st_mode) &&
	       plan_ask_view(plan, HISTORY_IOCTL_IS_WRITTEN, st->st_ino) > 0;
}

static void conflict_add(struct plan *plan, const struct model_slot *slot, bool is_open)
{
	const struct history_step *step = slot_culprit(slot);
	size_t at = slot_git_prefix(plan, slot) ? plan->conflict_count : plan->plain_conflict_count++;

	plan->conflict_count++;
	if (step && step < plan->first)
		plan->earlier_culprit = step;
	if (step && step->is_running)
		plan->running_culprit = step;
	if (at >= PATHS_LISTED_MAX)
		return;
	json_array_insert_new(plan->conflicts, at,
			      json_pack("{s:o, s:s?, s:o*}", "path",
					jsonx_string(plan_path(plan, slot, TIME_AFTER)), "step",
					step ? step->name.id : NULL, "open", is_open ? json_true() : NULL));
	json_array_remove(plan->conflicts, PATHS_LISTED_MAX);
}

/* A mode of 0 if nothing is there. Returns 1 if that is because a direct writer has taken its folder. */
static int slot_stat(struct plan *plan, const struct model_slot *slot, struct stat *ret)
{
	int r = model_path(slot, TIME_LAST, plan->path);

	*ret = (struct stat){ 0 };
	for (const struct model_slot *above = slot; r == 0 && above; above = above->dir->slot[TIME_LAST])
		if (above->dir->former && !above->dir->slot[TIME_LAST])
			return 0;
	r = r ?: plan_open_dir(plan, slot->dir, S_IXUSR);
	if (r == -ENOENT)
		return 1;
	if (r >= 0)
		r = errno_result(fstatat(r, slot->name, ret, AT_SYMLINK_NOFOLLOW));
	return r < 0 && r != -ENOENT ? plan_fail(plan, r, "examine", slot) : 0;
}

static bool file_is(const struct model_file *file, const struct stat *st)
{
	return file && st->st_mode && file->ino == st->st_ino && file->type == (st->st_mode & S_IFMT);
}

static void slot_occupy(struct model_slot *slot, struct model_file *file)
{
	struct model_file *had = slot->file[TIME_LAST];

	if (had && had->slot[TIME_LAST] == slot) {
		had->slot[TIME_LAST] = NULL;
		had->former = slot;
	}
	if (model_is_dir(file) && file->slot[TIME_LAST])
		file->slot[TIME_LAST]->file[TIME_LAST] = NULL;
	slot->file[TIME_LAST] = file;
	if (file)
		file->slot[TIME_LAST] = slot;
}

static bool slot_is_private(struct plan *plan, const struct model_slot *slot)
{
	return slot_git_prefix(plan, slot) && !path_beneath(plan->path, plan->steps.context->id);
}

static bool slot_has_lost_worktree(struct plan *plan, const struct model_slot *slot)
{
	if (!slot_is_private(plan, slot))
		return false;
	plan->path[slot_git_prefix(plan, slot)] = 0;
	return faccessat(plan->request->root_fd, plan->path, F_OK, 0) < 0 && errno == ENOENT;
}

static bool slot_has_moved(struct plan *plan, const struct model_slot *slot)
{
	char then[PATH_MAX];

	return model_path(slot, TIME_AFTER, then) == 0 && model_path(slot, TIME_LAST, plan->path) == 0 &&
	       strcmp(then, plan->path) != 0;
}

/* All that can be told of a step that was cut short is whether the name has gone to a file that it never had.
 */
static bool unsure_slot_conflicts(const struct model *model, const struct model_slot *slot,
				  const struct stat *st)
{
	const struct model_file *after = slot->file[TIME_AFTER];

	if (slot->changed_by && model_original(slot->file[TIME_LAST]) != model_original(after))
		return true;
	return st->st_mode && !S_ISDIR(st->st_mode) && !slot->dir->is_born && after && after->ino &&
	       !slot->dir->is_unfinished && !model_file_find(model, st->st_ino);
}

static bool slot_conflicts(struct plan *plan, const struct model_slot *slot, const struct stat *st)
{
	const struct model_file *after = slot->file[TIME_AFTER], *last = slot->file[TIME_LAST];
	struct file_state now = file_state_of(st);

	if (slot->has_gap || (after && (after->has_gap || after->changed_by)) ||
	    (!slot->is_unsure && slot_has_moved(plan, slot)))
		return true;
	if (slot->is_unsure)
		return unsure_slot_conflicts(&plan->model, slot, st);
	/* In private git state, only a repair puts back what a job has removed. */
	if (!after && !slot->changed_by && slot_is_private(plan, slot))
		return false;
	if (!after || !st->st_mode)
		return after || st->st_mode;
	if (model_is_dir(after))
		return !S_ISDIR(st->st_mode) || last != after || (after->ino && after->ino != st->st_ino) ||
		       (after->is_changed && after->state[TIME_AFTER].mode &&
			!file_state_equal(&after->state[TIME_AFTER], &now));
	/* The view itself adjusts the time of an index that trusted git shares. */
	if (strcmp(slot->name, "index") == 0 && slot_git_prefix(plan, slot) &&
	    model_original(last) == model_original(after))
		return !file_is(last, st);
	if (!file_is(after, st) && !(file_is(last, st) && last->is_made_by_undo))
		return true;
	return after->state[TIME_AFTER].mode && !file_state_equal(&after->state[TIME_AFTER], &now);
}

/* Makes the model agree with what is there. A folder that has been made anew stands in for the old one. */
static int slot_learn(struct plan *plan, struct model_slot *slot, const struct stat *st)
{
	struct model_file *before = slot->file[TIME_BEFORE], *file = slot->file[TIME_LAST];
	struct model_file *known =
		slot->is_unsure || file_is(before, st) ? model_file_find(&plan->model, st->st_ino) : NULL;

	if (!st->st_mode) {
		file = NULL;
	} else if (S_ISDIR(st->st_mode) && model_is_dir(before) && !before->slot[TIME_LAST] &&
		   !(file && (file->is_passed || file->target))) {
		file = before;
	} else if (!S_ISDIR(st->st_mode) && file_is(known, st)) {
		file = known;
	} else if (file && !file->type) {
		file->type = st->st_mode & S_IFMT;
		file->former = slot;
	} else if (S_ISDIR(st->st_mode) ? !model_is_dir(file) : !file_is(file, st)) {
		file = model_file_new(&plan->model, st->st_mode);
		if (!file)
			return plan_fail(plan, -ENOMEM, "examine", slot);
		file->former = slot;
	}
	if (file != slot->file[TIME_LAST])
		slot_occupy(slot, file);
	if (file)
		file->slot[TIME_LAST] = slot;
	if (model_is_dir(file) && !file->target)
		file->marks |= MARK_DOOMED;
	return 0;
}

/* Scratch and HOME have no records of their names. Only a file there that has other names is put right. */
static bool slot_is_covered(struct plan *plan, const struct model_slot *slot)
{
	return model_path(slot, TIME_LAST, plan->path) < 0 ||
	       history_covers(plan->steps.context->id, plan->path);
}

static int slot_survey(struct plan *plan, struct model_slot *slot)
{
	struct stat st = { 0 };
	int r = plan->request->progress(plan->request->data) ?: slot_stat(plan, slot, &st);
	bool is_open;

	if (r < 0)
		return r;
	if (!st.st_mode && slot_has_lost_worktree(plan, slot)) {
		slot->is_planned = false;
		return 0;
	}
	if (!slot_is_covered(plan, slot) &&
	    (!file_is(slot->file[TIME_BEFORE], &st) || slot->file[TIME_BEFORE]->slot[TIME_BEFORE])) {
		slot->is_planned = false;
		return 0;
	}
	is_open = file_is_written(plan, &st);
	slot->has_gap = is_open || (r > 0 && !slot->is_unsure) || slot_conflicts(plan, slot, &st);
	slot->is_planned = !slot->has_gap || !model_slot_is_refreshed(slot);
	if (!slot->is_planned)
		return 0;
	if (slot->has_gap)
		conflict_add(plan, slot, is_open);
	return slot_learn(plan, slot, &st);
}

/* What is in a folder that goes would go with it. */
static int doomed_check(struct plan *plan, struct model_file *dir)
{
	int r = plan_open_dir(plan, dir, S_IRUSR | S_IXUSR);
	AUTO(closedir) DIR *stream = r < 0 ? NULL : dir_open(r);
	struct dirent *entry;

	if (!stream)
		return plan_fail(plan, r < 0 ? r : -errno, "list", dir->slot[TIME_LAST]);
	while ((r = dir_next(stream, &entry)) > 0) {
		const struct model_slot *slot = model_slot_get(&plan->model, dir, entry->d_name);

		if (!slot)
			return plan_fail(plan, -ENOMEM, "list", dir->slot[TIME_LAST]);
		if (!slot->is_planned && (!dir->is_unfinished || (slot->changed_by && slot->file[TIME_LAST])))
			conflict_add(plan, slot, false);
	}
	return r < 0 ? plan_fail(plan, r, "list", dir->slot[TIME_LAST]) : 0;
}

/* Putting it back as it was would change it under its other names too. */
static bool file_is_changed_elsewhere(const struct model_file *file, const struct stat *st)
{
	struct file_state now = file_state_of(st);

	return st->st_nlink > 0 && file->state[TIME_BEFORE].links > 1 &&
	       (file->changed_by ||
		(file->state[TIME_AFTER].mode && !file_state_equal(&file->state[TIME_AFTER], &now)));
}

/* Whether what a slot is to get back can be had, and is as the last step left it. */
static void source_check(struct plan *plan, struct model_slot *slot)
{
	struct model_file *file = slot->file[TIME_BEFORE];
	bool is_whole = content_is_whole(file, TIME_BEFORE), conflicts = false;
	struct stat st = { 0 };
	enum source source =
		slot->file[TIME_LAST] == file ? SOURCE_TREE : content_locate(&plan->reader, file, &st);
	struct file_state now = file_state_of(&st);
	bool is_open = file_is_written(plan, &st);
	/* A program that had it open has gone on writing to it since it was removed, or still may. */
	bool is_in_use = source == SOURCE_KEPT && st.st_nlink == 0 && (is_open || file->changed_by);

	file->names++;
	if (is_in_use && !file->is_changed) {
		file->marks |= MARK_FINISHED;
	} else if (is_in_use) {
		conflicts = true;
	} else if (source == SOURCE_NONE && !is_whole) {
		slot->is_planned = false;
		conflicts = slot->is_selected;
		if (conflicts && json_array_size(plan->skipped) < PATHS_LISTED_MAX)
			json_array_append_new(plan->skipped,
					      jsonx_string(plan_path(plan, slot, TIME_BEFORE)));
	} else if (source != SOURCE_NONE && file_is_changed_elsewhere(file, &st)) {
		file->marks |= MARK_COPIED;
		conflicts = !(source == SOURCE_TREE && file->slot[TIME_LAST]->has_gap);
	} else if (!is_whole) {
		conflicts = file->is_broken[TIME_BEFORE] ||
			    (source == SOURCE_KEPT && st.st_nlink > 0 && file->state[TIME_LAST].mode &&
			     !file_state_equal(&file->state[TIME_LAST], &now));
	}
	conflicts |= is_open && !is_in_use && file->state[TIME_BEFORE].links > 1;
	if (conflicts && !slot->has_gap)
		conflict_add(plan, slot, is_open);
}

/* The view would refuse too, but only half way through. It can't know where a kept file has been. */
static int rules_check(struct plan *plan, const struct model_slot *slot)
{
	const struct model_file *before = slot->file[TIME_BEFORE], *now = slot->file[TIME_LAST];
	unsigned denied = 0, wanted = (before ? DENY_WRITE : 0) | (now && now != before ? DENY_DELETE : 0);

	if (model_path(slot, before ? TIME_BEFORE : TIME_LAST, plan->path) == 0)
		denied = rules_denied(plan->request->rules, plan->path);
	if (!(denied & wanted) && !(before && before != now && before->is_secret && !(denied & DENY_READ)))
		return 0;
	return fault_say(plan->fault, -EACCES, "a file rule forbids %s \"%.600s\", so nothing was undone",
			 before ? "restoring" : "removing", plan_path(plan, slot, TIME_BEFORE));
}

/* The view keeps no link to a file of which it knows another name. */
static void other_names_show(struct plan *plan)
{
	LIST_EACH (slot, &plan->model.slots, struct model_slot, link) {
		const struct model_file *file = slot->file[TIME_LAST];
		int fd = slot->is_selected && !slot->is_planned && file && !model_is_dir(file)
				 ? plan_open_dir(plan, slot->dir, 0)
				 : -1;

		if (fd >= 0)
			faccessat(fd, slot->name, F_OK, AT_SYMLINK_NOFOLLOW);
	}
}

int plan_survey(struct plan *plan)
{
	plan->has_writers = plan_ask_view(plan, HISTORY_IOCTL_IS_WRITTEN, 0) > 0;
	/* Folders come first, since they decide where the rest is. */
	for (int pass = 0; pass < 2; pass++) {
		PLAN_EACH (slot, plan) {
			bool has_dir =
				model_is_dir(slot->file[TIME_BEFORE]) || model_is_dir(slot->file[TIME_AFTER]);

			if (has_dir == (pass == 0) && slot_survey(plan, slot) < 0)
				return plan->fault->code;
		}
	}
	LIST_EACH (dir, &plan->model.files, struct model_file, link)
		if ((dir->marks & MARK_DOOMED) && dir->is_born && dir->slot[TIME_LAST] &&
		    doomed_check(plan, dir) < 0)
			return plan->fault->code;
	PLAN_EACH (slot, plan) {
		if (plan->request->progress(plan->request->data) < 0 ||
		    (plan->request->rules && rules_check(plan, slot) < 0))
			return plan->fault->code;
		if (slot->file[TIME_BEFORE] && !model_is_dir(slot->file[TIME_BEFORE]))
			source_check(plan, slot);
	}
	other_names_show(plan);
	return 0;
}

/* What it writes or cuts off is recorded too, and rolling it back would need as much again. */
int plan_check_room(struct plan *plan)
{
	int64_t free_bytes =
		history_volume_room(plan->steps.context->state_fd, (struct amount){ 0 }, 0).free.bytes;
	int64_t need = ROOM_BYTES;

	PLAN_EACH (slot, plan) {
		const struct model_file *file = slot->file[TIME_BEFORE];

		need = amount_clamp(need + ROOM_BYTES_PER_SLOT);
		if (!file || !S_ISREG(file->type))
			continue;
		need = amount_clamp(
			need + amount_clamp(file->state[TIME_LAST].size - file->state[TIME_BEFORE].size));
		for (const struct model_edit *edit = file->edit[TIME_LAST]; edit != file->edit[TIME_BEFORE];
		     edit = edit->older)
			need = amount_clamp(need + (edit->type == RECORD_BYTES ? edit->length : 0));
	}
	if (need <= free_bytes / 2)
		return 0;
	fault_say(plan->fault, -ENOSPC,
		  "the undo needs %lld KiB on the volume, which has %lld KiB free, so nothing was undone",
		  (long long)need / 512, (long long)free_bytes / 1024);
	return fault_remedy(plan->fault, "make room there first");
}
