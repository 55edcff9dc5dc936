/*
 * Whether a move keeps to the rules. Each rule has one state at the old path and one at the new. Where they
 * are equal, so is the fate of everything beneath, and nothing is read. Where not, the folder is walked for
 * as deep as they differ. Renames hold tree_lock exclusively, so the view changes nothing meanwhile.
 */
#include <fcntl.h>

#include "base/dir.h"
#include "fs/view/gate/access.h"
#include "fs/view/inodes/resolve.h"

/* Past these the answer is -EXDEV, on which mv moves file by file. */
#define WALK_ENTRIES_MAX 200000
#define WALK_DEPTH_MAX 64

struct walk {
	const struct rule *rule;
	struct place place; /* of the moved folder, for its name map */
	size_t entries_left;
};

/* One thing that moves. */
struct item {
	int dir_fd;
	const char *stored;
	uint64_t from, to;
	bool lands_on_the_way;
};

/* A symbolic link in place of a folder that the rule names would show other files at the paths it covers. */
static bool is_on_the_way(const struct rule *rule, uint64_t dir_state, const char *name)
{
	return (rule->denies & (DENY_READ | DENY_WRITE)) && dir_state != RULE_COVERED &&
	       glob_spells(&rule->glob, dir_state, name);
}

static bool is_settled(const struct rule *rule, const struct item *item)
{
	return item->from == item->to || (rule->denies == DENY_DELETE && !(item->from & ~item->to));
}

static int folder_check(struct walk *walk, const struct item *folder, unsigned depth);

// NOLINTNEXTLINE(misc-no-recursion): WALK_DEPTH_MAX bounds it
static int item_check(struct walk *walk, const struct item *item, unsigned depth)
{
	struct stat st;

	if (is_settled(walk->rule, item) && !item->lands_on_the_way)
		return 0;
	if (item->from == RULE_COVERED && item->to != RULE_COVERED)
		return -EACCES;
	if (item->to == RULE_COVERED && (walk->rule->denies & DENY_WRITE))
		return -EACCES;
	if (fstatat(item->dir_fd, item->stored, &st, AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT ? 0 : errno_result(-1);
	if (S_ISDIR(st.st_mode))
		return is_settled(walk->rule, item) ? 0 : folder_check(walk, item, depth + 1);
	if (S_ISLNK(st.st_mode) && item->lands_on_the_way)
		return -EACCES;
	/* Its other names would show whatever is later written to this one. */
	return item->to == RULE_COVERED && item->from != RULE_COVERED && st.st_nlink > 1 ? -EACCES : 0;
}

// NOLINTNEXTLINE(misc-no-recursion): WALK_DEPTH_MAX bounds it
static int folder_check(struct walk *walk, const struct item *folder, unsigned depth)
{
	AUTO(closedir) DIR *stream = dir_open_beneath(folder->dir_fd, folder->stored);
	struct dirent *found;
	int r = 0;

	if (!stream)
		return errno_result(-1);
	while (r == 0 && (r = dir_next(stream, &found)) > 0) {
		const char *name = place_shown_name(&walk->place, found->d_name) ?: found->d_name;

		if (depth > WALK_DEPTH_MAX || !walk->entries_left--)
			return -EXDEV;
		r = item_check(
			walk,
			&(struct item){ .dir_fd = dirfd(stream),
					.stored = found->d_name,
					.from = rule_step(walk->rule, folder->from, name),
					.to = rule_step(walk->rule, folder->to, name),
					.lands_on_the_way = is_on_the_way(walk->rule, folder->to, name) &&
							    !is_on_the_way(walk->rule, folder->from, name) },
			depth);
	}
	return r;
}

static int dir_path(struct view *view, const struct inode *dir, char **ret)
{
	int r = inodes_path(view->inodes, dir, "", ret);

	return r == -ENOENT ? -ESTALE : r;
}

static int move_check(struct view *view, struct inode *dir, const char *name, struct inode *to_dir,
		      const char *to_name)
{
	struct walk walk = { .place = place_child(&dir->place, name), .entries_left = WALK_ENTRIES_MAX };
	AUTO(pin_put) struct pin *pin = NULL;
	AUTO(free) char *from_path = NULL;
	AUTO(free) char *to_path = NULL;
	int r = access_check_name(view, dir, name, DENY_DELETE);

	r = r ?: dir_path(view, dir, &from_path);
	r = r ?: dir_path(view, to_dir, &to_path);
	r = r ?: resolve_dir(view, dir, &pin);
	for (size_t i = 0; r == 0 && i < actor_rules(view)->count; i++) {
		const struct rule *rule = walk.rule = &actor_rules(view)->items[i];
		uint64_t to_dir_state = rule_state(rule, to_path);
		struct item item = { .dir_fd = pin->fd,
				     .stored = place_stored_name(&dir->place, name),
				     .from = rule_step(rule, rule_state(rule, from_path), name),
				     .to = rule_step(rule, to_dir_state, to_name),
				     .lands_on_the_way = is_on_the_way(rule, to_dir_state, to_name) };

		r = item_check(&walk, &item, 0);
	}
	return r;
}

int access_check_move(struct view *view, const struct change *change)
{
	int r = change->lost ? access_check_name(view, change->to_dir, change->to_name, DENY_DELETE) : 0;

	r = r ?: move_check(view, change->dir, change->name, change->to_dir, change->to_name);
	if (r == 0 && change->kind == CHANGE_EXCHANGE)
		r = move_check(view, change->to_dir, change->to_name, change->dir, change->name);
	return r;
}

int access_check_symlink(struct view *view, const struct change *change)
{
	AUTO(free) char *path = NULL;
	int r = dir_path(view, change->dir, &path);

	for (size_t i = 0; r == 0 && i < actor_rules(view)->count; i++) {
		const struct rule *rule = &actor_rules(view)->items[i];

		if (is_on_the_way(rule, rule_state(rule, path), change->name))
			r = -EACCES;
	}
	return r;
}
