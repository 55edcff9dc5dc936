#include "fs/view/follow.h"

#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/eventfd.h>

#include "base/path.h"
#include "fs/view/git_names.h"
#include "fs/view/guard.h"
#include "fs/view/watch.h"

#define STALE_BYTES_MAX (1024 * 1024)

struct follow {
	int group, wake;
	/* Polling takes the news from such a descriptor, so the thread that waits has its own. */
	int mounts, mounts_to_wait;
	size_t budget;
	uint64_t home_key;

	pthread_mutex_t lock;
	struct stale stale;
	struct follow_counts counts;
	uint64_t mounts_digest;
	uint64_t layout;     /* for follow_layout */
	bool mounts_changed; /* since the digest */
	bool is_behind;      /* everything is stale, and not yet dropped */
};

struct node *stale_next(const struct stale *stale, size_t *offset, const char **ret_name)
{
	const char *record = buffer_front(&stale->records) + *offset;
	struct node *node;

	if (*offset >= buffer_size(&stale->records))
		return NULL;
	memcpy(&node, record, sizeof(void *));
	*ret_name = record + sizeof(void *);
	*offset += sizeof(void *) + strlen(*ret_name) + 1;
	return node;
}

void stale_clear(struct view *view, struct stale *stale)
{
	struct node *node;
	const char *name;

	for (size_t offset = 0; (node = stale_next(stale, &offset, &name));) {
		node->stale_count--;
		nodes_put(view->nodes, node);
	}
	buffer_clear(&stale->records);
	*stale = (struct stale){ 0 };
}

struct follow *follow_new(struct view *view)
{
	size_t budget = watch_budget();
	/* overlayfs says nothing of changes to its layers, and a file's handle changes when it is copied up.
	 */
	bool is_possible = view->volume->is_local && !view->births_change && budget;
	AUTO(close) int group = is_possible ? watch_open() : -1;
	AUTO(close) int mounts = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
	AUTO(close) int mounts_to_wait = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
	AUTO(close) int wake = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	struct follow *follow;
	uint64_t home_key;

	if (group < 0 || wake < 0 || mounts < 0 || mounts_to_wait < 0 ||
	    watch_key(view->context->fd, &home_key) < 0 || watch_add(group, view->context->fd, true) < 0)
		return NULL;
	follow = malloc(sizeof(*follow));
	if (!follow)
		return NULL;
	*follow = (struct follow){ .group = fd_take(&group),
				   .wake = fd_take(&wake),
				   .mounts = fd_take(&mounts),
				   /* For jobs it is enough to look when one begins. */
				   .mounts_to_wait = view->for_jobs ? -1 : fd_take(&mounts_to_wait),
				   .budget = budget,
				   .home_key = home_key,
				   .lock = PTHREAD_MUTEX_INITIALIZER,
				   .layout = 1,
				   .counts.wants_folders = true,
				   .mounts_digest = watch_mounts_digest(view->volume->fd) };
	return follow;
}

void follow_free(struct follow *follow)
{
	close(follow->group);
	close(follow->wake);
	close(follow->mounts);
	if (follow->mounts_to_wait >= 0)
		close(follow->mounts_to_wait);
	free(follow);
}

static int node_watch(struct view *view, int fd, struct node *node, struct backing *backing)
{
	struct backing now;
	uint64_t key;
	int r = watch_key(fd, &key);

	if (r < 0)
		return r;
	nodes_set_key(view->nodes, node, key);
	r = watch_add(view->follow->group, fd, S_ISDIR(node->identity.type));
	if (r == 0)
		r = backing_stat(view, fd, "", &now);
	if (r != 0 || !identity_equal(&now.identity, &node->identity))
		return -ESTALE;
	*backing = now;
	nodes_set_watched(view->nodes, node);
	return 0;
}

void follow_node(struct view *view, struct node *dir, const char *name, struct node *node,
		 struct backing *backing)
{
	struct follow *follow = view->follow;
	AUTO(close) int fd = -1;

