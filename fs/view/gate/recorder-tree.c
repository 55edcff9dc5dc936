/* A tree that is renamed to scratch or HOME, or from there, has no records of its own. This makes them. */
#include <fcntl.h>
#include <string.h>

#include "base/dir.h"
#include "fs/view/common/git-names.h"
#include "fs/view/gate/recorder.h"

#define DEPTH_MAX 128

struct walk {
	struct recording *recording;
	bool adds;
	char path[PATH_MAX];
};

static int entry_walk(struct walk *walk, int dir_fd, const char *stored, int depth);

// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static int dir_walk(struct walk *walk, int dir_fd, const char *stored, int depth)
{
	AUTO(closedir) DIR *stream = dir_open_beneath(dir_fd, stored);
	size_t size = strlen(walk->path);
	struct dirent *entry;
	bool is_split;
	int r;

	if (!stream || depth >= DEPTH_MAX)
		return stream ? -ELOOP : errno_result(-1);
	is_split = faccessat(dirfd(stream), GIT_SPLIT_MARK, F_OK, 0) == 0;
	while ((r = dir_next(stream, &entry)) > 0) {
		const char *name = place_shown_name(&(struct place){ 0 }, entry->d_name);

		if (!name || (is_split && git_name_find(entry->d_name)))
			continue;
		if (snprintf(walk->path + size, PATH_MAX - size, "/%s", name) >= (int)(PATH_MAX - size))
			return -ENAMETOOLONG;
		r = entry_walk(walk, dirfd(stream), entry->d_name, depth + 1);
		walk->path[size] = 0;
		if (r < 0)
			break;
	}
	return r;
}

// NOLINTNEXTLINE(misc-no-recursion): DEPTH_MAX bounds it
static int entry_walk(struct walk *walk, int dir_fd, const char *stored, int depth)
{
	struct recording *recording = walk->recording;
	struct backing file;
	int r = backing_stat(recording->view, dir_fd, stored, &file);
	bool is_dir = r == 0 && S_ISDIR(file.st.st_mode);

	if (r == 0 && walk->adds)
		r = recorder_add(recording, &file, walk->path,
				 is_dir || file.st.st_nlink + file.is_kept == 1);
	if (r == 0 && is_dir)
		r = dir_walk(walk, dir_fd, stored, depth);
	if (r < 0 || walk->adds)
		return r;
	r = recorder_remove(recording, dir_fd, stored, &file, walk->path);
	if (r == 0 && recording->change->note.keeps)
		return recorder_keep(recording, dir_fd, stored, &file);
	if (r == 0 && (is_dir || file.st.st_nlink == 1))
		touch_forget(file.number);
	return r;
}

static int tree_record(struct recording *recording, struct inode *dir, const char *name, const char *path,
		       bool adds)
{
	AUTO(free) struct walk *walk = malloc(sizeof(*walk));
	AUTO(pin_put) struct pin *pin = NULL;
	int r = walk ? resolve_dir(recording->view, dir, &pin) : -ENOMEM;

	if (r < 0 || !walk || strlen(path) >= PATH_MAX)
		return r < 0 ? r : -ENAMETOOLONG;
	walk->recording = recording;
	walk->adds = adds;
	memcpy(walk->path, path, strlen(path) + 1);
	return entry_walk(walk, pin->fd, place_stored_name(&dir->place, name), 0);
}

int recorder_remove_tree(struct recording *recording, struct inode *dir, const char *name, const char *path)
{
	return tree_record(recording, dir, name, path, false);
}

int recorder_add_tree(struct recording *recording, struct inode *dir, const char *name, const char *path)
{
	return tree_record(recording, dir, name, path, true);
}
