#include "fs/view/gate/edit.h"

#include <fcntl.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/path.h"
#include "base/thread.h"
#include "fs/view/cache/ahead.h"
#include "fs/view/inodes/handle.h"
#include "fs/view/inodes/resolve.h"

#define CLOSE_WAIT_MS 1000
#define MARK_PAUSE_US 2000
/* Past either, a writer goes ahead, and it is the edit that fails. The edit needs threads too. */
#define WRITER_WAIT_US 5000000
#define WAITERS_MAX (VIEW_THREADS_MAX / 2)
/*
 * The kernel looks a name up again only once, so a writer that was sent back must get the new file before
 * that is edited. Only one that never comes takes this long.
 */
#define WRITERS_TURN_US 3000000

static struct {
	pthread_mutex_t lock;
	pthread_cond_t ended;
	const struct actor *_Atomic editor; /* changed under the lock; NULL if there is no edit */
	struct identity file;
	int marks_fd; /* keeps other nodes' writers out */
	bool was_changed;
	unsigned waiters;
	pid_t returning[VIEW_THREADS_MAX]; /* the threads that were sent back */
	atomic_uint returning_count;       /* changed under the lock */
	int64_t next_us;                   /* when the next edit may begin without them */
} edit = { .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER, .marks_fd = -1 };

static void edit_claim(const struct inode *inode)
{
	const struct actor *editor = actor_current();
	GUARD(&edit.lock);

	while ((edit.waiters > 0 || edit.returning_count > 0) &&
	       thread_wait(&edit.ended, &edit.lock, edit.next_us) == 0)
		continue;
	edit.returning_count = 0;
	edit.editor = editor;
	edit.file = inode->identity;
	ahead_pause(true);
	fd_close(&edit.marks_fd);
}

static int marks_await(const struct view *view, const struct inode *inode)
{
	int64_t until_us = clock_steady_us() + CLOSE_WAIT_MS * INT64_C(1000);
	int fd;

	while ((fd = writer_marks_exclude(view, &inode->identity)) == -EAGAIN && clock_steady_us() < until_us)
		usleep(MARK_PAUSE_US);
	return fd;
}

static int edit_begin(struct view *view, const struct inode *inode)
{
	edit_claim(inode);
	/* For the opens that have got past the check. */
	view_unlock(view_lock_exclusive(view));

	AUTO(close)
	int marks_fd = handles_await_writers(view->handles, &inode->identity, CLOSE_WAIT_MS)
			       ? marks_await(view, inode)
			       : -EAGAIN;

	if (marks_fd < 0) {
		edit_end(actor_current());
		return marks_fd == -EAGAIN ? -ETXTBSY : marks_fd;
	}

	GUARD(&edit.lock);
	if (edit.editor)
		edit.marks_fd = fd_take(&marks_fd);
	edit.was_changed = false;
	return 0;
}

/* Under the lock. This thread's request is to open the file for writing. */
static void writer_note(const struct inode *inode)
{
	pid_t pid = actor_request_pid();

	for (unsigned i = 0; i < edit.returning_count; i++)
		if (edit.returning[i] == pid)
			edit.returning[i] = edit.returning[--edit.returning_count];
	if (inode->is_replaced && edit.returning_count < COUNT_OF(edit.returning)) {
		edit.returning[edit.returning_count++] = pid;
		edit.next_us = clock_steady_us() + WRITERS_TURN_US;
	}
	pthread_cond_broadcast(&edit.ended);
}

/* Under tree_lock, which it gives up if it waits, and then returns true. */
static bool writer_wait(struct view *view, const struct inode *inode, int64_t until_us)
{
	GUARD(&edit.lock);

	if (!edit.editor || !identity_equal(&edit.file, &inode->identity) || edit.waiters >= WAITERS_MAX ||
	    clock_steady_us() >= until_us) {
		writer_note(inode);
		return false;
	}
	view_unlock(view);
	edit.waiters++;
	thread_wait(&edit.ended, &edit.lock, until_us);
	edit.waiters--;
	writer_note(inode);
	return true;
}

