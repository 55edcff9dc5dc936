#include "fs/view/inodes/writer-mark.h"

#include <fcntl.h>

#include "base/guard.h"
#include "base/io.h"
#include "base/path.h"
#include "fs/view/common/view.h"
#include "fs/view/inodes/inode.h"
#include "fs/volume/state.h"

#define FIRST_BYTE (INT64_C(1) << 61) /* above those that the daemon locks */
#define RANGE_COUNT (UINT64_C(1) << 31)
#define RANGE_SIZE (INT64_C(1) << 29)

/* All marks share a descriptor, and each has a byte of its own, so that clearing one leaves the others. */
static struct {
	pthread_mutex_t lock;
	struct pin *locks;
	atomic_uint serial;
} marks = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* The device's number differs between machines. */
static off_t range_start(uint64_t ino)
{
	return FIRST_BYTE + (off_t)(file_hash(0, ino) % RANGE_COUNT) * RANGE_SIZE;
}

static int locks_open(const struct view *view)
{
	return open_beneath(view->context->state_fd, STATE_FILES_LOCK, O_RDWR | O_CREAT, 0600);
}

/* A reference, or NULL. The one that has failed is replaced: NFS refuses a descriptor whose locks it has
 * lost. */
static struct pin *locks_get(const struct view *view, const struct pin *failed)
{
	GUARD(&marks.lock);

	if (failed && marks.locks == failed)
		pin_put(TAKE(marks.locks));
	int fd = marks.locks ? -1 : locks_open(view);

	if (fd >= 0)
		marks.locks = pin_new(fd);
	if (marks.locks)
		marks.locks->refs++;
	return marks.locks;
}

static int byte_lock(const struct pin *locks, off_t byte)
{
	return locks ? range_lock(locks->fd, F_RDLCK, byte, 1) : -ENOLCK;
}

int writer_mark_set(const struct view *view, const struct identity *file, struct writer_mark *mark)
{
	off_t byte = range_start(file->ino) + marks.serial++ % RANGE_SIZE;
	AUTO(pin_put) struct pin *locks = locks_get(view, NULL);
	int r = byte_lock(locks, byte);

	if (r < 0 && r != -EAGAIN && locks) {
		AUTO(pin_put) struct pin *failed = locks;

		locks = locks_get(view, failed);
		r = byte_lock(locks, byte);
	}
	if (r == 0)
		*mark = (struct writer_mark){ TAKE(locks), byte };
	return r;
}

void writer_mark_clear(struct writer_mark *mark)
{
	AUTO(pin_put) struct pin *locks = TAKE(mark->locks);

	if (locks)
		range_lock(locks->fd, F_UNLCK, mark->byte, 1);
}

int writer_marks_exclude(const struct view *view, const struct identity *file)
{
	AUTO(close) int fd = locks_open(view);
	int r = fd < 0 ? fd : range_lock(fd, F_WRLCK, range_start(file->ino), RANGE_SIZE);

	return r < 0 ? r : fd_take(&fd);
}

bool writer_marks_exist(const struct view *view, uint64_t ino)
{
	AUTO(close) int fd = locks_open(view);

	return fd >= 0 && range_is_locked(fd, ino ? range_start(ino) : FIRST_BYTE, ino ? RANGE_SIZE : 0) > 0;
}
