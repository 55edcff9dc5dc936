#include "fs/view/stage/removals.h"

#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "base/dir.h"
#include "base/guard.h"
#include "base/path.h"
#include "fs/history/unsure.h"
#include "fs/view/cache/ahead.h"
#include "fs/view/common/meter.h"
#include "fs/view/gate/quota.h"
#include "fs/view/gate/recorder.h"
#include "fs/view/inodes/silly-rename.h"
#include "fs/view/stage/room.h"
#include "fs/view/stage/settle.h"

/* Fewer are likely to be locks, or files that are about to be made again. */
#define RUN_MIN 4
/* The volume removes one name of a folder at a time. On NFS three requests come first, and a journal's flush.
 */
#define REMOVING_MAX 6

/* One that has lost names since the last flush. */
struct folder {
	struct table_item item;
	struct list link;
	struct backing backing;
	char *path;
	struct pin *pin; /* while any is pending */
	struct list lane;
	unsigned pending, removing;
	struct removal *own; /* which waits for those */
};

struct removal {
	struct table_item item;
	struct list link, queued;
	struct folder *folder;
	struct view *view;
	struct actor *actor;
	struct change change;
	struct backing file;
	char name[];
};

static int64_t removals_work(void);

static struct {
	struct io_pool pool;
	pthread_cond_t progressed;
	struct table by_name, by_identity;
	struct list all, folders, ready;
	atomic_size_t count, pending;
	atomic_bool has_grown; /* since the last tick */
	unsigned pinned, flushes;
} removals = { .pool = IO_POOL_INIT(removals_work),
	       .progressed = PTHREAD_COND_INITIALIZER,
	       .all = { &removals.all, &removals.all },
	       .folders = { &removals.folders, &removals.folders },
	       .ready = { &removals.ready, &removals.ready } };

static struct folder *folder_find(const struct identity *identity)
{
	TABLE_EACH (folder, &removals.by_identity, file_hash(identity->dev, identity->ino), struct folder,
		    item)
		if (identity_equal(&folder->backing.identity, identity))
			return folder;
	return NULL;
}

static uint64_t removal_hash(const struct folder *folder, const char *name)
{
	return file_hash((uintptr_t)folder, text_hash(name));
}

bool removals_hide(const struct inode *dir, const char *name)
{
	if (removals.count == 0)
		return false;

	GUARD(&removals.pool.lock);
	const struct folder *folder = folder_find(&dir->identity);
	uint64_t hash = removal_hash(folder, name);

	TABLE_EACH (removal, &removals.by_name, hash, struct removal, item)
		if (removal->folder == folder && strcmp(removal->name, name) == 0)
			return true;
	return false;
}

bool removals_stat(const struct inode *dir, struct backing *ret)
{
	if (removals.count == 0)
		return false;

	GUARD(&removals.pool.lock);
	const struct folder *folder = folder_find(&dir->identity);

	if (folder)
		*ret = folder->backing;
	return folder;
}

bool removals_are_pending(void)
{
	return removals.pending > 0;
}

static void lane_advance(struct folder *folder)
{
	for (struct removal *next;
	     folder->removing < REMOVING_MAX && (next = LIST_FRONT(&folder->lane, struct removal, queued));) {
		list_remove(&next->queued);
		list_append(&removals.ready, &next->queued);
		folder->removing++;
		io_pool_wake(&removals.pool);
	}
}

static void removal_queue(struct removal *removal)
{
	list_append(&removal->folder->lane, &removal->queued);
	lane_advance(removal->folder);
}

/* Someone may have removed it, or put another file there, since the job did. Both count as done. */
static int removal_make(struct removal *removal)
{
	struct change *change = &removal->change;
	struct view *view = removal->view;
	struct backing now;
	int r;

	if (removal->actor->is_aborted)
		return -ECANCELED;
	recorder_confirm(change);
	r = backing_stat(view, change->lost_dir_fd, removal->name, &now);
	if (r < 0 || !identity_equal(&now.identity, &removal->file.identity))
		return r < 0 ? r : -ENOENT;
	if (!S_ISDIR(change->mode))
		return recorder_unlink(view, change);
	r = errno_result(unlinkat(change->lost_dir_fd, removal->name, AT_REMOVEDIR));
	return r == -ENOTEMPTY || r == -EEXIST ? silly_rename_rmdir(view, change->lost_dir_fd, removal->name)
					       : r;
}

