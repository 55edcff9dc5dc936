#include "fs/history/compare.h"

#include <fcntl.h>
#include <string.h>

#include "base/dir.h"
#include "base/path.h"
#include "fs/history/content.h"
#include "fs/view/common/git-names.h"
#include "fs/volume/storage.h"

#define DEPTH_MAX (PATH_MAX / 2)

/* A comparison, with what it reads from. */
struct whole {
	struct history_comparison public;
	struct history_steps steps;
	struct model model;
	struct content_reader reader;
	struct buffer sides[2]; /* of struct history_side, for TIME_BEFORE and TIME_AFTER */
};

enum {
	MARK_EXPANDED = 1 << 0,
	MARK_SEARCHED = 1 << 1,
};

/* On the volume, the jobs' config and hooks in a git directory have other names. */
static int volume_open_path(struct content_reader *reader, const char *path, int flags)
{
	const struct context *context = reader->model->steps->context;
	AUTO(close) int fd = open_beneath(context->fd, ".", O_PATH, 0);
	char name[NAME_MAX + 1];

	path = path_beneath(path, context->id);
	while (fd >= 0 && path) {
		AUTO(close) int parent_fd = fd_take(&fd);
		int size = (int)strcspn(path, "/");
		const struct git_name *git;

		snprintf(name, sizeof(name), "%.*s", size ?: 1, size ? path : ".");
		git = git_name_find(name);
		storage_refresh(context->volume, parent_fd);
		if (git && faccessat(parent_fd, GIT_SPLIT_MARK, F_OK, 0) < 0)
			git = NULL;
		fd = open_beneath(parent_fd, git ? git->stored : name,
				  path[size] ? O_PATH | O_DIRECTORY : flags, 0);
		if (!path[size])
			return fd < 0 ? fd : fd_take(&fd);
		path += size + 1;
	}
	return fd < 0 ? fd : -ENOENT;
}

static bool path_is_shown(const struct whole *whole, const char *path)
{
	const char *id = whole->steps.context->id;

	return history_covers(id, path) && !history_git_prefix(id, path);
}

/* A step that has not ended, or was cut short, left a file as it is now unless a later one found it. */
static void file_complete(struct whole *whole, struct model_file *file, int time)
{
	struct stat st;

	if (file->state[time].mode || content_locate(&whole->reader, file, &st) == SOURCE_NONE)
		return;
	file->state[time] = file_state_of(&st);
	file->type = st.st_mode & S_IFMT;
}

static int side_add(struct whole *whole, struct model_slot *slot, int time)
{
	const struct model *model = &whole->model;
	struct model_file *file = slot->file[time];
	struct history_side side = { .file = file, .time = time };
	char path[PATH_MAX];
	int r = file && !model_is_dir(file) ? model_path(slot, time, path) : -ENOENT;

	if (r < 0 || !path_is_shown(whole, path))
		return r == -ENOENT ? 0 : r;
	file_complete(whole, file, time);
	side.mode = file->state[time].mode;
	side.size = file->state[time].size;
	if (!S_ISREG(side.mode) && !S_ISLNK(side.mode))
		return 0;
	/* Which other names it has is not known. */
	side.is_denied = model->is_denied && (file->is_secret || file->state[time].links > 1 ||
					      model->is_denied(model->data, path));
	file->is_secret |= side.is_denied;
	side.path = strdup(path_beneath(path, whole->steps.context->id));
	r = side.path ? buffer_append(&whole->sides[time], &side, sizeof(side)) : -ENOMEM;
	if (r < 0)
		free(side.path);
	return r; // NOLINT(clang-analyzer-unix.Malloc): the buffer has the path
}

