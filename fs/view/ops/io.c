/* The data of open files. */
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

#include "fs/view/inodes/deferred.h"
#include "fs/view/ops/op.h"

/* Keeps one request, which holds up renames, short. The caller asks again for the rest. */
#define COPY_MAX (16 * 1024 * 1024)

/* The kernel takes a short read for the end of the file. */
static int read_fully(int fd, char *data, size_t size, off_t offset)
{
	size_t done = 0;

	while (done < size) {
		int r = errno_result(TEMP_FAILURE_RETRY(pread(fd, data + done, size - done, offset + done)));

		if (r < 0)
			return r;
		if (r == 0)
			break;
		done += r;
	}
	return done;
}

static int read_fetched(const struct file_data *fetched, char *data, size_t size, off_t offset)
{
	size_t start = MIN((size_t)offset, fetched->size);

	size = MIN(size, fetched->size - start);
	memcpy(data, fetched->bytes + start, size);
	return (int)size;
}

/* What was fetched ahead also serves the reader of a file that someone has replaced since. */
static void op_read(fuse_req_t req, fuse_ino_t id, size_t size, off_t offset, struct fuse_file_info *info)
{
	struct handle *handle = op_handle_as_opener(info);
	bool is_fetched = handle->data && handle->is_deferred;
	AUTO(free) char *data = malloc(size + 1);
	int r = data ? access_check_read(op_view(req), handle->inode) : -ENOMEM;

	(void)id;
	cache_note_read(op_view(req), handle->inode, offset, size);
	if (r == 0 && !(is_fetched && ahead_data_is_current(handle->data, handle->inode))) {
		r = deferred_open(op_view(req), handle);
		is_fetched &= r == -ESTALE;
		r = is_fetched ? 0 : r;
	}
	if (r == 0 && is_fetched)
		r = read_fetched(handle->data, data, size, offset);
	else if (r == 0)
		r = read_fully(handle->pin->fd, data, size, offset);
	if (r < 0)
		op_reply(req, r);
	else
		fuse_reply_buf(req, data, r);
}

static struct change write_change(const struct handle *handle, off_t offset, off_t length)
{
	return (struct change){ .kind = CHANGE_WRITE,
				.inode = handle->inode,
				.fd = handle->pin->fd,
				.pin = handle->pin,
				.offset = offset,
				.length = length,
				.overwritten = length };
}

static int write_done(struct view *view, struct handle *handle, struct change *change, int r)
{
	if (!view->volume->is_local && !handle->inode->is_staged)
		handle->dirty = true;
	cache_keep(view, handle->inode);
	return gate_leave(view, change, stage_note_change(change, r));
}

static void count_reply(fuse_req_t req, int result)
{
	if (result < 0)
		op_reply(req, result);
	else
		fuse_reply_write(req, result);
}

/*
 * While a file is open for writing, NFS and ceph-fuse trust its size. NFS also keeps its last page when it
 * learns of another client's append, which it then overwrites with zeros. Asking is cheap only with no data
 * unsent.
 */
static void append_prepare(struct handle *handle, size_t size)
{
	int flags = AT_EMPTY_PATH | (handle->dirty ? AT_STATX_DONT_SYNC : AT_STATX_FORCE_SYNC);
	struct statx status;
	int64_t end;

	if (statx(handle->pin->fd, "", flags, STATX_SIZE, &status) < 0)
		return;
	end = amount_clamp(status.stx_size);
	if (atomic_exchange(&handle->append_end, end + size) != end)
		posix_fadvise(handle->pin->fd, end - end % getpagesize(), 0, POSIX_FADV_DONTNEED);
}

static int file_write(struct view *view, struct fuse_file_info *info, struct iovec vector, off_t offset)
{
	AUTO(view_unlock) struct view *locked = view_lock(view);
	struct change change = write_change(op_handle(info), offset, vector.iov_len);
	int r;

	/* The kernel's idea of the end misses what was appended outside this view. */
	change.appends = (info->flags & O_APPEND) && !info->writepage;
	change.is_of_page = info->writepage;
	r = change.inode->is_unsent ? -EIO : gate_enter(locked, &change);
	if (r < 0)
		return r;
	if (change.appends && !view->volume->is_local && !change.inode->is_staged)
		append_prepare(op_handle(info), vector.iov_len);
	return write_done(view, op_handle(info), &change,
			  GATE_CALL(view, &change,
				    errno_result(pwritev2(change.fd, &vector, 1, offset,
							  change.appends ? RWF_APPEND : 0))));
}

static void op_write(fuse_req_t req, fuse_ino_t id, const char *data, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	struct inode *inode = op_handle_as_opener(info)->inode;
	struct iovec vector = { .iov_base = (void *)data, .iov_len = size };
	struct view *view = op_view(req);
	int r = stage_before_change(view, inode, size);
	bool was_staged = inode->is_staged;

	(void)id;
	r = r ?: file_write(view, info, vector, offset);
	/* Others have filled the stage's disk. */
	if (r == -ENOSPC && was_staged) {
		stage_settle(view, inode);
		r = file_write(view, info, vector, offset);
	}
	count_reply(req, r);
}

/* Space set aside past the end of a file is in no size, so no count could find it. */
static int check_allocation(struct view *view, int fd, int mode, off_t offset, off_t length)
{
	struct backing backing;
	int r;

	if (!(mode & FALLOC_FL_KEEP_SIZE) || (mode & FALLOC_FL_PUNCH_HOLE))
		return 0;
	r = backing_stat(view, fd, "", &backing);
	return r == 0 && length > backing.st.st_size - offset ? -EOPNOTSUPP : r;
}

