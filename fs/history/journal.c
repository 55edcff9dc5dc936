#include "fs/history/journal.h"

#include <assert.h>
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#define CLONE_ALIGNMENT 65536

static_assert(sizeof(struct record_head) == 80, "the format has no room for the compiler's padding");

static uint32_t head_sum(const struct record_head *head, const char *path, const char *to)
{
	size_t skipped = offsetof(struct record_head, type);
	uint64_t sum = XXH64((const char *)head + skipped, sizeof(*head) - skipped, 0);

	return (uint32_t)XXH64(to, head->to_size, XXH64(path, head->path_size, sum));
}

static uint32_t data_sum(const void *data, size_t size)
{
	return (uint32_t)XXH64(data, size, 0);
}

int journal_add(struct journal *journal, struct record_head *head, const char *path, const char *to,
		const void *data)
{
	struct buffer *out = &journal->unwritten;
	size_t size = buffer_size(out);

	path = path ?: "";
	to = to ?: "";
	if (strlen(path) >= PATH_MAX || strlen(to) >= PATH_MAX)
		return -ENAMETOOLONG;
	head->path_size = strlen(path);
	head->to_size = strlen(to);
	head->data_sum = data ? data_sum(data, head->data_size) : 0;
	head->sum = head_sum(head, path, to);
	if (buffer_append(out, head, sizeof(*head)) == 0 && buffer_append(out, path, head->path_size) == 0 &&
	    buffer_append(out, to, head->to_size) == 0 &&
	    (!data || buffer_append(out, data, head->data_size) == 0))
		return 0;
	out->end = out->start + size;
	return -ENOMEM;
}

int journal_write(struct journal *journal)
{
	struct buffer *out = &journal->unwritten;

	while (buffer_size(out) > 0) {
		int r = errno_result(
			pwrite(journal->fd, buffer_front(out), buffer_size(out), journal->written));

		if (r < 0 && r != -EINTR)
			return r;
		if (r > 0) {
			journal->written += r;
			buffer_consume(out, r);
		}
	}
	return 0;
}

/* The head goes last, so that a torn record has none. */
int journal_clone(struct journal *journal, struct record_head *head, int from_fd)
{
	off_t head_end = journal_size(journal) + (off_t)sizeof(*head);
	off_t at = (head_end + CLONE_ALIGNMENT - 1) / CLONE_ALIGNMENT * CLONE_ALIGNMENT;
	struct file_clone_range range = { from_fd, head->offset, head->data_size, at };
	int r = journal_write(journal) ?: errno_result(ioctl(journal->fd, FICLONERANGE, &range));

	if (r < 0)
		return r;
	head->flags |= RECORD_IS_CLONED;
	head->padding_size = at - head_end;
	head->sum = head_sum(head, "", "");
	r = errno_result(pwrite(journal->fd, head, sizeof(*head), journal->written));
	if (r != sizeof(*head))
		return r < 0 ? r : -ENOSPC;
	journal->written = at + head->data_size;
	return 0;
}

int journal_void(struct journal *journal, off_t at, bool is_void)
{
	char byte = (char)is_void;

	at += offsetof(struct record_head, is_void);
	if (at < journal->written)
		return pwrite(journal->fd, &byte, 1, at) < 0 ? -errno : 0;
	journal->unwritten.data[journal->unwritten.start + (at - journal->written)] = byte;
	return 0;
}

/* No name of it is empty, ".", ".." or too long. */
static bool path_read(FILE *file, size_t size, char path[PATH_MAX])
{
	if (size >= PATH_MAX || fread(path, 1, size, file) != size)
		return false;
	path[size] = 0;
	for (const char *name = path; size > 0 && name <= path + size; name += strcspn(name, "/") + 1) {
		size_t length = strcspn(name, "/");

		if (length > NAME_MAX || (length <= 2 && strspn(name, ".") == length))
			return false;
	}
	return strlen(path) == size;
}

static bool record_is_sound(const struct record *record)
{
	const struct record_head *head = &record->head;
	bool has_two = head->type == RECORD_MOVE || head->type == RECORD_EXCHANGE;
	bool has_name = head->type >= RECORD_INTENT && head->type <= RECORD_SEEN;

	return head->sum == head_sum(head, record->path, record->to) && head->type >= RECORD_LABEL &&
	       head->type < RECORD_TYPE_END && (head->path_size || !has_name) &&
	       (head->to_size || !has_two) &&
	       (head->data_size <= RECORD_DATA_MAX ||
		(head->type == RECORD_BYTES && (head->flags & RECORD_IS_CLONED))) &&
	       head->size >= 0 && head->offset >= 0 && head->offset <= INT64_MAX - head->size &&
	       head->offset <= INT64_MAX - head->data_size && head->mtime_ns < 1000000000;
}

int journal_next(FILE *file, struct record *ret)
{
	struct record_head *head = &ret->head;

	do {
		if (fread(head, sizeof(*head), 1, file) != 1 ||
		    !path_read(file, head->path_size, ret->path) ||
		    !path_read(file, head->to_size, ret->to) || !record_is_sound(ret))
			return ferror(file) ? errno_result(-1) : 0;
		ret->data_at = head->data_size ? ftello(file) + head->padding_size : 0;
		if (head->data_size && fseeko(file, ret->data_at + head->data_size, SEEK_SET) < 0)
			return errno == EINVAL ? 0 : errno_result(-1);
	} while (head->is_void);
	return 1;
}

int journal_read(int fd, off_t at, size_t size, const uint32_t *sum, void *ret)
{
	for (size_t done = 0; done < size;) {
		int r = errno_result(
			TEMP_FAILURE_RETRY(pread(fd, (char *)ret + done, size - done, at + (off_t)done)));

		if (r <= 0)
			return r ?: -EBADMSG;
		done += r;
	}
	assert(ret);
	return !sum || *sum == data_sum(ret, size) ? 0 : -EBADMSG;
}
