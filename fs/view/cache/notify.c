#include "fs/view/cache/notify.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/guard.h"
#include "base/path.h"
#include "fs/view/cache/watch.h"
#include "fs/view/common/git-names.h"
#include "fs/view/common/workers.h"

#define STALE_BYTES_MAX (1024 * 1024)

struct notify {
	int group, wake;
	/* Polling takes the news from such a descriptor, so the thread that waits has its own. */
	int mounts, mounts_to_wait;
	size_t budget;
	uint64_t home_key;

	pthread_mutex_t lock;
	struct stale stale;
	struct notify_counts counts;
	uint64_t mounts_digest;
	uint64_t others_finished; /* workers_of_others, before notices were last read */
	uint64_t layout;          /* for notify_layout */
	bool mounts_changed;      /* since the digest */
	bool is_behind;           /* everything is stale, and not yet dropped */
};

struct inode *stale_next(const struct stale *stale, size_t *offset, const char **ret_name)
{
	const char *record = buffer_front(&stale->records) + *offset;
	struct inode *inode;

	if (*offset >= buffer_size(&stale->records))
		return NULL;
	memcpy(&inode, record, sizeof(void *));
	*ret_name = record + sizeof(void *);
	*offset += sizeof(void *) + strlen(*ret_name) + 1;
	return inode;
}

void stale_clear(struct view *view, struct stale *stale)
{
	struct inode *inode;
	const char *name;

	for (size_t offset = 0; (inode = stale_next(stale, &offset, &name));) {
		inode->stale_count--;
		inodes_put(view->inodes, inode);
	}
	buffer_clear(&stale->records);
	*stale = (struct stale){ 0 };
}

struct notify *notify_new(struct view *view)
{
	size_t budget = watch_budget();
	/* overlayfs says nothing of changes to its layers, and a file's handle changes when it is copied up.
	 */
	bool is_possible = view->volume->is_local && !view->births_change && budget;
	AUTO(close) int group = is_possible ? watch_open() : -1;
	AUTO(close) int mounts = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
	AUTO(close) int mounts_to_wait = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
	AUTO(close) int wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct notify *notify;
	uint64_t home_key;

	if (group < 0 || wake < 0 || mounts < 0 || mounts_to_wait < 0 ||
	    watch_key(view->context->fd, &home_key) < 0 || watch_add(group, view->context->fd, true) < 0)
		return NULL;
	notify = malloc(sizeof(*notify));
	if (!notify)
		return NULL;
	*notify = (struct notify){ .group = fd_take(&group),
				   .wake = fd_take(&wake),
				   .mounts = fd_take(&mounts),
				   .mounts_to_wait = fd_take(&mounts_to_wait),
				   .budget = budget,
				   .home_key = home_key,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .layout = 1,
				   .counts.wants_folders = true,
				   .mounts_digest = watch_mounts_digest(view->volume->fd) };
	return notify;
}

void notify_free(struct view *view)
{
	struct notify *notify = TAKE(view->notify);

	stale_clear(view, &notify->stale);
	close(notify->group);
	close(notify->wake);
	close(notify->mounts);
	close(notify->mounts_to_wait);
	free(notify);
}

static int inode_watch(struct view *view, int fd, struct inode *inode, struct backing *backing)
{
	struct backing now;
	uint64_t key;
	int r = watch_key(fd, &key);

	if (r < 0)
		return r;
	inodes_set_key(view->inodes, inode, key);
	r = watch_add(view->notify->group, fd, S_ISDIR(inode->identity.type));
	if (r == 0)
		r = backing_stat(view, fd, "", &now);
	if (r != 0 || !identity_equal(&now.identity, &inode->identity))
		return -ESTALE;
	*backing = now;
	inodes_set_watched(view->inodes, inode);
	return 0;
}

void notify_watch_inode(struct view *view, struct inode *dir, const char *name, struct inode *inode,
			struct backing *backing)
{
	struct notify *notify = view->notify;
	AUTO(close) int fd = -1;

