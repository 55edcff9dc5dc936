#include "fs/view/gate/git-dir.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/path.h"
#include "fs/view/cache/ahead.h"
#include "fs/view/cache/invalidate.h"
#include "fs/view/common/git-names.h"
#include "fs/view/gate/git-index.h"
#include "fs/view/gate/git-split.h"
#include "fs/volume/storage.h"

#define LOCK_FILE "git-dirs.lock"
#define NESTING_MAX 32

/* Exclusive while a split has names missing, since the kernel would remember that. */
static pthread_rwlock_t names_lock = PTHREAD_RWLOCK_INITIALIZER;

/* Rises when someone has undone a split, and so perhaps given the jobs' files to trusted git. */
static atomic_uint epoch = 1;

/* The last routes whose private copies were found safe, or made so. */
static const struct route *_Atomic protected_routes;

static int lock_take(struct view *view, int *lock_fd)
{
	if (*lock_fd < 0)
		*lock_fd = storage_lock(view->volume, view->context->state_fd, LOCK_FILE, LOCK_EX);
	return *lock_fd < 0 ? *lock_fd : 0;
}

static bool is_sign(const char *name)
{
	return strcmp(name, "objects") == 0 || strcmp(name, "refs") == 0 || strcmp(name, "commondir") == 0;
}

