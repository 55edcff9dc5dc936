/*
 * Gives each planned slot what it had. What goes is removed first, to make room in the quota. Then the
 * folders are put in place from the top, then the files, and last the folders get their attributes, from the
 * bottom.
 */
#include <fcntl.h>
#include <string.h>

#include "base/path.h"
#include "base/tree.h"
#include "fs/history/undo-plan.h"
#include "fs/volume/storage.h"

#define DEPTH_MAX (PATH_MAX / 2)

/* Returns the borrowed descriptor of its folder, for a change. */
static int slot_open(struct plan *plan, const struct model_slot *slot)
{
	plan->has_changed = true;
	return plan->request->progress(plan->request->data) ?: plan_open_dir(plan, slot->dir, S_IRWXU);
}

/* A descriptor of its own, for a call that takes two folders. */
static int slot_open_copy(struct plan *plan, const struct model_slot *slot)
{
	int fd = slot_open(plan, slot);

	return fd < 0 ? fd : errno_result(fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

static int restore_hint(struct plan *plan, uint64_t key)
{
	return plan_ask_view(plan, HISTORY_IOCTL_RESTORE, key);
}

static void slot_fill(struct model_slot *slot, struct model_file *file)
{
	slot->file[TIME_LAST] = file;
	file->slot[TIME_LAST] = slot;
}

static int file_move(struct plan *plan, struct model_file *file, struct model_slot *to)
{
	struct model_slot *from = file->slot[TIME_LAST];
	int r = model_is_dir(file) && from->dir != to->dir ? plan_open_dir(plan, file, S_IWUSR) : 0;
	AUTO(close) int from_fd = r < 0 ? r : slot_open_copy(plan, from);

	r = from_fd < 0 ? from_fd : slot_open(plan, to);
	if (r >= 0)
		r = storage_rename_to_new(from_fd, from->name, r, to->name);
	if (r < 0)
		return plan_fail(plan, r, "move", from);
	from->file[TIME_LAST] = NULL;
	slot_fill(to, file);
	return 0;
}

/* Whatever is still there is wanted elsewhere, or is a folder that may hold something which is. */
static int slot_clear(struct plan *plan, struct model_slot *slot)
{
	struct model_slot *aside;
	char name[64];

	if (!slot->file[TIME_LAST])
		return 0;
	snprintf(name, sizeof(name), ".workfs-undo-%s-%u", plan->request->id, ++plan->aside_count);
	aside = model_slot_get(&plan->model, slot->dir, name);
	slot->file[TIME_LAST]->slot[TIME_LAST] = slot;
	return aside ? file_move(plan, slot->file[TIME_LAST], aside) : plan_fail(plan, -ENOMEM, "move", slot);
}

static int files_remove(struct plan *plan)
{
	PLAN_EACH (slot, plan) {
		struct model_file *file = slot->file[TIME_BEFORE];

		if (file && !model_is_dir(file) && slot->file[TIME_LAST] == file) {
			file->target = slot;
			file->names--;
		}
	}
	PLAN_EACH (slot, plan) {
		struct model_file *file = slot->file[TIME_LAST];
		int r;

		if (!file || model_is_dir(file) || file == slot->file[TIME_BEFORE])
			continue;
		if (file->names > 0 && !(file->marks & MARK_MOVES)) {
			file->marks |= MARK_MOVES;
			file->slot[TIME_LAST] = slot;
			continue;
		}
		r = slot_open(plan, slot);
		if (r < 0 || (r = errno_result(unlinkat(r, slot->name, 0))) < 0)
			return plan_fail(plan, r, "remove", slot);
		slot->file[TIME_LAST] = NULL;
	}
	return 0;
}

static int dir_make(struct plan *plan, struct model_file *dir, struct model_slot *slot)
{
	int fd = slot_open(plan, slot), r = fd < 0 ? fd : restore_hint(plan, dir->removed_us);
	mode_t mode = dir->state[TIME_BEFORE].mode ?: 0755;

	if (r < 0 || (r = errno_result(mkdirat(fd, slot->name, (mode & ALLPERMS) | S_IRWXU))) < 0)
		return plan_fail(plan, r, "create", slot);
	plan->open_dir = plan->open_dir == dir ? NULL : plan->open_dir;
	dir->is_changed = true;
	slot_fill(slot, dir);
	return 0;
}

/* Its new parent is in place first, so it can't be moved into itself. */
// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static int dir_place(struct plan *plan, struct model_file *dir, int depth)
{
	struct model_slot *to = dir->target ?: dir->slot[TIME_LAST] ?: dir->former;
	int r = 0;

	if (!to || (dir->marks & MARK_PLACED))
		return 0;
	if ((dir->marks & MARK_PLACING) || depth > DEPTH_MAX)
		return plan_fail(plan, -ELOOP, "restore", to);
	dir->marks |= MARK_PLACING;
	if (dir_place(plan, to->dir, depth + 1) < 0)
		return plan->fault->code;
	if (!dir->target && plan_open_dir(plan, dir, 0) == -ENOENT)
		r = dir_make(plan, dir, to);
	else if (dir->target && dir->slot[TIME_LAST] != to)
		r = slot_clear(plan, to)
			    ?: dir->slot[TIME_LAST] ? file_move(plan, dir, to)
						    : dir_make(plan, dir, to);
	dir->marks |= MARK_PLACED;
	return r;
}

static int file_link(struct plan *plan, const struct model_slot *from, const struct model_slot *to)
{
	AUTO(close) int from_fd = slot_open_copy(plan, from);
	int fd = from_fd < 0 ? from_fd : slot_open(plan, to);

	return fd < 0 ? fd : errno_result(linkat(from_fd, from->name, fd, to->name, 0));
}

/* The view takes the file out of the history, whatever else the call says. */
static int file_restore(struct plan *plan, const struct model_file *file, const struct model_slot *slot)
{
	int fd = slot_open(plan, slot), r = fd < 0 ? fd : restore_hint(plan, file->ino);

	r = r
		    ?: errno_result(S_ISLNK(file->type) ? symlinkat(".", fd, slot->name)
							: mknodat(fd, slot->name, file->type | S_IRUSR, 0));
	if (r == 0 && file->kept_by) {
		struct history_step *step = &plan->steps.items[file->kept_by - plan->steps.items];

		step->restored = amount_add(step->restored, amount_of(file->type, file->kept_bytes));
	}
	return r;
}

/* A file that lives on under a name which it didn't have then is left to that name, and copied. */
static int file_bring(struct plan *plan, struct model_file *file, struct model_slot *slot)
{
	struct stat st;
	enum source source = content_locate(&plan->reader, file, &st);
	bool had_other_names = file->state[TIME_BEFORE].links > file->names && !(file->marks & MARK_COPIED);
	int r;

	if (source == SOURCE_KEPT && (st.st_nlink == 0 || had_other_names))
		return file_restore(plan, file, slot);
	if (source == SOURCE_TREE && had_other_names)
		return file_link(plan, file->slot[TIME_LAST], slot);
	if (source == SOURCE_NONE && !content_is_whole(file, TIME_BEFORE))
		return -ESTALE;
	r = slot_open(plan, slot);
	return r < 0 ? r : plan_copy_file(plan, slot, source);
}

static int file_place(struct plan *plan, struct model_slot *slot)
{
	struct model_file *file = slot->file[TIME_BEFORE];
	int r = 0;

	if (slot->file[TIME_LAST] != file) {
		if (dir_place(plan, slot->dir, 0) < 0 || slot_clear(plan, slot) < 0)
			return plan->fault->code;
		if (file->marks & MARK_MOVES)
			r = file_move(plan, file, slot);
		else
			r = file->target ? file_link(plan, file->target, slot) : file_bring(plan, file, slot);
		file->marks &= ~MARK_MOVES;
		slot->file[TIME_LAST] = file;
		file->target = slot;
	}
	if (r == 0 && !(file->marks & MARK_FINISHED))
		r = plan->request->progress(plan->request->data) ?: plan_finish_file(plan, slot);
	file->marks |= MARK_FINISHED;
	return r < 0 ? plan_fail(plan, r, "restore", slot) : 0;
}

struct ranked {
	struct model_file *dir;
	size_t depth;
};

static int ranked_compare(const void *left, const void *right)
{
	const struct ranked *one = left, *other = right;

	return (one->depth < other->depth) - (one->depth > other->depth);
}

/* Visits the folders that are there and that is_wanted accepts, the deepest first. */
static int dirs_visit(struct plan *plan, bool (*is_wanted)(const struct model_file *dir),
		      int (*visit)(struct plan *plan, struct model_file *dir))
{
	AUTO(buffer_clear) struct buffer list = { 0 };
	struct ranked *ranked;
	size_t count;
	int r = 0;

	LIST_EACH (dir, &plan->model.files, struct model_file, link) {
		struct ranked item = { dir, 0 };

		if (!model_is_dir(dir) || !dir->slot[TIME_LAST] || !is_wanted(dir))
			continue;
		for (const struct model_slot *slot = dir->slot[TIME_LAST]; slot && item.depth < DEPTH_MAX;
		     slot = slot->dir->slot[TIME_LAST])
			item.depth++;
		if (buffer_append(&list, &item, sizeof(item)) < 0)
			return fault_set(plan->fault, -ENOMEM, "list the folders");
	}
	ranked = (struct ranked *)(void *)list.data;
	count = buffer_size(&list) / sizeof(*ranked);
	if (count > 1)
		qsort(ranked, count, sizeof(*ranked), ranked_compare);
	for (size_t i = 0; r == 0 && i < count; i++)
		r = plan->request->progress(plan->request->data) ?: visit(plan, ranked[i].dir);
	return r;
}

static bool dir_is_doomed(const struct model_file *dir)
{
	return dir->marks & MARK_DOOMED;
}

static int dir_remove(struct plan *plan, struct model_file *dir)
{
	struct model_slot *slot = dir->slot[TIME_LAST];
	int fd = slot_open(plan, slot),
	    r = fd < 0 ? fd : errno_result(unlinkat(fd, slot->name, AT_REMOVEDIR));
	struct fault inner;

	if (r == -ENOTEMPTY)
		r = tree_remove(fd, slot->name, &inner);
	if (r < 0 && r != -ENOENT)
		return plan_fail(plan, r, "remove", slot);
	slot->file[TIME_LAST] = NULL;
	dir->slot[TIME_LAST] = NULL;
	dir->former = slot;
	return 0;
}

static bool dir_has_attributes(const struct model_file *dir)
{
	return (dir->is_selected && !dir->is_born) || (dir->marks & MARK_UNLOCKED);
}

/* Its time stays new if later steps have changed its entries. */
static bool dir_is_as_before(const struct model_file *dir)
{
	for (const struct model_slot *slot = dir->children; slot; slot = slot->sibling)
		if (!slot->is_planned && slot->file[TIME_LAST] != slot->file[TIME_BEFORE])
			return false;
	return !dir->changed_by || dir->is_changed;
}

static int dir_reach(struct plan *plan, struct model_file *dir)
{
	plan_open_dir(plan, dir, 0);
	return 0;
}

static int dir_finish(struct plan *plan, struct model_file *dir)
{
	int fd = plan_open_dir(plan, dir, dir->is_changed ? S_IRWXU : 0), r = fd < 0 ? fd : 0;
	struct stat st = { 0 };

	/* Unless a step changed its mode, it keeps the one that it has. */
	if (r == 0 && (!dir->is_changed || !dir->state[TIME_BEFORE].mode)) {
		r = errno_result(fstat(fd, &st));
		dir->state[TIME_BEFORE].mode =
			S_IFDIR | (dir->marks & MARK_UNLOCKED ? dir->names : st.st_mode);
	}
	if (r == 0)
		r = plan_set_attributes(plan, dir, fd, dir->is_selected && dir_is_as_before(dir));
	/* A rule against writing to it need not cover what is in it. */
	if (r == -ENOENT || ((r == -EACCES || r == -EPERM) && !dir->is_changed))
		return 0;
	return r < 0 ? plan_fail(plan, r, "restore", dir->slot[TIME_LAST]) : 0;
}

int plan_apply(struct plan *plan)
{
	/* So that it is a step, and its own steps count as undone, even if it finds nothing to change. */
	int r = restore_hint(plan, 0);

	plan->has_changed = true;
	if (r < 0)
		return fault_set(plan->fault, r, "begin the undo");
	if (files_remove(plan) < 0)
		return plan->fault->code;
	PLAN_EACH (slot, plan)
		if (model_is_dir(slot->file[TIME_BEFORE]) && dir_place(plan, slot->file[TIME_BEFORE], 0) < 0)
			return plan->fault->code;
	PLAN_EACH (slot, plan)
		if (slot->file[TIME_BEFORE] && !model_is_dir(slot->file[TIME_BEFORE]) &&
		    file_place(plan, slot) < 0)
			return plan->fault->code;
	if (dirs_visit(plan, dir_is_doomed, dir_remove) < 0 ||
	    (geteuid() != 0 && dirs_visit(plan, dir_has_attributes, dir_reach) < 0))
		return plan->fault->code;
	return dirs_visit(plan, dir_has_attributes, dir_finish);
}
