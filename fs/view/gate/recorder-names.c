/* Records the making, removing and moving of names. A NULL path in a note is in scratch or HOME. */
#include <fcntl.h>
#include <string.h>

#include "base/path.h"
#include "fs/view/gate/git-index.h"
#include "fs/view/gate/recorder.h"

#define SURVIVOR_TRIES 4

/* One that is voided if the change fails. */
static int intent_record(struct recording *recording, struct record_head *head, const char *path,
			 const char *to, const char *data)
{
	struct note *note = &recording->change->note;
	off_t at;
	int r = step_record(recording->step, head, path, to, data, &at);

	if (r == 0 && !note->has_left && note->record_count < COUNT_OF(note->records))
		note->records[note->record_count++] = at;
	return r;
}

/* Notes the folder's time before the step first changes it. Returns 1 if the step made the folder. */
static int parent_see(struct recording *recording, struct inode *dir, const char *path)
{
	struct touch *touch =
		touch_take(recording->step, identity_number(recording->view, &dir->identity), true);
	AUTO(free) char *dir_path = NULL;
	AUTO(pin_put) struct pin *pin = NULL;
	struct record_head head;
	struct backing backing;
	int r;

	if (!touch || touch->is_new || touch->is_seen)
		return touch ? touch->is_new : -ENOMEM;
	dir_path = path ? strndup(path, (strrchr(path, '/') ?: path) - path) : NULL;
	r = dir_path ? resolve_dir(recording->view, dir, &pin) : -ENOMEM;
	r = r ?: backing_stat_changed(recording->view, pin->fd, "", &backing);
	if (r < 0)
		return r;
	head = record_head_of(RECORD_SEEN, &backing);
	r = step_record(recording->step, &head, dir_path, NULL, NULL, NULL);
	touch->is_seen = r == 0;
	return r;
}

static int dir_save_xattrs(struct recording *recording, int dir_fd, const char *stored,
			   const struct backing *dir, const char *path)
{
	AUTO(close) int fd = open_beneath(dir_fd, stored, O_PATH | O_DIRECTORY, 0);

	return fd < 0 ? fd : recorder_save_xattrs(recording, fd, dir, path);
}

/* The malloc'd path from the volume's root, by which anyone can tell after a crash whether a name has gone.
 */
static char *path_on_volume(struct recording *recording, int dir_fd, const char *stored)
{
	AUTO(free) char *top = calloc(2, PATH_MAX);
	const char *beneath;

	if (!top || readlink(FD_PATH(recording->view->volume->fd), top, PATH_MAX - 1) < 0 ||
	    readlink(FD_PATH(dir_fd), top + PATH_MAX, PATH_MAX - 1) < 0)
		return NULL;
	beneath = path_beneath(top + PATH_MAX, top);
	return beneath ? path_join(beneath, stored) : NULL;
}

/* The path of another covered name that the file is known to have, or NULL. */
static char *survivor_find(struct recording *recording, struct inode *dir, const char *name)
{
	struct view *view = recording->view;
	struct inode *inode = inodes_find(view->inodes, dir, name);
	struct inode_name other;
	char *path = NULL;

	for (size_t i = 0;
	     inode && !path && i < SURVIVOR_TRIES && inodes_name(view->inodes, inode, i, &other); i++) {
		if ((other.dir != dir || strcmp(other.text, name) != 0) &&
		    inodes_path(view->inodes, other.dir, other.text, &path) == 0 &&
		    (!history_covers(view->context->id, path) || !resolve_matches(view, &other, inode)))
			free(TAKE(path));
		inodes_put(view->inodes, other.dir);
	}
	if (inode)
		inodes_put(view->inodes, inode);
	return path;
}