int edit_lock_to_open(struct view *view, struct inode *inode, bool changes)
{
	bool is_editor = actor_is_editor();
	int r = is_editor && !changes ? edit_begin(view, inode) : 0;

	view_lock(view);
	if (changes && !is_editor && (edit.editor || edit.returning_count > 0 || inode->is_replaced)) {
		int64_t until_us = clock_steady_us() + WRITER_WAIT_US;

		while (writer_wait(view, inode, until_us))
			view_lock(view);
	}
	return r;
}

static bool is_edited_here(const struct inode *inode)
{
	GUARD(&edit.lock);

	return edit.editor && identity_equal(&edit.file, &inode->identity);
}

/* A volume that has no lock to spare doesn't stop the writer, which is then like a direct one. */
int edit_mark_writer(struct view *view, struct handle *handle, const struct inode *inode)
{
	int64_t until_us = clock_steady_us() + WRITER_WAIT_US;

	if (!actor_is_mount_user() || inode->place.is_virtual)
		return 0;
	while (writer_mark_set(view, &inode->identity, &handle->mark) == -EAGAIN && !handle->is_new &&
	       !is_edited_here(inode)) {
		if (clock_steady_us() >= until_us)
			return -EBUSY;
		view_unlock(view);
		usleep(MARK_PAUSE_US);
		view_lock(view);
	}
	return 0;
}

/* Linux gives no read lease on a file that is open for writing. Network storage has its own reasons. */
static bool lease_is_refused(int fd)
{
	return fd >= 0 && fcntl(fd, F_SETLEASE, F_RDLCK) < 0 && errno == EAGAIN;
}

static bool has_direct_writer(const struct view *view, const struct change *change)
{
	AUTO(close)
	int fd = view->volume->is_local
			 ? open_beneath(change->lost_dir_fd, change->lost_name, O_RDONLY | O_NONBLOCK, 0)
			 : -1;

	return lease_is_refused(fd);
}

int edit_check_overwrite(struct view *view, const struct inode *inode, int path_fd)
{
	AUTO(close) int fd = -1;
	bool is_claimed, was_changed;

	if (!edit.editor || edit.editor != actor_current())
		return 0;
	pthread_mutex_lock(&edit.lock);
	is_claimed = identity_equal(&edit.file, &inode->identity);
	was_changed = edit.was_changed;
	pthread_mutex_unlock(&edit.lock);
	if (!is_claimed || was_changed || !handles_await_writers(view->handles, &inode->identity, 0))
		return -EAGAIN;
	fd = view->volume->is_local ? fd_reopen(path_fd, O_RDONLY | O_NONBLOCK) : -1;
	return lease_is_refused(fd) ? -ETXTBSY : 0;
}

int edit_check_rename(struct view *view, const struct change *change)
{
	struct identity file;
	struct inode *inode;
	bool was_changed;

	if (!edit.editor || edit.editor != actor_current())
		return 0;
	pthread_mutex_lock(&edit.lock);
	file = edit.file;
	was_changed = edit.was_changed;
	pthread_mutex_unlock(&edit.lock);
	if (was_changed || !change->lost || change->lost->st_dev != file.dev ||
	    change->lost->st_ino != file.ino || !handles_await_writers(view->handles, &file, 0))
		return -EAGAIN;
	if (has_direct_writer(view, change))
		return -ETXTBSY;
	inode = inodes_find(view->inodes, change->to_dir, change->to_name);
	if (inode) {
		/* Its other names, if it has any, get a new inode. */
		inodes_retire(view->inodes, inode);
		inode->is_replaced = true;
		inodes_put(view->inodes, inode);
	}
	return 0;
}

void edit_note_change(const struct change *change)
{
	if (!edit.editor)
		return;
	if (change->kind == CHANGE_RENAME && edit.editor == actor_current()) {
		edit_end(edit.editor);
		return;
	}

	GUARD(&edit.lock);
	edit.was_changed |= change->inode && identity_equal(&edit.file, &change->inode->identity);
}

void edit_end(const struct actor *actor)
{
	GUARD(&edit.lock);

	if (!actor || edit.editor != actor)
		return;
	edit.editor = NULL;
	ahead_pause(false);
	fd_close(&edit.marks_fd);
	if (edit.waiters > 0)
		edit.next_us = clock_steady_us() + WRITERS_TURN_US;
	pthread_cond_broadcast(&edit.ended);
}