	if (!notify || inode->place.is_virtual)
		return;
	/* Another device may be network storage, of which the kernel reports only our own changes. */
	if (inode->identity.dev == view->home_dev && inodes_watch_count(view->inodes) < notify->budget)
		fd = resolve_open(view, dir, name, &inode->place);
	if ((fd < 0 || inode_watch(view, fd, inode, backing) < 0) && S_ISDIR(inode->identity.type)) {
		GUARD(&notify->lock);
		notify->counts.is_complete = false;
	}
}

void notify_folders(struct view *view)
{
	struct notify *notify = view->notify;
	int r;

	pthread_mutex_lock(&notify->lock);
	notify->counts.wants_folders = false;
	pthread_mutex_unlock(&notify->lock);
	r = watch_add_tree(notify->group, view->context->fd, notify->budget / 4);
	pthread_mutex_lock(&notify->lock);
	notify->counts.is_complete = r >= 0 && !notify->counts.wants_folders;
	/* For whatever happened in a folder before it had its watch. */
	notify->counts.anywhere++;
	pthread_mutex_unlock(&notify->lock);
}

void notify_wait(struct view *view)
{
	/* For jobs it is enough to look at the mounts when one begins. */
	struct pollfd sources[] = { { .fd = view->notify->group, .events = POLLIN },
				    { .fd = view->is_mounted ? view->notify->mounts_to_wait : -1,
				      .events = POLLPRI },
				    { .fd = view->notify->wake, .events = POLLIN } };
	eventfd_t wakes;

	if (poll(sources, COUNT_OF(sources), -1) > 0 && sources[2].revents)
		eventfd_read(view->notify->wake, &wakes);
}

void notify_wake(struct view *view)
{
	eventfd_write(view->notify->wake, 1);
}

static void note_loss(struct notify *notify)
{
	notify->stale.everything = notify->is_behind = true;
	notify->layout++;
}

static void note_unknown_folders(struct notify *notify)
{
	notify->counts.anywhere++;
	notify->counts.is_complete = false;
	notify->counts.wants_folders = true;
}

/* Takes the reference to inode, which may be NULL. */
static void note_stale(struct view *view, struct inode *inode, const char *name)
{
	struct stale *stale = &view->notify->stale;
	char record[sizeof(void *) + NAME_MAX + 1];
	size_t size = strlen(name) + 1;

	if (!inode)
		return;
	if (size <= NAME_MAX + 1 && buffer_size(&stale->records) < STALE_BYTES_MAX) {
		memcpy(record, &inode, sizeof(void *));
		memcpy(record + sizeof(void *), name, size);
		if (buffer_append(&stale->records, record, sizeof(void *) + size) == 0) {
			inode->stale_count++;
			return;
		}
	}
	note_loss(view->notify);
	inodes_put(view->inodes, inode);
}

/* The watches of folders that have no inode are the context's, from notify_folders. */
static bool is_in_context(struct view *view, uint64_t dir_key)
{
	struct inode *dir = inodes_find_key(view->inodes, dir_key, 0);
	AUTO(free) char *path = NULL;
	bool inside;

	if (!dir)
		return true;
	inside = inodes_path(view->inodes, dir, ".", &path) < 0 || path_beneath(path, view->context->id);
	inodes_put(view->inodes, dir);
	return inside;
}

static void note_name(struct view *view, struct inode *dir, const char *stored)
{
	const struct git_name *git = git_name_find_stored(stored);
	const struct name_map *map = dir->place.map;

	inodes_hold(view->inodes, dir);
	note_stale(view, dir, git ? git->name : stored);
	if (map && strcmp(stored, map->stored) == 0) {
		inodes_hold(view->inodes, dir);
		note_stale(view, dir, map->name);
	}
	note_stale(view, dir, "");
}

/* The next inode may get the same number and creation time, and must not pass for the one that was watched.
 */
static void note_gone(struct view *view, uint64_t key)
{
	struct inode *inode;

	for (size_t i = 0; (inode = inodes_find_key(view->inodes, key, i)); i++) {
		if (inodes_retire(view->inodes, inode)) {
			inode->is_gone = true;
			note_stale(view, inode, "");
		} else {
			inodes_put(view->inodes, inode);
		}
	}
}

