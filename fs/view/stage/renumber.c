#include "fs/view/stage/renumber.h"

#include <string.h>

#include "base/guard.h"
#include "fs/view/cache/cache-policy.h"
#include "fs/view/cache/invalidate.h"
#include "fs/view/gate/git-index.h"
#include "fs/view/inodes/alias.h"
#include "fs/view/stage/stage.h"

#define GIT_DIRS_MAX 256
#define ALIASES_MAX 262144

static pthread_mutex_t dirs_lock = PTHREAD_MUTEX_INITIALIZER;
static struct inode *dirs[GIT_DIRS_MAX]; /* references */
static size_t dir_count;

void stage_note_rename(struct view *view, const struct change *change)
{
	if (aliases_count() == 0 || !view->for_jobs || change->to_dir->is_staged ||
	    strcmp(change->to_name, GIT_INDEX_NAME) != 0)
		return;

	GUARD(&dirs_lock);
	for (size_t i = 0; i < dir_count; i++)
		if (dirs[i] == change->to_dir)
			return;
	if (dir_count < GIT_DIRS_MAX)
		inodes_hold(view->inodes, dirs[dir_count++] = change->to_dir);
}

static struct inode *dir_take(void)
{
	GUARD(&dirs_lock);

	return dir_count ? dirs[--dir_count] : NULL;
}

/* A file that has changed since git saw it keeps the old time, so that git still notices. */
static bool entry_renumber(struct git_stat *seen)
{
	struct alias alias;

	if (!alias_find(seen->ino, &alias))
		return false;
	seen->ino = (uint32_t)alias.file.ino;
	if (seen->ctime == (uint32_t)alias.staged_ctime.tv_sec &&
	    seen->ctime_ns == alias.staged_ctime.tv_nsec) {
		seen->ctime = (uint32_t)alias.ctime.tv_sec;
		seen->ctime_ns = alias.ctime.tv_nsec;
	}
	return true;
}

static bool index_renumber(struct view *view, struct inode *dir)
{
	AUTO(view_unlock) struct view *locked = view_lock(view);
	AUTO(pin_put) struct pin *pin = NULL;

	return resolve_dir(locked, dir, &pin) == 0 && git_index_amend(pin->fd, entry_renumber);
}

/* A folder's listing has the numbers too. */
static void on_alias_end(struct view *view, const struct identity *file)
{
	struct inode *inode = inodes_find_file(view->inodes, file);

	if (!inode)
		return;
	invalidate_inode(view, inode, S_ISDIR(file->type));
	inodes_put(view->inodes, inode);
}

void renumber_all(struct view *view)
{
	for (struct inode *dir; (dir = dir_take()); inodes_put(view->inodes, dir))
		if (index_renumber(view, dir))
			cache_reload_name(view, dir, GIT_INDEX_NAME);
	if (aliases_count() > 0)
		aliases_end(on_alias_end, view);
}

void renumber_if_too_many(struct view *view)
{
	if (aliases_count() > ALIASES_MAX)
		renumber_all(view);
}