/* A handle goes stale when someone removes its folder, but also when the server loses track of it. */
static bool removal_is_needless(const struct removal *removal)
{
	char top[PATH_MAX] = "", dir[PATH_MAX] = "";
	const struct view *view = removal->view;
	AUTO(free) char *path = NULL;
	struct backing now;
	int r;

	if (readlink(FD_PATH(view->volume->fd), top, sizeof(top) - 1) < 0 ||
	    readlink(FD_PATH(removal->change.lost_dir_fd), dir, sizeof(dir) - 1) < 0 ||
	    !path_beneath(dir, top))
		return false;
	path = path_join(path_beneath(dir, top), removal->name);
	r = path ? backing_stat(view, view->volume->fd, path, &now) : -ENOMEM;
	return r == -ENOENT || (r == 0 && !identity_equal(&now.identity, &removal->file.identity));
}

static void removal_run(struct removal *removal)
{
	int r = removal_make(removal);

	if (r == -ESTALE && removal_is_needless(removal))
		r = -ENOENT;
	recorder_after(removal->view, &removal->change, r);
	meter_note(METER_SENT);
	if (r < 0)
		quota_doubt(removal->view->quota);
	if (r < 0 && r != -ENOENT)
		settle_note_unsent(removal->view, removal->actor, removal->folder->path, removal->name, r);
}

static int64_t removals_work(void)
{
	struct removal *removal = LIST_FRONT(&removals.ready, struct removal, queued);
	struct folder *folder;

	if (!removal)
		return IO_POOL_NEVER;
	list_remove(&removal->queued);
	if (!list_is_empty(&removals.ready))
		io_pool_wake(&removals.pool);
	pthread_mutex_unlock(&removals.pool.lock);
	removal_run(removal);
	pthread_mutex_lock(&removals.pool.lock);
	folder = removal->folder;
	folder->removing--;
	lane_advance(folder);
	meter_add(METER_BACKLOG_CHANGES, (uint64_t)-1);
	removals.pending--;
	if (--folder->pending > 0)
		return 0;
	pin_put(TAKE(folder->pin));
	removals.pinned--;
	if (folder->own)
		removal_queue(TAKE(folder->own));
	pthread_cond_broadcast(&removals.progressed);
	return 0;
}

static void removals_clear(void)
{
	LIST_EACH (removal, &removals.all, struct removal, link) {
		actor_put(removal->actor);
		free(removal);
	}
	LIST_EACH (folder, &removals.folders, struct folder, link) {
		free(folder->path);
		free(folder);
	}
	list_init(&removals.all);
	list_init(&removals.folders);
	table_clear(&removals.by_name);
	table_clear(&removals.by_identity);
}

/* What was fetched ahead may have names that are hidden no longer. */
void removals_flush(void)
{
	if (removals.count == 0)
		return;

	GUARD(&removals.pool.lock);
	removals.flushes++;
	while (removals.pending > 0)
		io_pool_await(&removals.pool, &removals.progressed);
	removals.flushes--;
	ahead_forget();
	removals_clear();
	removals.count = 0;
}

/* In the middle of a run, a flush would drop what was fetched for the rest of it. */
void removals_tick(void)
{
	if (!atomic_exchange(&removals.has_grown, false) && removals.pending == 0)
		removals_flush();
}

void removals_interrupt(void)
{
	struct actor *actor = actor_current();

	if (actor)
		actor->removal_run = 0;
	removals_flush();
}

/* The gate changes what is beside a nested ".git" when that goes. */
bool removals_want(struct view *view, struct inode *dir, const char *name)
{
	return settle_may_put_off(view, dir) && ++actor_current()->removal_run > RUN_MIN &&
	       place_stored_name(&dir->place, name) == name && room_on_volume(view);
}

static bool is_emptied(struct view *view, struct inode *dir)
{
	AUTO(pin_put) struct pin *pin = NULL;
	AUTO(closedir) DIR *stream = NULL;
	struct dirent *found;
	int r = -1;

	if (ahead_is_empty(view, dir))
		return true;
	stream = resolve_dir(view, dir, &pin) == 0 ? dir_adopt(fd_reopen(pin->fd, O_RDONLY | O_DIRECTORY))
						   : NULL;
	while (stream && (r = dir_next(stream, &found)) > 0 && removals_hide(dir, found->d_name))
		continue;
	return r == 0;
}

/* Any other may yet be used through the view: an open file, or one that has other names. */
static bool victim_suits(struct view *view, const struct change *change)
{
	const struct backing *file = change->file;
	struct inode *inode = inodes_find(view->inodes, change->dir, change->name);
	bool suits = inode && !inode->has_twin && identity_equal(&inode->identity, &file->identity) &&
		     file->identity.dev == view->home_dev;

	if (suits && S_ISDIR(change->mode))
		suits = is_emptied(view, inode);
	else if (suits)
		suits = file->st.st_nlink == 1 && !file->is_kept && !inodes_is_shared(view->inodes, inode);
	if (inode)
		inodes_put(view->inodes, inode);
	return suits;
}