static void op_fallocate(fuse_req_t req, fuse_ino_t id, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	AUTO(view_unlock) struct view *view = op_view(req);
	struct change change =
		write_change(op_handle_as_opener(info), offset, mode & FALLOC_FL_PUNCH_HOLE ? 0 : length);
	int r;

	(void)id;
	stage_settle(view, change.inode);
	view_lock(view);
	r = change.inode->is_unsent ? -EIO : check_allocation(view, change.fd, mode, offset, length);
	change.overwritten = mode & ~FALLOC_FL_KEEP_SIZE ? length : 0;
	if (r == 0)
		r = gate_enter(view, &change);
	if (r == 0)
		r = write_done(
			view, op_handle(info), &change,
			GATE_CALL(view, &change, errno_result(fallocate(change.fd, mode, offset, length))));
	op_reply(req, r);
}

static void op_copy_file_range(fuse_req_t req, fuse_ino_t from_id, off_t from_offset,
			       struct fuse_file_info *from, fuse_ino_t id, off_t offset,
			       struct fuse_file_info *info, size_t size, int flags)
{
	AUTO(view_unlock) struct view *view = view_lock(op_view(req));
	struct change change =
		write_change(op_handle_as_opener(info), offset, size < COPY_MAX ? size : COPY_MAX);
	struct backing source;
	/* After -EXDEV the kernel copies by reading and writing, which needn't reach the volume. */
	int r = change.inode->is_staged || op_handle(from)->inode->is_staged
			? -EXDEV
			: deferred_open_locked(view, op_handle(from));

	(void)from_id;
	(void)id;
	if (r == 0)
		r = access_check_open(view, op_handle(from)->inode, DENY_READ);
	if (r == 0)
		r = backing_stat(view, op_handle(from)->pin->fd, "", &source);
	/* Tools ask for far more than there is, and only what there is must fit the quota. */
	if (r == 0 && change.length > source.st.st_size - from_offset)
		change.overwritten = change.length = amount_clamp(source.st.st_size - from_offset);
	if (r == 0)
		r = gate_enter(view, &change);
	if (r == 0)
		r = write_done(
			view, op_handle(info), &change,
			GATE_CALL(view, &change,
				  errno_result(copy_file_range(op_handle(from)->pin->fd, &from_offset,
							       change.fd, &offset, change.length, flags))));
	count_reply(req, r);
}

/* The attributes, if they can be had without asking the volume. */
static bool stat_unasked(struct view *view, struct inode *inode, struct backing *ret)
{
	AUTO(view_unlock) struct view *locked = view_lock(view);
	AUTO(pin_put) struct pin *dir = NULL;
	struct inode_name name;
	int r;

	if (ahead_stat(locked, inode, ret))
		return true;
	if (!cache_is_current_alone(view, inode) || !inodes_name(view->inodes, inode, 0, &name))
		return false;
	r = resolve_dir(view, name.dir, &dir)
		    ?: backing_stat_changed(view, dir->fd, place_stored_name(&name.dir->place, name.text),
					    ret);
	inodes_put(view->inodes, name.dir);
	return r == 0 && identity_equal(&ret->identity, &inode->identity);
}

/* grep and cp look for holes in files that are all in the kernel's cache, which is no reason to open them. */
static void op_lseek(fuse_req_t req, fuse_ino_t id, off_t offset, int whence, struct fuse_file_info *info)
{
	struct handle *handle = op_handle(info);
	struct backing known;
	off_t found;
	int r;

	(void)id;
	if (handle->is_deferred && stat_unasked(op_view(req), handle->inode, &known) && offset >= 0 &&
	    known.st.st_blocks * S_BLKSIZE >= known.st.st_size) {
		if (offset < known.st.st_size)
			fuse_reply_lseek(req, whence == SEEK_HOLE ? known.st.st_size : offset);
		else
			op_reply(req, -ENXIO);
		return;
	}
	r = deferred_open(op_view(req), handle);
	found = r < 0 ? -1 : lseek(handle->pin->fd, offset, whence);
	if (found < 0)
		op_reply(req, r < 0 ? r : -errno);
	else
		fuse_reply_lseek(req, found);
}

/* Returns 1 if it is not staged. */
static int staged_sync(struct view *view, struct inode *inode)
{
	AUTO(view_unlock) struct view *locked = inode->is_staged ? view_lock(view) : NULL;

	return locked && inode->is_staged ? stage_sync(inode) : 1;
}

static void op_fsync(fuse_req_t req, fuse_ino_t id, int data_only, struct fuse_file_info *info)
{
	struct handle *handle = op_handle(info);
	int r = staged_sync(op_view(req), handle->inode);

	(void)id;
	if (r <= 0) {
		op_reply(req, r);
		return;
	}
	r = deferred_open(op_view(req), handle);
	handle->dirty = false;
	if (r == 0)
		r = errno_result(data_only ? fdatasync(handle->pin->fd) : fsync(handle->pin->fd));
	if (r < 0)
		handle->has_failed = handle->dirty = true;
	op_reply(req, r);
}

void op_io_register(struct fuse_lowlevel_ops *ops)
{
	ops->read = op_read;
	ops->write = op_write;
	ops->fallocate = op_fallocate;
	ops->copy_file_range = op_copy_file_range;
	ops->lseek = op_lseek;
	ops->fsync = op_fsync;
}