/* Whatever its type: git takes a link or a program for "objects" too. */
static int has(int fd, const char *name, const char *coming)
{
	struct stat st;

	if (strcmp(name, coming) == 0 || fstatat(fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0)
		return 1;
	return errno == ENOENT ? 0 : errno_result(-1);
}

/* 1 if the folder is a git directory once it has the name coming, which may be "". */
static int is_git_dir(int fd, const char *coming)
{
	int r = has(fd, "objects", coming);

	if (r > 0)
		r = has(fd, "refs", coming);
	return r ?: has(fd, "commondir", coming);
}

static int has_git_name(int fd, const char *coming)
{
	int r = 0;

	for (size_t i = 0; r == 0 && i < GIT_NAME_COUNT; i++)
		r = has(fd, git_names[i].name, coming);
	return r;
}

/* 1 if the folder is split. That also makes NFS answer truly about its other names. */
static int split_learn(struct view *view, struct inode *dir, struct pin **ret)
{
	int r = resolve_dir(view, dir, ret);

	if (r == 0)
		r = storage_has(view->volume, (*ret)->fd, GIT_SPLIT_MARK);
	if (r >= 0 && !view->read_only && atomic_exchange(&dir->place.is_split, r) && r == 0)
		epoch++;
	return r;
}

/* The same where a split in this process must not be seen half done, and the lock file is not held. */
static int split_peek(struct view *view, struct inode *dir, struct pin **ret)
{
	int r;

	pthread_rwlock_rdlock(&names_lock);
	r = split_learn(view, dir, ret);
	pthread_rwlock_unlock(&names_lock);
	return r;
}

/* 1 if a read-only view must not show the real names: no split has taken them from the jobs that wrote them.
 */
static int is_withheld(struct view *view, struct inode *dir)
{
	AUTO(pin_put) struct pin *pin = NULL;
	int r;

	if (!dir->place.is_untrusted)
		return 0;
	r = split_learn(view, dir, &pin);
	if (r != 0)
		return r < 0 ? r : 0;
	return is_git_dir(pin->fd, "");
}

/* 1 or 0. Some tools mark their caches with an empty ".git" file, which is no repository. */
static int has_repository(int fd, const char *stored)
{
	struct stat st;

	if (fstatat(fd, stored, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : errno_result(-1);
	return !S_ISREG(st.st_mode) || st.st_size > 0;
}

/* Whether name is a nested repository's ".git". */
static bool is_mapped(const struct inode *dir, const char *name)
{
	return dir->place.map && place_stored_name(&dir->place, name) == dir->place.map->stored;
}

static bool folder_is_mapped(struct view *view, struct inode *dir)
{
	struct inode_name name;
	bool result;

	if (!inodes_name(view->inodes, dir, 0, &name))
		return false;
	result = is_mapped(name.dir, name.text);
	inodes_put(view->inodes, name.dir);
	return result;
}

/* Gives the folder a placeholder if the jobs have a repository in it, and otherwise removes any. */
static void placeholder_update_beside(struct view *view, struct inode *dir, int fd, int *lock_fd)
{
	const struct name_map *map = dir->place.map;
	int is_wanted;

	if (has_repository(fd, map->stored) == has(fd, map->name, "") || lock_take(view, lock_fd) < 0)
		return;
	is_wanted = storage_has(view->volume, fd, map->stored);
	if (is_wanted > 0)
		is_wanted = has_repository(fd, map->stored);
	if (is_wanted == 0 && !folder_is_mapped(view, dir))
		git_placeholder_remove(view, fd, map->name);
	else if (is_wanted > 0 && has(fd, map->name, "") == 0)
		git_placeholder_add(view, fd, map->name);
}

/* Unless it is new, a ".git" without a HEAD may be on its way out, and must stay empty for rmdir. */
static void placeholders_update(struct view *view, struct inode *dir, const char *name, bool is_new,
				int *lock_fd)
{
	AUTO(pin_put) struct pin *pin = NULL;
	AUTO(close) int fd = -1;

	if (!is_mapped(dir, name) || view->read_only || dir->place.read_only ||
	    resolve_dir(view, dir, &pin) < 0)
		return;
	placeholder_update_beside(view, dir, pin->fd, lock_fd);
	fd = open_beneath(pin->fd, dir->place.map->stored, O_PATH | O_DIRECTORY, 0);
	if (fd >= 0 && has(fd, name, "") == 0 && (is_new || has(fd, "HEAD", "") > 0) &&
	    lock_take(view, lock_fd) == 0 && storage_has(view->volume, fd, name) == 0)
		git_placeholder_add(view, fd, name);
}

/* The key gives each folder's stand-in inodes of its own. */
static void stand_in_learn(struct view *view, struct inode *dir, const char *name)
{
	AUTO(pin_put) struct pin *pin = NULL;
	bool is_wanted;

	if (!is_mapped(dir, name) || dir->place.is_virtual || resolve_dir(view, dir, &pin) < 0)
		return;
	is_wanted = has_repository(pin->fd, name) > 0 &&
		    storage_has(view->volume, pin->fd, dir->place.map->stored) == 0 &&
		    !git_placeholder_is_unused(pin->fd, name);
	dir->place.stand_in_key = is_wanted ? inodes_id(view->inodes, dir) : 0;
}

/* Whether name is an index that the jobs share with git that has its owner's config. */
static bool is_shared_index(struct view *view, struct inode *dir, const char *name, struct pin **ret)
{
	if (strcmp(name, GIT_INDEX_NAME) != 0 || view->read_only || dir->place.read_only ||
	    dir->place.is_virtual || dir->place.is_untrusted || resolve_dir(view, dir, ret) < 0)
		return false;
	return is_git_dir((*ret)->fd, "") > 0 && !git_split_has_generated_config((*ret)->fd);
}

static int split(struct view *view, struct place *place, int fd, bool is_trusted)
{
	int r = is_trusted ? git_split_prepare(view, fd) : 0;

	if (r < 0)
		return r;
	pthread_rwlock_wrlock(&names_lock);
	r = git_split_commit(view, fd);
	place->is_split = r == 0;
	ahead_forget();
	pthread_rwlock_unlock(&names_lock);
	if (r == 0)
		git_split_update_config(view, fd);
	return r;
}

static bool is_exposed(struct view *view, int fd)
{
	return storage_has(view->volume, fd, GIT_SPLIT_MARK) == 0 && git_split_is_needed(fd);
}

/* Splits what needs it in a private copy, with its submodules and worktrees. False: there was no room. */
// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static bool private_dir_protect(struct view *view, int parent_fd, const char *path, int depth, int *lock_fd)
{
	AUTO(closedir) DIR *stream = depth > NESTING_MAX ? NULL : dir_open_beneath(parent_fd, path);
	struct dirent *entry;
	bool is_done;
	int r = 0;

	if (!stream)
		return true;
	int fd = dirfd(stream);
	bool is_git = is_git_dir(fd, "") > 0;

	if (is_git && is_exposed(view, fd) && lock_take(view, lock_fd) == 0 && is_exposed(view, fd))
		r = split(view, &(struct place){ 0 }, fd, false);
	is_done = r != -EDQUOT && r != -ENOSPC;
	while (dir_next(stream, &entry) > 0)
		if (!is_git || strcmp(entry->d_name, "modules") == 0 ||
		    strcmp(entry->d_name, "worktrees") == 0)
			is_done &= private_dir_protect(view, fd, entry->d_name, depth + 1, lock_fd);
	return is_done;
}

// NOLINTNEXTLINE(misc-no-recursion): ROUTE_DEPTH_MAX bounds it
static bool routes_protect(struct view *view, const struct route *route, int *lock_fd)
{
	bool is_done = route->kind != ROUTE_FOLDER || route->read_only ||
		       private_dir_protect(view, view->volume->fd, route->text, 0, lock_fd);

	for (size_t i = 0; i < route->child_count; i++)
		is_done &= routes_protect(view, route->children[i], lock_fd);
	return is_done;
}

/* Catches up with what trusted git, a crash or an older version has left. */
static void before_lookup(struct view *view, struct inode *dir, const char *name)
{
	AUTO(storage_unlock) int lock_fd = -1;
	AUTO(pin_put) struct pin *pin = NULL;

	/* Any job can point a ".git" file at a private copy, without ever looking into that. */
	if (!view->read_only && protected_routes != view->routes &&
	    routes_protect(view, view->routes, &lock_fd))
		protected_routes = view->routes;
	placeholders_update(view, dir, name, false, &lock_fd);
	stand_in_learn(view, dir, name);
	if (is_shared_index(view, dir, name, &pin))
		git_index_restore_time(view, pin->fd);
}

int git_dir_resolve(struct view *view, struct inode *dir, const char *name, struct backing *ret)
{
	AUTO(pin_put) struct pin *pin = NULL;
	bool was_split;
	int r, is_split;

	before_lookup(view, dir, name);
	struct place place = place_child(&dir->place, name);

	if (dir->place.is_virtual || !git_name_find(name))
		return ahead_resolve(view, dir, name, &place, ret);
	if (view->read_only) {
		r = is_withheld(view, dir);
		if (r != 0)
			return r < 0 ? r : -ENOENT;
		return resolve_name(view, dir, name, &place, ret);
	}
	/* The mark is read last: if it is missing, what was found before is not trusted git's copy. */
	pthread_rwlock_rdlock(&names_lock);
	was_split = dir->place.is_split;
	r = resolve_name(view, dir, name, &place, ret);
	is_split = split_learn(view, dir, &pin);
	if (is_split != was_split)
		r = is_split < 0 ? is_split : resolve_name(view, dir, name, &place, ret);
	pthread_rwlock_unlock(&names_lock);
	return r;
}

void git_dir_note(const struct inode *dir, const char *name, struct inode *inode)
{
	if (dir->is_git_named || git_name_find(name))
		inode->is_git_named = true;
}

bool git_dir_shows(struct view *view, struct inode *dir, const char *stored)
{
	AUTO(pin_put) struct pin *pin = NULL;

	if (git_name_find(stored))
		return (view->read_only ? is_withheld(view, dir) : split_peek(view, dir, &pin)) <= 0;
	if (git_name_find_stored(stored))
		return !view->read_only && split_peek(view, dir, &pin) > 0;
	return true;
}

/* Moving them has given them new change times, which tar would take for a change while it reads. */
static void moved_files_refresh(struct view *view, struct inode *dir)
{
	for (size_t i = 0; i < GIT_NAME_COUNT; i++) {
		struct inode *inode = inodes_find(view->inodes, dir, git_names[i].name);

		if (!inode)
			continue;
		invalidate_inode(view, inode, false);
		inodes_put(view->inodes, inode);
	}
}

/* Splits dir if, with the name coming, it is a git directory that has one of git's names. */
static int protect(struct view *view, struct inode *dir, const char *coming, int *lock_fd)
{
	AUTO(pin_put) struct pin *pin = NULL;
	int r;

	if (view->read_only || dir->place.read_only || dir->is_staged)
		return 0;
	r = lock_take(view, lock_fd) ?: split_learn(view, dir, &pin);
	if (r != 0)
		return r < 0 ? r : 0;
	r = is_git_dir(pin->fd, coming);
	if (r > 0)
		r = has_git_name(pin->fd, coming);
	if (r <= 0)
		return r;
	r = is_git_dir(pin->fd, "");
	r = r < 0 ? r : split(view, &dir->place, pin->fd, r > 0 && !dir->place.is_untrusted);
	moved_files_refresh(view, dir);
	return r;
}

static bool needs_check(const struct inode *inode)
{
	return inode->is_git_named && inode->git_checked != epoch;
}

/* Protects each folder in which this name, or one above it, is one of git's. Takes the name's reference. */
static int protect_path(struct view *view, struct inode_name *name, int *lock_fd)
{
	for (;;) {
		struct inode *dir = name->dir;
		int r = git_name_find(name->text) ? protect(view, dir, "", lock_fd) : 0;
		bool is_done = r < 0 || !needs_check(dir);

		if (!is_done && !inodes_name(view->inodes, dir, 0, name))
			r = -ESTALE;
		inodes_put(view->inodes, dir);
		if (is_done || r < 0)
			return r;
	}
}

int git_dir_before_change(struct view *view, struct inode *inode)
{
	AUTO(storage_unlock) int lock_fd = -1;
	AUTO(free) struct inode_name *names = NULL;
	unsigned checked = epoch;
	int count, r = 0;

	if (!needs_check(inode) || view->read_only || inode->place.read_only)
		return 0;
	count = inodes_names(view->inodes, inode, &names);
	if (count < 0)
		return count;
	/* Unless we removed it ourselves, an inode without a name may be anywhere. */
	if (count == 0 && inode->link_count > 0 && !inode->git_checked)
		return -ESTALE;
	for (int i = 0; i < count; i++) {
		if (strcmp(names[i].text, GIT_CONFIG_NAME) == 0)
			inode->is_git_config = true;
		if (r == 0)
			r = protect_path(view, &names[i], &lock_fd);
		else
			inodes_put(view->inodes, names[i].dir);
	}
	if (r == 0)
		inode->git_checked = checked;
	return r;
}

void git_dir_after_create(struct inode *inode, const char *name)
{
	const struct name_map *map = inode->place.map;

	inode->git_checked = epoch;
	inode->is_git_config = strcmp(name, GIT_CONFIG_NAME) == 0 || (map && strcmp(name, map->name) == 0);
}

int git_dir_before_loss(struct view *view, struct inode *dir, const char *name, bool is_renamed)
{
	AUTO(storage_unlock) int lock_fd = -1;
	AUTO(pin_put) struct pin *pin = NULL;
	int r = 0;

	/* If it comes back, the folder would pass for a new repository, and its owner would lose the hooks.
	 */
	if (is_renamed && is_sign(name))
		return protect(view, dir, "", &lock_fd);
	if (git_name_find(name))
		r = split_peek(view, dir, &pin);
	return r < 0 ? r : 0;
}

void git_dir_after_move(struct view *view, struct inode *dir, const char *name, struct inode *to_dir,
			const char *to_name, int *lock_fd)
{
	struct inode *moved = is_mapped(dir, name) ? inodes_find(view->inodes, to_dir, to_name) : NULL;

	/* Under another name, a ".git" is an ordinary folder. */
	if (moved && S_ISDIR(moved->identity.type))
		placeholders_update(view, moved, name, false, lock_fd);
	if (moved)
		inodes_put(view->inodes, moved);
	placeholders_update(view, dir, name, false, lock_fd);
}

void git_dir_after_loss(struct view *view, struct inode *dir, const char *name, int *lock_fd)
{
	placeholders_update(view, dir, name, false, lock_fd);
}

static int protect_name(struct view *view, struct inode *dir, const char *name, int *lock_fd)
{
	return git_name_find(name) || is_sign(name) ? protect(view, dir, name, lock_fd) : 0;
}

bool git_dir_is_concerned(struct view *view, struct inode *dir, const char *name)
{
	AUTO(pin_put) struct pin *pin = NULL;

	return is_mapped(dir, name) ||
	       (is_sign(name) && (resolve_dir(view, dir, &pin) < 0 || is_git_dir(pin->fd, name) != 0));
}

int git_dir_check_staged(const struct view *view, int root_fd, const char *path)
{
	AUTO(free) char *copy = NULL;
	int r = 0;

	for (const char *at = path, *end; r == 0 && *at; at = end + (*end == '/')) {
		AUTO(close) int fd = -1;
		char name[NAME_MAX + 1];

		end = strchrnul(at, '/');
		snprintf(name, sizeof(name), "%.*s", (int)(end - at), at);
		if (!git_name_find(name))
			continue;
		free(copy);
		copy = at == path ? strdup(".") : strndup(path, at - path);
		fd = copy ? open_beneath(root_fd, copy, O_PATH | O_DIRECTORY, 0) : -ENOMEM;
		r = fd < 0 ? fd : storage_has(view->volume, fd, GIT_SPLIT_MARK) ?: is_git_dir(fd, "");
	}
	return r > 0 ? -EEXIST : r;
}

int git_dir_before_name(struct view *view, struct inode *dir, const char *name, struct inode *other_dir,
			const char *other_name, int *lock_fd)
{
	AUTO(pin_put) struct pin *pin = NULL;
	int r = git_dir_before_change(view, dir);

	if (is_shared_index(view, dir, name, &pin))
		git_index_hold_time(view, pin->fd);
	if (r == 0 && other_dir)
		r = git_dir_before_change(view, other_dir);
	if (r == 0 && other_dir)
		r = protect_name(view, other_dir, other_name, lock_fd);
	return r ?: protect_name(view, dir, name, lock_fd);
}

static void config_update(struct view *view, struct inode *dir)
{
	AUTO(pin_put) struct pin *pin = NULL;

	if (split_learn(view, dir, &pin) > 0)
		git_split_update_config(view, pin->fd);
}

void git_dir_after_name(struct view *view, struct inode *dir, const char *name, int *lock_fd)
{
	AUTO(pin_put) struct pin *pin = NULL;
	struct inode *inode;

	placeholders_update(view, dir, name, true, lock_fd);
	if (is_shared_index(view, dir, name, &pin))
		git_index_note_time(view, pin->fd);
	if (!dir->place.is_split || strcmp(name, GIT_CONFIG_NAME) != 0)
		return;
	inode = inodes_find(view->inodes, dir, name);
	if (inode) {
		inode->is_git_config = true;
		inodes_put(view->inodes, inode);
	}
	config_update(view, dir);
}

void git_dir_after_write(struct view *view, struct inode *inode)
{
	AUTO(storage_unlock) int lock_fd = -1;
	struct inode_name name;

	for (size_t i = 0; inodes_name(view->inodes, inode, i, &name); i++) {
		if (name.dir->place.is_split && strcmp(name.text, GIT_CONFIG_NAME) == 0 &&
		    lock_take(view, &lock_fd) == 0)
			config_update(view, name.dir);
		placeholders_update(view, name.dir, name.text, false, &lock_fd);
		inodes_put(view->inodes, name.dir);
	}
}

/* For the one inside a ".git", and for one, or its draft, that a crash has left without the jobs' ".git". */
static bool placeholder_clear(struct view *view, struct inode *dir, const char *name)
{
	struct place place = place_child(&dir->place, name);
	AUTO(close) int fd = place.map && !place.route ? resolve_open(view, dir, name, &place) : -ENOENT;
	AUTO(storage_unlock) int lock_fd = -1;

	if (fd < 0 || view->read_only || place.read_only ||
	    (has(fd, place.map->name, "") <= 0 && has(fd, GIT_CONFIG_DRAFT, "") <= 0))
		return false;
	return lock_take(view, &lock_fd) == 0 && storage_has(view->volume, fd, place.map->stored) == 0 &&
	       git_placeholder_remove(view, fd, place.map->name) == 0;
}

bool git_dir_clear(struct view *view, struct inode *dir, const char *name)
{
	struct place place = place_child(&dir->place, name);
	AUTO(close) int fd = resolve_open(view, dir, name, &place);
	bool is_changed = placeholder_clear(view, dir, name);
	AUTO(storage_unlock) int lock_fd = -1;

	if (fd < 0 || has(fd, GIT_SPLIT_MARK, "") <= 0)
		return is_changed;
	return (lock_take(view, &lock_fd) == 0 && storage_has(view->volume, fd, GIT_SPLIT_MARK) > 0 &&
		git_split_clear(view, fd) == 0) ||
	       is_changed;
}