static void folder_free(struct folder *folder)
{
	free(folder->path);
	free(folder);
}
DEFINE_AUTO(folder, folder_free)

static char *dir_path(struct view *view, const struct inode *dir)
{
	struct inode_name name;
	char *path = NULL;

	if (!inodes_name(view->inodes, dir, 0, &name))
		return NULL;
	inodes_path(view->inodes, name.dir, name.text, &path);
	inodes_put(view->inodes, name.dir);
	return path;
}

/* The view shows every file as the job's own, so the volume may yet refuse. */
static bool dir_examine(struct view *view, struct inode *dir, int fd, struct backing *ret)
{
	if (!ahead_stat(view, dir, ret) && resolve_stat(view, dir, ret) < 0)
		return false;
	/* The kernel is going to get times that are only nearly true. */
	inodes_mark(view->inodes, dir);
	return !(ret->st.st_mode & S_ISVTX) && faccessat(fd, ".", W_OK | X_OK, 0) == 0;
}

/* Also if there is one already, since a flush may take that at any time. */
static struct folder *folder_new(struct view *view, struct inode *dir, int fd)
{
	AUTO(folder_free) struct folder *folder = calloc(1, sizeof(*folder));

	if (!folder || !(folder->path = dir_path(view, dir)) ||
	    !(removals_stat(dir, &folder->backing) || dir_examine(view, dir, fd, &folder->backing)))
		return NULL;
	list_init(&folder->lane);
	return TAKE(folder);
}

static struct folder *folder_enter(struct folder **fresh, struct pin *pin)
{
	const struct identity *identity = &(*fresh)->backing.identity;
	struct folder *folder;

	while (removals.pending > 0 && (removals.flushes > 0 || removals.pinned >= io_pool_folders_max()))
		io_pool_await(&removals.pool, &removals.progressed);
	folder = folder_find(identity);
	if (!folder) {
		folder = TAKE(*fresh);
		list_append(&removals.folders, &folder->link);
		table_add(&removals.by_identity, &folder->item, file_hash(identity->dev, identity->ino));
	}
	if (folder->pending++ == 0) {
		pin->refs++;
		folder->pin = pin;
		removals.pinned++;
	}
	return folder;
}

/* Takes over removal, and *fresh if it has a use for it. */
static void removal_enter(struct removal *removal, struct folder **fresh, struct pin *pin)
{
	int64_t now_us = clock_wall_us();
	GUARD(&removals.pool.lock);
	struct folder *folder = removal->folder = folder_enter(fresh, pin);
	struct folder *emptied = folder_find(&removal->file.identity);
	struct stat *st = &folder->backing.st;

	st->st_mtim = st->st_ctim = (struct timespec){ now_us / 1000000, now_us % 1000000 * 1000 };
	st->st_nlink -= S_ISDIR(removal->change.mode) && st->st_nlink > 2;
	removal->change.lost_dir_fd = folder->pin->fd;
	list_append(&removals.all, &removal->link);
	table_add(&removals.by_name, &removal->item, removal_hash(folder, removal->name));
	removals.has_grown = true;
	removals.count++;
	removals.pending++;
	meter_add(METER_BACKLOG_CHANGES, 1);
	if (emptied && emptied->pending > 0)
		emptied->own = removal;
	else
		removal_queue(removal);
}

int removals_add(struct view *view, struct change *change, struct pin *dir)
{
	size_t size = strlen(change->name) + 1;
	AUTO(free) struct removal *removal = NULL;
	AUTO(folder_free) struct folder *fresh = NULL;
	int r;

	if (removals.count >= UNSURE_REMOVALS_MAX)
		removals_flush();
	if (!victim_suits(view, change) || !(fresh = folder_new(view, change->dir, dir->fd)) ||
	    !(removal = malloc(sizeof(*removal) + size)))
		return 1;
	change->is_put_off = true;
	r = gate_enter(view, change);
	if (r < 0)
		return r;
	*removal = (struct removal){
		.view = view, .actor = actor_hold(actor_current()), .change = *change, .file = *change->file
	};
	memcpy(removal->name, change->name, size);
	removal->change.name = removal->change.lost_name = removal->name;
	removal->change.file = &removal->file;
	removal->change.lost = &removal->file.st;
	removal->actor->has_put_off = true;
	removal_enter(TAKE(removal), &fresh, dir);
	return gate_leave(view, change, 0);
}