/* A file that lives on under a known name needs no link in the history, which direct readers would count. */
static int name_remove(struct recording *recording, struct inode *dir, const char *name,
		       const struct backing *file, const char *path)
{
	const struct change *change = recording->change;
	bool may_survive = !S_ISDIR(file->st.st_mode) && file->st.st_nlink > 1;
	const struct touch *touch = touch_find(recording->step, file->number);
	AUTO(free)
	char *survivor =
		may_survive && !(touch && touch->is_new) ? survivor_find(recording, dir, name) : NULL;
	struct record_head seen = record_head_of(RECORD_SEEN, file);
	int r;

	recording->survives = survivor;
	r = recorder_remove(recording, change->lost_dir_fd, change->lost_name, file, path);
	return r < 0 || !survivor ? r : step_record(recording->step, &seen, survivor, NULL, NULL, NULL);
}

int recorder_remove(struct recording *recording, int dir_fd, const char *stored, const struct backing *file,
		    const char *path)
{
	struct record_head head = record_head_of(RECORD_REMOVE, file),
			   seen = record_head_of(RECORD_SEEN, file);
	struct note *note = &recording->change->note;
	bool is_dir = S_ISDIR(file->st.st_mode);
	struct touch *touch = touch_take(recording->step, file->number, is_dir);
	AUTO(free) char *source = NULL;
	int r = 0;

	if (!touch)
		return -ENOMEM;
	/* The view itself adjusts the time of git's index. */
	note->follows_others = strcmp(stored, GIT_INDEX_NAME) != 0 && touch_renew(touch, file);
	note->keeps = !touch->is_new && !is_dir && !recording->survives;
	note->new_names -= touch->is_new;
	note->changes_old |= !touch->is_new && !note->is_refresh;
	recording->must_write |= !touch->is_new;
	head.flags = (note->keeps ? RECORD_IS_KEPT : 0) | (note->is_refresh ? RECORD_IS_REFRESH : 0) |
		     (note->follows_others ? RECORD_FOLLOWS_OTHERS : 0);
	/* After a crash, an undo would not look for what the step made and is said to have removed. */
	head.is_void = note->is_provisional = recording->change->is_put_off && touch->is_new;
	if (is_dir && !touch->is_new)
		r = step_record(recording->step, &seen, path, NULL, NULL, NULL)
			    ?: dir_save_xattrs(recording, dir_fd, stored, file, path);
	/* The volume has git's state under other paths than the view shows. */
	if (path && history_git_prefix(recording->view->context->id, path))
		source = path_on_volume(recording, dir_fd, stored);
	head.data_size = source ? strlen(source) : 0;
	return r ?: intent_record(recording, &head, path, NULL, source);
}

int recorder_add(struct recording *recording, const struct backing *file, const char *path, bool is_new)
{
	struct record_head head = record_head_of(RECORD_ADD, file);
	const struct change *change = recording->change;
	struct note *note = &recording->change->note;
	struct touch *touch;

	if (is_new)
		touch_forget(file->number);
	touch = touch_take(recording->step, file->number, S_ISDIR(file->st.st_mode));
	if (!touch)
		return -ENOMEM;
	touch->is_new |= is_new;
	touch->is_hidden = false;
	if (is_new)
		touch_stamp(touch, file);
	note->new_names += touch->is_new;
	note->changes_old |= !touch->is_new;
	head.flags = is_new ? RECORD_IS_NEW : change->restores ? RECORD_IS_RESTORED : 0;
	head.offset = S_ISDIR(file->st.st_mode) ? amount_clamp((int64_t)change->restores) : 0;
	return intent_record(recording, &head, path, NULL, NULL);
}

/* In a folder that the step made, whatever a crash leaves is known to be the step's. */
static int creation_announce(struct recording *recording, struct inode *dir, const char *path)
{
	struct record_head head = { .type = RECORD_INTENT };
	int r = parent_see(recording, dir, path);

	recording->must_write |= r == 0;
	return r == 0 ? intent_record(recording, &head, path, NULL, NULL) : r < 0 ? r : 0;
}