static void note(void *data, const struct notice *notice)
{
	struct view *view = data;
	struct notify *notify = view->notify;
	/* workfs replaces this file directly, from this process too. */
	bool is_ours = notice->dir == notify->home_key && strcmp(notice->name, CONTEXT_FILE) == 0;
	/* The kernel names only the process, so a notice is another view's if it can be. */
	bool is_own = notice->is_own && workers_of_others(view).begun == notify->others_finished;
	struct inode *inode;

	if (notice->is_loss) {
		note_loss(notify);
		note_unknown_folders(notify);
		notify->counts.in_context++;
		return;
	}
	/* Of the view's own changes, only a move can put a checked folder beneath an unchecked one. */
	notify->layout += (notice->is_of_folder && notice->is_move) || !is_own;
	if (notice->is_gone && notice->inode)
		note_gone(view, notice->inode);
	if (is_own && !is_ours)
		return;
	if (notice->dir && notice->is_certain && !is_ours) {
		notify->counts.anywhere++;
		notify->counts.in_context += is_in_context(view, notice->dir);
	}
	if (notice->is_of_name && notice->is_of_folder)
		note_unknown_folders(notify);
	for (size_t i = 0; notice->inode && (inode = inodes_find_key(view->inodes, notice->inode, i)); i++)
		note_stale(view, inode, "");
	for (size_t i = 0; notice->is_of_name && (inode = inodes_find_key(view->inodes, notice->dir, i)); i++)
		note_name(view, inode, notice->name);
}

static void mounts_check(struct view *view)
{
	struct notify *notify = view->notify;
	uint64_t digest = watch_mounts_digest(view->volume->fd);

	if (digest != notify->mounts_digest) {
		note_loss(notify);
		note_unknown_folders(notify);
	}
	notify->mounts_digest = digest;
	notify->mounts_changed = false;
}

/* Under the lock. One system call, if there are none. */
static void notices_read(struct view *view)
{
	struct pollfd sources[] = { { .fd = view->notify->group, .events = POLLIN },
				    { .fd = view->notify->mounts, .events = POLLPRI } };
	uint64_t others_finished = workers_of_others(view).finished;
	bool failed = poll(sources, COUNT_OF(sources), 0) < 0;

	if (failed || sources[0].revents)
		watch_read(view->notify->group, note, view);
	view->notify->others_finished = others_finished;
	if (failed || sources[1].revents) {
		view->notify->mounts_changed = true;
		view->notify->layout++;
	}
}

struct stale notify_take(struct view *view)
{
	struct notify *notify = view->notify;
	struct stale stale = { 0 };

	if (notify) {
		GUARD(&notify->lock);
		notices_read(view);
		if (notify->mounts_changed)
			mounts_check(view);
		stale = notify->stale;
		notify->stale = (struct stale){ 0 };
	}
	return stale;
}

/* Reads notices for a caller that will not act on them, and so wakes the thread that will. */
static void notices_peek(struct view *view)
{
	struct notify *notify = view->notify;

	notices_read(view);
	if (notify->stale.everything || buffer_size(&notify->stale.records) || notify->counts.wants_folders)
		notify_wake(view);
}

bool notify_is_current(struct view *view, struct inode *inode)
{
	if (!inode->is_watched)
		return false;
	GUARD(&view->notify->lock);
	notices_peek(view);
	return !view->notify->is_behind && !inode->stale_count;
}

uint64_t notify_layout(struct view *view)
{
	if (!view->notify)
		return 0;
	GUARD(&view->notify->lock);
	notices_peek(view);
	return view->notify->layout;
}

void notify_caught_up(struct view *view)
{
	if (view->notify) {
		GUARD(&view->notify->lock);
		view->notify->is_behind = view->notify->stale.everything;
		view->notify->layout++;
	}
}

struct notify_counts notify_counts(struct view *view)
{
	if (!view->notify)
		return (struct notify_counts){ 0 };
	GUARD(&view->notify->lock);
	notices_peek(view);
	return view->notify->counts;
}