	if (!follow || node->place.is_virtual)
		return;
	/* Another device may be network storage, of which the kernel reports only our own changes. */
	if (node->identity.dev == view->home_dev && nodes_watch_count(view->nodes) < follow->budget)
		fd = resolve_open(view, dir, name, &node->place);
	if ((fd < 0 || node_watch(view, fd, node, backing) < 0) && S_ISDIR(node->identity.type)) {
		GUARD(&follow->lock);
		follow->counts.is_complete = false;
	}
}

void follow_folders(struct view *view)
{
	struct follow *follow = view->follow;
	int r;

	pthread_mutex_lock(&follow->lock);
	follow->counts.wants_folders = false;
	pthread_mutex_unlock(&follow->lock);
	r = watch_add_tree(follow->group, view->context->fd, follow->budget / 4);
	pthread_mutex_lock(&follow->lock);
	follow->counts.is_complete = r >= 0 && !follow->counts.wants_folders;
	/* For whatever happened in a folder before it had its watch. */
	follow->counts.anywhere++;
	pthread_mutex_unlock(&follow->lock);
}

void follow_wait(struct view *view)
{
	struct pollfd sources[] = { { .fd = view->follow->group, .events = POLLIN },
				    { .fd = view->follow->mounts_to_wait, .events = POLLPRI },
				    { .fd = view->follow->wake, .events = POLLIN } };
	eventfd_t wakes;

	if (poll(sources, COUNT_OF(sources), -1) > 0 && sources[2].revents)
		eventfd_read(view->follow->wake, &wakes);
}

void follow_wake(struct view *view)
{
	eventfd_write(view->follow->wake, 1);
}

static void note_loss(struct follow *follow)
{
	follow->stale.everything = follow->is_behind = true;
	follow->layout++;
}

static void note_unknown_folders(struct follow *follow)
{
	follow->counts.anywhere++;
	follow->counts.is_complete = false;
	follow->counts.wants_folders = true;
}

/* Takes the reference to node, which may be NULL. */
static void note_stale(struct view *view, struct node *node, const char *name)
{
	struct stale *stale = &view->follow->stale;
	char record[sizeof(void *) + NAME_MAX + 1];
	size_t size = strlen(name) + 1;

	if (!node)
		return;
	if (size <= NAME_MAX + 1 && buffer_size(&stale->records) < STALE_BYTES_MAX) {
		memcpy(record, &node, sizeof(void *));
		memcpy(record + sizeof(void *), name, size);
		if (buffer_append(&stale->records, record, sizeof(void *) + size) == 0) {
			node->stale_count++;
			return;
		}
	}
	note_loss(view->follow);
	nodes_put(view->nodes, node);
}

/* The watches of folders that have no node are the context's, from follow_folders. */
static bool is_in_context(struct view *view, uint64_t dir_key)
{
	struct node *dir = nodes_find_key(view->nodes, dir_key, 0);
	AUTO(free) char *path = NULL;
	bool inside;

	if (!dir)
		return true;
	inside = nodes_path(view->nodes, dir, ".", &path) < 0 || path_beneath(path, view->context->id);
	nodes_put(view->nodes, dir);
	return inside;
}

static void note_name(struct view *view, struct node *dir, const char *stored)
{
	const struct git_name *git = git_name_find_stored(stored);
	const struct name_map *map = dir->place.map;

	nodes_hold(view->nodes, dir);
	note_stale(view, dir, git ? git->name : stored);
	if (map && strcmp(stored, map->stored) == 0) {
		nodes_hold(view->nodes, dir);
		note_stale(view, dir, map->name);
	}
	note_stale(view, dir, "");
}

/* The next inode may get the same number and creation time, and must not pass for the one that was watched.
 */
