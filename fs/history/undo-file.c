/* Gives one file back its content and attributes. */
#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "base/path.h"
#include "fs/history/undo-plan.h"
#include "fs/history/xattrs.h"

#define CHUNK_SIZE ((int64_t)RECORD_DATA_MAX)
#define PATH_OF(fd) path_of((fd), (char[48]){ 0 })

struct writer {
	struct plan *plan;
	int fd;
	int64_t zeros_from; /* it has nothing else from here on */
};

static const char *path_of(int fd, char buffer[48])
{
	snprintf(buffer, 48, "/proc/thread-self/fd/%d", fd);
	return buffer;
}

static int writer_put(struct writer *writer, int64_t offset, const char *data, int64_t length)
{
	const struct undo_request *request = writer->plan->request;

	writer->zeros_from = MAX(writer->zeros_from, offset + length);
	for (int64_t done = 0; done < length;) {
		ssize_t count =
			TEMP_FAILURE_RETRY(pwrite(writer->fd, data + done, length - done, offset + done));

		if (count <= 0)
			return count < 0 ? -errno : -EIO;
		done += count;
	}
	return request->progress(request->data);
}

static int writer_zero(struct writer *writer, int64_t offset, int64_t length)
{
	int64_t end = MIN(offset + length, writer->zeros_from);
	AUTO(free) char *zeros = NULL;
	int r = 0;

	if (end <= offset ||
	    fallocate(writer->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, end - offset) == 0)
		return 0;
	zeros = calloc(1, CHUNK_SIZE);
	for (; zeros && r == 0 && offset < end; offset += CHUNK_SIZE)
		r = writer_put(writer, offset, zeros, MIN(end - offset, CHUNK_SIZE));
	return zeros ? r : -ENOMEM;
}

static int writer_sink(void *writer, int64_t offset, const char *data, int64_t length)
{
	return data ? writer_put(writer, offset, data, length) : writer_zero(writer, offset, length);
}

/* Leaves holes where whole chunks are zeros. */
static int writer_copy(struct writer *writer, int from_fd, int64_t size)
{
	AUTO(free) char *data = malloc(CHUNK_SIZE);
	int r = data ? 0 : -ENOMEM;

	for (off_t at = 0; r == 0 && (at = lseek(from_fd, at, SEEK_DATA)) >= 0 && at < size;) {
		ssize_t count = TEMP_FAILURE_RETRY(pread(from_fd, data, MIN(size - at, CHUNK_SIZE), at));

		if (count <= 0)
			return count < 0 ? -errno : 0;
		if (data[0] || memcmp(data, data + 1, count - 1) != 0)
			r = writer_put(writer, at, data, count);
		at += count;
		errno = ENXIO;
	}
	return r == 0 && size > 0 && errno != ENXIO ? -errno : r;
}

/* With a source, the file is new. The close says whether network storage took it all. */
static int data_restore(struct plan *plan, const struct model_file *file, int fd, int source_fd)
{
	int64_t size = file->state[TIME_BEFORE].size;
	struct writer writer = { plan, fd, 0 };
	struct stat st;
	int r = errno_result(fstat(fd, &st));

	writer.zeros_from = r < 0 ? 0 : MIN(st.st_size, size);
	if (r == 0 && st.st_size != size)
		r = errno_result(ftruncate(fd, size));
	if (r == 0 && source_fd >= 0)
		r = writer_copy(&writer, source_fd, size);
	r = r ?: content_replay(&plan->reader, file, TIME_BEFORE, size, writer_sink, &writer);
	return close(fd) < 0 && r == 0 ? -errno : r;
}

int plan_set_attributes(struct plan *plan, const struct model_file *file, int fd, bool with_time)
{
	const struct file_state *wanted = &file->state[TIME_BEFORE];
	struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, wanted->mtime };
	AUTO(buffer_clear) struct buffer xattrs = { 0 };
	struct stat st;
	int r = model_is_dir(file) && !file->is_changed
			? -ENODATA
			: content_read_xattrs(&plan->reader, file, TIME_BEFORE, &xattrs);

	if (r == 0)
		r = xattrs_unpack(fd, buffer_front(&xattrs), buffer_size(&xattrs));
	if ((r < 0 && r != -ENODATA) || (r = errno_result(fstat(fd, &st))) < 0)
		return r;
	if (!S_ISLNK(file->type) && ((st.st_mode ^ wanted->mode) & ALLPERMS))
		r = errno_result(chmod(PATH_OF(fd), wanted->mode & ALLPERMS));
	if (r == 0 && with_time &&
	    (st.st_mtim.tv_sec != wanted->mtime.tv_sec || st.st_mtim.tv_nsec != wanted->mtime.tv_nsec))
		r = errno_result(utimensat(AT_FDCWD, PATH_OF(fd), times, 0));
	return r;
}