/* Gives the model an entry that no step has touched, and that so was always there. */
static int entry_learn(struct whole *whole, struct model_file *dir, int fd, const char *stored,
		       char path[PATH_MAX])
{
	const struct git_name *git = git_name_find_stored(stored);
	const char *name = git ? git->name : stored;
	struct model_slot *slot;
	struct model_file *file;
	struct stat st;

	if ((!git && (git_name_is_reserved(stored) || strcmp(stored, GIT_NAME_SUFFIX) == 0)) ||
	    (git_name_find(stored) && faccessat(fd, GIT_SPLIT_MARK, F_OK, 0) == 0) ||
	    model_slot_find(&whole->model, dir, name) || fstatat(fd, stored, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	slot = model_slot_get(&whole->model, dir, name);
	file = st.st_nlink > 1 && !S_ISDIR(st.st_mode) ? model_file_find(&whole->model, st.st_ino) : NULL;
	for (int time = 0; slot && file && time < TIME_COUNT; time++)
		slot->file[time] = time == TIME_BEFORE && file->is_born ? NULL : file;
	if (slot && file)
		return 0;
	file = slot ? model_file_new(&whole->model, st.st_mode) : NULL;
	if (!file)
		return -ENOMEM;
	file->ino = st.st_ino;
	file->former = slot;
	file->is_secret = whole->model.is_denied && (model_path(slot, TIME_LAST, path) < 0 ||
						     whole->model.is_denied(whole->model.data, path));
	for (int time = 0; time < TIME_COUNT; time++) {
		slot->file[time] = file;
		file->slot[time] = slot;
		file->state[time] = file_state_of(&st);
	}
	return 0;
}

static bool file_has_other_names(const struct model_file *file)
{
	return file && !model_is_dir(file) && file->is_changed &&
	       (file->state[TIME_BEFORE].links > 1 || file->state[TIME_AFTER].links > 1);
}

/* With only_links, it passes over the entries that can't lead to a file with other names. */
static int dir_learn(struct whole *whole, struct model_file *dir, char path[PATH_MAX], bool only_links)
{
	AUTO(closedir) DIR *stream = NULL;
	struct dirent *entry;
	int r;

	if (!dir->slot[TIME_LAST] || model_path(dir->slot[TIME_LAST], TIME_LAST, path) < 0)
		return 0;
	stream = dir_adopt(volume_open_path(&whole->reader, path, O_RDONLY | O_DIRECTORY));
	if (!stream)
		return errno == ENOENT || errno == ENOTDIR ? 0 : errno_result(-1);
	while ((r = dir_next(stream, &entry)) > 0) {
		if (only_links && entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN &&
		    !file_has_other_names(model_file_find(&whole->model, entry->d_ino)))
			continue;
		r = entry_learn(whole, dir, dirfd(stream), entry->d_name, path);
		if (r < 0)
			break;
	}
	return r;
}

/* Everything in a folder that has moved has another path. */
// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static int dir_expand(struct whole *whole, struct model_file *dir, char path[PATH_MAX], int depth)
{
	int r;

	if (dir->marks & MARK_EXPANDED)
		return 0;
	dir->marks |= MARK_EXPANDED;
	r = depth < DEPTH_MAX ? dir_learn(whole, dir, path, false) : -ENAMETOOLONG;
	for (struct model_slot *slot = dir->children; r == 0 && slot; slot = slot->sibling) {
		if (model_is_dir(slot->file[TIME_AFTER]) && strcmp(slot->name, ".git") != 0)
			r = dir_expand(whole, slot->file[TIME_AFTER], path, depth + 1);
		else if (!slot->is_selected)
			slot->is_planned = true;
	}
	return r;
}

/* A record has one of a file's names, and a patch needs them all. Only a walk finds the others. */
// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static int links_search(struct whole *whole, struct model_file *dir, char path[PATH_MAX], int depth)
{
	int r;

	if ((dir->marks & MARK_SEARCHED) || depth >= DEPTH_MAX ||
	    model_path(dir->slot[TIME_LAST], TIME_LAST, path) < 0 || !path_is_shown(whole, path))
		return 0;
	dir->marks |= MARK_SEARCHED;
	r = dir_learn(whole, dir, path, true);
	for (struct model_slot *slot = dir->children; r == 0 && slot; slot = slot->sibling)
		if (model_is_dir(slot->file[TIME_LAST]))
			r = links_search(whole, slot->file[TIME_LAST], path, depth + 1);
	return r == -EACCES ? 0 : r;
}

/* Marks the slots that are compared as planned. */
static int slots_choose(struct whole *whole)
{
	const struct model_slot *top =
		model_slot_find(&whole->model, whole->model.root, whole->steps.context->id);
	char path[PATH_MAX];
	bool has_links = false;
	int r = 0;

	LIST_EACH (slot, &whole->model.slots, struct model_slot, link) {
		struct model_file *after = slot->file[TIME_AFTER];

		slot->is_planned |= slot->is_selected;
		if (r == 0 && slot->is_selected && model_is_dir(after) && after != slot->file[TIME_BEFORE] &&
		    (!after->is_born || after->is_unfinished))
			r = dir_expand(whole, after, path, 0);
	}
	LIST_EACH (file, &whole->model.files, struct model_file, link)
		has_links |= file_has_other_names(file);
	if (r == 0 && has_links && top && model_is_dir(top->file[TIME_LAST]))
		r = links_search(whole, top->file[TIME_LAST], path, 0);
	return r;
}

static int sides_collect(struct whole *whole)
{
	int r = slots_choose(whole);

	LIST_EACH (slot, &whole->model.slots, struct model_slot, link)
		if (r == 0 && (slot->is_planned || file_has_other_names(slot->file[TIME_AFTER])))
			r = side_add(whole, slot, TIME_BEFORE) ?: side_add(whole, slot, TIME_AFTER);
	return r;
}

static int side_compare(const void *left, const void *right)
{
	return strcmp(((const struct history_side *)left)->path, ((const struct history_side *)right)->path);
}

static struct history_side *sides_sort(struct buffer *sides, size_t *ret_count)
{
	*ret_count = buffer_size(sides) / sizeof(struct history_side);
	if (*ret_count > 1)
		qsort(sides->data, *ret_count, sizeof(struct history_side), side_compare);
	return (struct history_side *)(void *)sides->data;
}

static void change_clear(struct history_change *change)
{
	free(TAKE(change->old.path));
	free(TAKE(change->new.path));
}

/* A file that has lost one path and gained another was renamed. Its "names" leads to the first. */
static void renames_pair(struct history_comparison *comparison)
{
	struct history_change *changes = comparison->changes;
	size_t kept = 0;

	for (size_t i = 0; i < comparison->count; i++)
		if (!changes[i].new.path)
			changes[i].old.file->names = i + 1;
	for (size_t i = 0; i < comparison->count; i++) {
		if (changes[i].old.path || !changes[i].new.path || !changes[i].new.file->names)
			continue;
		changes[i].old = changes[changes[i].new.file->names - 1].old;
		changes[changes[i].new.file->names - 1].old.path = NULL;
		changes[i].new.file->names = 0;
	}
	for (size_t i = 0; i < comparison->count; i++) {
		struct history_change change = changes[i];
		const struct model_file *file = change.old.file;
		bool is_one_file = change.old.path && change.new.path &&file == change.new.file;

		change.has_same_content = is_one_file && change.old.size == change.new.size &&
					  file->edit[TIME_BEFORE] == file->edit[TIME_AFTER];
		if (is_one_file && change.has_same_content &&
		    change.old.mode == change.new.mode &&strcmp(change.old.path, change.new.path) == 0)
			change_clear(&change);
		change.old.is_denied = change.old.path && change.old.file->is_secret;
		change.new.is_denied = change.new.path &&change.new.file->is_secret;
		if (change.old.path || change.new.path)
			changes[kept++] = change;
	}
	comparison->count = kept;
}

static int sides_join(struct whole *whole)
{
	size_t old_count, new_count;
	struct history_side *old = sides_sort(&whole->sides[TIME_BEFORE], &old_count);
	struct history_side *new = sides_sort(&whole->sides[TIME_AFTER], &new_count);
	struct history_comparison *comparison = &whole->public;

	comparison->changes = calloc(old_count + new_count + 1, sizeof(*comparison->changes));
	if (!comparison->changes)
		return -ENOMEM;
	for (size_t i = 0, k = 0; i < old_count || k < new_count;) {
		struct history_change *change = &comparison->changes[comparison->count++];
		int order = i == old_count ? 1 : k == new_count ? -1 : side_compare(&old[i], &new[k]);

		if (order <= 0)
			change->old = old[i++];
		if (order >= 0)
			change->new = new[k++];
	}
	buffer_clear(&whole->sides[TIME_BEFORE]);
	buffer_clear(&whole->sides[TIME_AFTER]);
	renames_pair(comparison);
	return 0;
}

void history_comparison_free(struct history_comparison *comparison)
{
	struct whole *whole = CONTAINER_OF(comparison, struct whole, public);

	for (size_t i = 0; i < comparison->count; i++)
		change_clear(&comparison->changes[i]);
	for (int time = TIME_BEFORE; time <= TIME_AFTER; time++) {
		size_t count;
		struct history_side *sides = sides_sort(&whole->sides[time], &count);

		for (size_t i = 0; i < count; i++)
			free(sides[i].path);
		buffer_clear(&whole->sides[time]);
	}
	free(comparison->changes);
	json_decref(comparison->steps);
	auto_content_reader_clear(&whole->reader);
	auto_model_clear(&whole->model);
	auto_history_steps_clear(&whole->steps);
	free(whole);
}

int history_compare(const struct context *context, const struct history_question *question,
		    struct history_comparison **ret, struct fault *fault)
{
	struct whole *whole = calloc(1, sizeof(*whole));
	AUTO(history_comparison_free) struct history_comparison *comparison = whole ? &whole->public : NULL;
	struct history_step *first;
	int r;

	if (!whole)
		return fault_set(fault, -ENOMEM, "compare the steps");
	whole->model = (struct model){ .steps = &whole->steps,
				       .is_denied = question->is_denied,
				       .data = question->data };
	whole->reader = (struct content_reader){ .model = &whole->model, .open = volume_open_path };
	if (history_steps_load(context, &whole->steps, fault) < 0 ||
	    history_steps_select(&whole->steps, question->step, question->since, &first, fault) < 0 ||
	    model_load(&whole->model, fault) < 0)
		return fault->code;
	whole->public.model = &whole->model;
	whole->public.steps = history_steps_selected(&whole->steps);
	r = sides_collect(whole) ?: sides_join(whole);
	if (r < 0)
		return fault_set(fault, r, "compare the steps");
	*ret = TAKE(comparison);
	return 0;
}

int history_read(struct history_comparison *comparison, const struct history_side *side, char **ret,
		 struct fault *fault)
{
	struct content_reader *reader = &CONTAINER_OF(comparison, struct whole, public)->reader;
	const struct file_state *last = &side->file->state[TIME_LAST];
	AUTO(free) char *data = calloc(1, side->size + 1);
	enum source source = SOURCE_NONE;
	struct stat st = { 0 };
	int r;

	if (!content_is_whole(side->file, side->time)) {
		source = content_locate(reader, side->file, &st);

		struct file_state now = file_state_of(&st);

		now.mode = last->mode;
		if (source == SOURCE_NONE || side->file->is_broken[side->time] ||
		    (last->mode && !file_state_equal(last, &now)))
			return fault_say(fault, -ESTALE,
					 "\"%.600s\" has since been changed directly on the volume",
					 side->path);
	}
	r = data ? content_read(reader, side->file, side->time, source, data, side->size) : -ENOMEM;
	if (r < 0)
		return fault_set(fault, r, "read an earlier version of \"%.600s\"", side->path);
	*ret = TAKE(data);
	return 0;
}