static void note_gone(struct view *view, uint64_t key)
{
	struct node *node;

	for (size_t i = 0; (node = nodes_find_key(view->nodes, key, i)); i++) {
		if (nodes_retire(view->nodes, node)) {
			node->is_gone = true;
			note_stale(view, node, "");
		} else {
			nodes_put(view->nodes, node);
		}
	}
}

static void note(void *data, const struct notice *notice)
{
	struct view *view = data;
	struct follow *follow = view->follow;
	/* workfs replaces this file directly, from this process too. */
	bool is_ours = notice->dir == follow->home_key && strcmp(notice->name, CONTEXT_FILE) == 0;
	struct node *node;

	if (notice->is_loss) {
		note_loss(follow);
		note_unknown_folders(follow);
		follow->counts.in_context++;
		return;
	}
	follow->layout += notice->is_of_folder || !notice->is_own;
	if (notice->is_gone && notice->inode)
		note_gone(view, notice->inode);
	if (notice->is_own && !is_ours)
		return;
	if (notice->dir && notice->is_certain && !is_ours) {
		follow->counts.anywhere++;
		follow->counts.in_context += is_in_context(view, notice->dir);
	}
	if (notice->is_of_name && notice->is_of_folder)
		note_unknown_folders(follow);
	for (size_t i = 0; notice->inode && (node = nodes_find_key(view->nodes, notice->inode, i)); i++)
		note_stale(view, node, "");
	for (size_t i = 0; notice->is_of_name && (node = nodes_find_key(view->nodes, notice->dir, i)); i++)
		note_name(view, node, notice->name);
}

static void mounts_check(struct view *view)
{
	struct follow *follow = view->follow;
	uint64_t digest = watch_mounts_digest(view->volume->fd);

	if (digest != follow->mounts_digest) {
		note_loss(follow);
		note_unknown_folders(follow);
	}
	follow->mounts_digest = digest;
	follow->mounts_changed = false;
}

/* Under the lock. One system call, if there are none. */
static void notices_read(struct view *view)
{
	struct pollfd sources[] = { { .fd = view->follow->group, .events = POLLIN },
				    { .fd = view->follow->mounts, .events = POLLPRI } };
	bool failed = poll(sources, COUNT_OF(sources), 0) < 0;

	if (failed || sources[0].revents)
		watch_read(view->follow->group, note, view);
	if (failed || sources[1].revents) {
		view->follow->mounts_changed = true;
		view->follow->layout++;
	}
}

struct stale follow_take(struct view *view)
{
	struct follow *follow = view->follow;
	struct stale stale = { 0 };

	if (follow) {
		GUARD(&follow->lock);
		notices_read(view);
		if (follow->mounts_changed)
			mounts_check(view);
		stale = follow->stale;
		follow->stale = (struct stale){ 0 };
	}
	return stale;
}

/* Reads notices for a caller that will not act on them, and so wakes the thread that will. */
static void notices_peek(struct view *view)
{
	struct follow *follow = view->follow;

	notices_read(view);
	if (follow->stale.everything || buffer_size(&follow->stale.records) || follow->counts.wants_folders)
		follow_wake(view);
}

bool follow_is_current(struct view *view, struct node *node)
{
	if (!node->is_watched)
		return false;
	GUARD(&view->follow->lock);
	notices_peek(view);
	return !view->follow->is_behind && !node->stale_count;
}

uint64_t follow_layout(struct view *view)
{
	if (!view->follow)
		return 0;
	GUARD(&view->follow->lock);
	notices_peek(view);
	return view->follow->layout;
}

void follow_caught_up(struct view *view)
{
	if (view->follow) {
		GUARD(&view->follow->lock);
		view->follow->is_behind = view->follow->stale.everything;
		view->follow->layout++;
	}
}

struct follow_counts follow_counts(struct view *view)
{
	if (!view->follow)
		return (struct follow_counts){ 0 };
	GUARD(&view->follow->lock);
	notices_peek(view);
	return view->follow->counts;
}