/* The file may be changed through the new name, which then goes again. An undo must know one that stays. */
static int link_source_see(struct recording *recording, const struct backing *file)
{
	const struct touch *touch = touch_take(recording->step, file->number, false);
	struct record_head head = record_head_of(RECORD_SEEN, file);
	struct view *view = recording->view;
	AUTO(free) char *path = NULL;
	struct inode_name name;
	int r;

	if (!touch)
		return -ENOMEM;
	if (touch->is_new || !inodes_name(view->inodes, recording->change->inode, 0, &name))
		return 0;
	r = inodes_path(view->inodes, name.dir, name.text, &path);
	inodes_put(view->inodes, name.dir);
	if (r < 0 || !history_covers(view->context->id, path))
		return 0;
	return step_record(recording->step, &head, path, NULL, NULL, NULL);
}

static int link_record(struct recording *recording)
{
	struct change *change = recording->change;
	int r = parent_see(recording, change->dir, change->note.path);
	struct backing file;

	recording->must_write |= r == 0;
	if (r >= 0 && change->file)
		return recorder_add(recording, change->file, change->note.path, false);
	if (r >= 0)
		r = backing_stat_changed(recording->view, change->fd, "", &file);
	return r ?: link_source_see(recording, &file) ?: recorder_add(recording, &file, change->note.path, false);
}

/* "git status" replaces the index, and should neither be a step nor stand in the way of an undo. */
static bool move_is_refresh(struct recording *recording)
{
	const struct change *change = recording->change;
	const struct touch *old = touch_find(recording->step, change->other->number);
	const struct touch *new = touch_find(recording->step, change->file->number);

	return strcmp(change->to_name, GIT_INDEX_NAME) == 0 &&
	       strcmp(change->name, GIT_INDEX_NAME ".lock") == 0 && change->dir == change->to_dir &&
	       new &&new->is_new && !(old && old->is_new) &&
	       change->file->st.st_size == change->other->st.st_size &&history_git_prefix(
						   recording->view->context->id, change->note.to) &&
	       git_index_is_refreshed(change->lost_dir_fd);
}

static int target_remove(struct recording *recording)
{
	struct change *change = recording->change;
	int r;

	if (!change->lost)
		return 0;
	change->note.is_refresh = change->note.path && move_is_refresh(recording);
	r = name_remove(recording, change->to_dir, change->to_name, change->other, change->note.to);
	if (r < 0 || !change->note.keeps)
		return r;
	return step_write(recording->step)
		       ?: recorder_keep(recording, change->lost_dir_fd, change->lost_name, change->other);
}

static char *source_on_volume(struct recording *recording)
{
	const struct change *change = recording->change;
	AUTO(pin_put) struct pin *dir = NULL;

	if (resolve_dir(recording->view, change->dir, &dir) < 0)
		return NULL;
	return path_on_volume(recording, dir->fd, place_stored_name(&change->dir->place, change->name));
}

static int move_record(struct recording *recording, bool is_to_new_dir)
{
	struct change *change = recording->change;
	bool exchanges = change->kind == CHANGE_EXCHANGE, is_dir = S_ISDIR(change->mode);
	struct record_head head = record_head_of(exchanges ? RECORD_EXCHANGE : RECORD_MOVE, change->file);
	const struct touch *touch = touch_take(recording->step, change->file->number, is_dir);
	AUTO(free) char *source = NULL;
	int r;

	if (!touch ||
	    (exchanges && !touch_take(recording->step, change->other->number, S_ISDIR(change->to_mode))))
		return -ENOMEM;
	change->note.changes_old |= exchanges || !touch->is_new;
	recording->must_write |= exchanges || is_dir || !touch->is_new || !is_to_new_dir;
	if (exchanges) {
		struct record_head seen = record_head_of(RECORD_SEEN, change->other);

		r = step_record(recording->step, &seen, change->note.to, NULL, NULL, NULL);
	} else {
		r = target_remove(recording);
	}
	source = r == 0 && recording->must_write ? source_on_volume(recording) : NULL;
	head.data_size = source ? strlen(source) : 0;
	return r ?: intent_record(recording, &head, change->note.path, change->note.to, source);
}