static int slot_open_file(struct plan *plan, const struct model_slot *slot, int flags)
{
	int fd = plan_open_dir(plan, slot->dir, S_IXUSR);

	return fd < 0 ? fd : open_beneath(fd, slot->name, flags | O_NOFOLLOW, S_IRUSR | S_IWUSR);
}

int plan_finish_file(struct plan *plan, struct model_slot *slot)
{
	const struct model_file *file = slot->file[TIME_BEFORE];
	AUTO(close) int fd = slot_open_file(plan, slot, O_PATH);
	bool has_edits = file->edit[TIME_BEFORE] != file->edit[TIME_LAST];
	struct stat st;
	int r = fd < 0 ? fd : errno_result(fstat(fd, &st));

	if (r < 0)
		return r;
	plan->has_changed = true;
	has_edits |= st.st_size != file->state[TIME_BEFORE].size;
	if (has_edits && geteuid() != 0 && S_ISREG(file->type) && (~st.st_mode & (S_IRUSR | S_IWUSR)))
		r = errno_result(chmod(PATH_OF(fd), (st.st_mode & ALLPERMS) | S_IRUSR | S_IWUSR));
	if (r == 0 && S_ISREG(file->type) &&
	    (content_has_edits(file, TIME_BEFORE) || st.st_size != file->state[TIME_BEFORE].size)) {
		int data_fd = errno_result(open(PATH_OF(fd), O_WRONLY | O_CLOEXEC));

		r = data_fd < 0 ? data_fd : data_restore(plan, file, data_fd, -1);
	}
	return r ?: plan_set_attributes(plan, file, fd, true);
}

static int link_copy(struct plan *plan, struct model_slot *slot, enum source source)
{
	const struct model_file *file = slot->file[TIME_BEFORE];
	char target[PATH_MAX] = "";
	int r = content_read(&plan->reader, file, TIME_BEFORE, source, target,
			     MIN(file->state[TIME_BEFORE].size, PATH_MAX - 1));

	r = r ?: plan_open_dir(plan, slot->dir, S_IRWXU);
	return r < 0 ? r : errno_result(symlinkat(target, r, slot->name));
}

static int regular_copy(struct plan *plan, struct model_slot *slot, enum source source)
{
	const struct model_file *file = slot->file[TIME_BEFORE];
	AUTO(buffer_clear) struct buffer xattrs = { 0 };
	AUTO(close) int from_fd = -1;
	AUTO(close) int fd = -1;
	int r = 0;

	if (source != SOURCE_NONE) {
		from_fd = content_open_source(&plan->reader, file, source, O_RDONLY);
		r = from_fd < 0 ? from_fd : xattrs_pack(from_fd, &xattrs);
	}
	fd = r ?: slot_open_file(plan, slot, O_WRONLY | O_CREAT | O_EXCL);
	r = fd < 0 ? fd : xattrs_unpack(fd, buffer_front(&xattrs), buffer_size(&xattrs));
	return r ?: data_restore(plan, file, fd_take(&fd), from_fd);
}

int plan_copy_file(struct plan *plan, struct model_slot *slot, enum source source)
{
	struct model_file *file = slot->file[TIME_BEFORE];
	AUTO(close) int fd = -1;
	int r;

	if (S_ISREG(file->type))
		r = regular_copy(plan, slot, source);
	else if (S_ISLNK(file->type))
		r = link_copy(plan, slot, source);
	else if ((r = plan_open_dir(plan, slot->dir, S_IRWXU)) >= 0)
		r = errno_result(mknodat(r, slot->name, file->type | S_IRUSR, 0));
	fd = r ?: slot_open_file(plan, slot, O_PATH);
	file->marks |= MARK_FINISHED;
	return fd < 0 ? fd : plan_set_attributes(plan, file, fd, true);
}
