#include "fs/history/content.h"

#include <fcntl.h>
#include <string.h>
#include <sys/param.h>

#include "base/path.h"

#define EDITS_EACH(edit_, file, time)                                                                        \
	for (const struct model_edit *(edit_) = (file)->edit[TIME_LAST]; (edit_) != (file)->edit[time];      \
	     (edit_) = (edit_)->older)

struct range {
	int64_t start, end;
};

void auto_content_reader_clear(struct content_reader *reader)
{
	auto_fclose(&reader->journal);
	reader->journal = NULL;
}

int content_open_source(struct content_reader *reader, const struct model_file *file, enum source source,
			int flags)
{
	char path[PATH_MAX];

	flags |= O_NOFOLLOW | (flags & O_PATH ? 0 : O_NONBLOCK | O_NOCTTY);
	if (source == SOURCE_KEPT)
		return open_beneath(reader->model->steps->context->state_fd, KEPT_PATH(file->ino), flags, 0);
	return model_path(file->slot[TIME_LAST], TIME_LAST, path) ?: reader->open(reader, path, flags);
}

static bool source_is_file(struct content_reader *reader, const struct model_file *file, enum source source,
			   struct stat *ret)
{
	AUTO(close) int fd = content_open_source(reader, file, source, O_PATH);
	struct statx ignored;

	/* NFS would otherwise answer from its cache. */
	return fd >= 0 &&
	       statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &ignored) == 0 &&
	       fstat(fd, ret) == 0 && (ret->st_ino == file->ino || !file->ino) &&
	       ((ret->st_mode & S_IFMT) == file->type || !file->type);
}

enum source content_locate(struct content_reader *reader, const struct model_file *file, struct stat *ret)
{
	if (file->is_listed && source_is_file(reader, file, SOURCE_KEPT, ret)) {
		ret->st_nlink--;
		return SOURCE_KEPT;
	}
	if (file->slot[TIME_LAST] && file->slot[TIME_LAST]->file[TIME_LAST] == file &&
	    source_is_file(reader, file, SOURCE_TREE, ret))
		return SOURCE_TREE;
	return SOURCE_NONE;
}

static int range_compare(const void *left, const void *right)
{
	const struct range *one = left, *other = right;

	return (one->start > other->start) - (one->start < other->start);
}

bool content_is_whole(const struct model_file *file, int time)
{
	AUTO(free) struct range *ranges = NULL;
	size_t count = 0;
	int64_t end = 0;

	EDITS_EACH (edit, file, time)
		count++;
	ranges = calloc(count + 1, sizeof(*ranges));
	if (!ranges || !file->state[time].mode)
		return false;
	count = 0;
	for (const struct model_edit *edit = file->is_broken[time] ? file->last_sound[time]
								   : file->edit[TIME_LAST];
	     edit != file->edit[time]; edit = edit->older)
		if (edit->type != RECORD_XATTRS)
			ranges[count++] = (struct range){ edit->offset, edit->offset + edit->length };
	qsort(ranges, count, sizeof(*ranges), range_compare);
	for (size_t i = 0; i < count && ranges[i].start <= end; i++)
		end = MAX(end, ranges[i].end);
	return end >= file->state[time].size;
}

bool content_has_edits(const struct model_file *file, int time)
{
	EDITS_EACH (edit, file, time)
		if (edit->type != RECORD_XATTRS)
			return true;
	return false;
}

static int edit_read(struct content_reader *reader, const struct model_edit *edit, int64_t skip, size_t size,
		     char *ret)
{
	if (!reader->journal || reader->step != edit->step) {
		auto_content_reader_clear(reader);
		reader->step = edit->step;
		reader->journal = history_step_open(reader->model->steps, edit->step);
	}
	if (!reader->journal)
		return errno_result(-1);
	return journal_read(fileno(reader->journal), edit->data_at + skip, size,
			    edit->has_sum ? &edit->sum : NULL, ret);
}

static int edit_replay(struct content_reader *reader, const struct model_edit *edit, int64_t length,
		       content_sink *sink, void *context)
{
	AUTO(free) char *data = malloc(MIN((size_t)edit->length, RECORD_DATA_MAX));
	int r = data ? 0 : -ENOMEM;

	for (int64_t done = 0; r == 0 && done < length; done += RECORD_DATA_MAX) {
		int64_t size = MIN(edit->length - done, (int64_t)RECORD_DATA_MAX);

		r = edit_read(reader, edit, done, size, data)
			    ?: sink(context, edit->offset + done, data, MIN(size, length - done));
	}
	return r;
}

int content_replay(struct content_reader *reader, const struct model_file *file, int time, int64_t size,
		   content_sink *sink, void *context)
{
	EDITS_EACH (edit, file, time) {
		int64_t length = MIN(edit->length, size - edit->offset);
		int r = 0;

		if (length > 0 && edit->type == RECORD_HOLE)
			r = sink(context, edit->offset, NULL, length);
		else if (length > 0 && edit->type == RECORD_BYTES)
			r = edit_replay(reader, edit, length, sink, context);
		if (r < 0)
			return r;
	}
	return 0;
}

int content_read_xattrs(struct content_reader *reader, const struct model_file *file, int time,
			struct buffer *ret)
{
	const struct model_edit *oldest = NULL;
	AUTO(free) char *data = NULL;

	EDITS_EACH (edit, file, time)
		oldest = edit->type == RECORD_XATTRS ? edit : oldest;
	if (!oldest)
		return -ENODATA;
	data = malloc(oldest->length + 1);
	if (!data)
		return -ENOMEM;
	return edit_read(reader, oldest, 0, oldest->length, data) ?: buffer_append(ret, data, oldest->length);
}

static int memory_sink(void *context, int64_t offset, const char *data, int64_t length)
{
	if (data)
		memcpy((char *)context + offset, data, length);
	else
		memset((char *)context + offset, 0, length);
	return 0;
}

static int source_read(int fd, mode_t type, char *ret, int64_t size)
{
	if (S_ISLNK(type))
		return readlinkat(fd, "", ret, size) < 0 ? -errno : 0;
	for (int64_t done = 0; done < size;) {
		ssize_t count = TEMP_FAILURE_RETRY(pread(fd, ret + done, size - done, done));

		if (count <= 0)
			return count < 0 ? -errno : 0;
		done += count;
	}
	return 0;
}

int content_read(struct content_reader *reader, const struct model_file *file, int time, enum source source,
		 char *ret, int64_t size)
{
	AUTO(close) int fd = -1;
	int r = 0;

	if (source != SOURCE_NONE) {
		fd = content_open_source(reader, file, source, S_ISLNK(file->type) ? O_PATH : O_RDONLY);
		r = fd < 0 ? fd : source_read(fd, file->type, ret, size);
	}
	return r ?: content_replay(reader, file, time, size, memory_sink, ret);
}