/* Across the edge of what is covered, a move is a removal or a creation, and an exchange is both. */
static int rename_record(struct recording *recording)
{
	struct change *change = recording->change;
	struct note *note = &change->note;
	struct inode *dir = note->path ? change->dir : change->to_dir;
	const char *path = note->path ?: note->to;
	int r = parent_see(recording, dir, path);

	if (r >= 0 && note->path && note->to && (r = parent_see(recording, change->to_dir, note->to)) >= 0)
		return move_record(recording, r);
	if (r < 0)
		return r;
	note->has_left = note->path || change->kind == CHANGE_EXCHANGE;
	r = note->has_left
		    ? recorder_remove_tree(recording, dir, note->path ? change->name : change->to_name, path)
		    : target_remove(recording);
	if (r == 0 && (note->to || change->kind == CHANGE_EXCHANGE))
		r = creation_announce(recording, dir, path);
	return r;
}

/* Then the volume does nothing. */
static bool is_between_own_names(const struct change *change)
{
	return change->other && identity_equal(&change->other->identity, &change->file->identity);
}

int recorder_before_names(struct recording *recording)
{
	struct change *change = recording->change;
	int r;

	if (change->to_dir)
		return is_between_own_names(change) ? 0 : rename_record(recording);
	if (change->kind == CHANGE_LINK || (change->kind == CHANGE_CREATE && change->file))
		return link_record(recording);
	if (change->kind == CHANGE_CREATE)
		return creation_announce(recording, change->dir, change->note.path);
	r = parent_see(recording, change->dir, change->note.path);
	return r < 0 ? r : name_remove(recording, change->dir, change->name, change->file, change->note.path);
}

static int creation_record(struct recording *recording)
{
	const struct change *change = recording->change;
	AUTO(pin_put) struct pin *dir = NULL;
	struct backing file;
	int r = resolve_dir(recording->view, change->dir, &dir);

	r = r
		    ?: backing_stat_changed(recording->view, dir->fd,
					    place_stored_name(&change->dir->place, change->name), &file);
	/* Someone else has removed it already. */
	return r == -ENOENT ? 0 : r ?: recorder_add(recording, &file, change->note.path, true);
}

/* A new file that has lost its last name is gone, and its number is free. */
static void loss_note(struct recording *recording, const struct backing *file)
{
	struct note *note = &recording->change->note;

	if (note->has_moved)
		recording->step->kept =
			amount_add(recording->step->kept, amount_of(file->st.st_mode, file->st.st_size));
	if (!note->keeps && (S_ISDIR(file->st.st_mode) || file->st.st_nlink <= 1))
		touch_forget(file->number);
}

static int rename_finish(struct recording *recording, int result)
{
	struct change *change = recording->change;
	struct note *note = &change->note;
	bool has_come = result < 0
				? note->has_left
				: !(note->path && note->to) && (note->to || change->kind == CHANGE_EXCHANGE);

	if (result >= 0 && change->lost && note->to)
		loss_note(recording, change->other);
	if (result >= 0 && note->is_refresh) {
		touch_forget(change->file->number);
		recording->step->is_needed = true;
		note->new_names--;
	}
	/* After a failure, what was to leave is still there. */
	if (has_come && note->path)
		return recorder_add_tree(recording, change->dir, change->name, note->path);
	return has_come ? recorder_add_tree(recording, change->to_dir, change->to_name, note->to) : 0;
}

int recorder_after_names(struct recording *recording, int result)
{
	struct change *change = recording->change;
	struct note *note = &change->note;
	int r = 0;

	if (result < 0 && note->linked_ino && !note->has_left)
		unlinkat(recording->view->context->state_fd, KEPT_PATH(note->linked_ino), 0);
	if (change->to_dir && !is_between_own_names(change))
		r = note->error < 0 && note->has_left ? note->error : rename_finish(recording, result);
	else if (result >= 0 && change->kind == CHANGE_CREATE && !change->file)
		r = creation_record(recording);
	else if (result >= 0 && change->kind == CHANGE_REMOVE)
		loss_note(recording, change->file);
	if (result >= 0 || note->has_left) {
		recording->step->new_names += note->new_names;
		recording->step->has_old_change |= note->changes_old;
	}
	return r;
}
