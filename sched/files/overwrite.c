#include "sched/files/overwrite.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/dir.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define EDITING_FORMAT 1
#define EDITING_MAX_BYTES ((size_t)2 * REPLACE_RESULT_MAX_MIB << 20)
#define SECTOR_BYTES 512
#define PIECE_BYTES 65536

static int editing_fail(struct file_op *op, int code, const char *step)
{
	fault_set(&op->fault, code, "%s \"%s/" STATE_EDITING "\"", step, op->context->state_path);
	return volume_explain(&op->fault);
}

static int editing_write(struct file_op *op, const struct place *target, struct bytes old, struct bytes new)
{
	char path[VIEW_PATH_SIZE] = "";
	AUTO(json_decref) json_t *head = NULL;
	AUTO(free) char *text = NULL;
	AUTO(close) int fd = open_beneath(op->state_fd, STATE_EDITING, O_WRONLY | O_CREAT | O_EXCL, 0600);
	int r;

	if (fd < 0)
		return editing_fail(op, fd, "create");
	path_in_view(op, target->path, path);
	head = json_pack("{s:i, s:o, s:s, s:[II], s:[II]}", "format", EDITING_FORMAT, "path",
			 jsonx_bytes(path), "step", op->step_id, "sizes", (json_int_t)old.size,
			 (json_int_t) new.size, "modified", (json_int_t)target->st.st_mtim.tv_sec,
			 (json_int_t)target->st.st_mtim.tv_nsec);
	text = json_dumps(head, JSON_COMPACT);
	r = text ? io_write_all(fd, text, strlen(text) + 1) : -ENOMEM;
	r = r ?: io_write_all(fd, old.data, old.size);
	r = r ?: io_write_all(fd, new.data, new.size);
	r = r ?: errno_result(fsync(fd));
	r = r ?: dir_sync(op->state_fd);
	if (r == 0)
		return 0;
	fd_close(&fd);
	unlinkat(op->state_fd, STATE_EDITING, 0);
	return editing_fail(op, r, "write");
}

int overwrite_forget(struct file_op *op)
{
	if (unlinkat(op->state_fd, STATE_EDITING, 0) < 0 && errno != ENOENT)
		return editing_fail(op, -errno, "remove");
	return 0;
}

/* FUSE would cut a larger write anywhere. These are cut only where a sector ends. */
static int range_write(int fd, struct bytes content, size_t from, size_t to)
{
	int r = lseek(fd, (off_t)from, SEEK_SET) < 0 ? -errno : 0;

	for (size_t size; r == 0 && from < to; from += size) {
		size = MIN(to - from, PIECE_BYTES - from % PIECE_BYTES);
		r = io_write_all(fd, content.data + from, size);
	}
	return r;
}

/* What it gains goes first, since that is where room can run out. */
static int content_change(int fd, struct bytes from, struct bytes to)
{
	size_t same = 0, common = MIN(from.size, to.size);
	int r = range_write(fd, to, common, to.size);

	while (same < common && from.data[same] == to.data[same])
		same++;
	if (r == 0 && to.size > common)
		r = errno_result(fsync(fd));
	r = r ?: range_write(fd, to, same, common);
	r = r ?: errno_result(ftruncate(fd, (off_t)to.size));
	return r ?: errno_result(fsync(fd));
}

int overwrite_run(struct file_op *op, const struct place *target, int fd, struct bytes old, struct bytes new)
{
	int r;

	if (editing_write(op, target, old, new) < 0)
		return op->fault.code;
	r = content_change(fd, old, new);
	op->left_torn = r < 0 && content_change(fd, new, old) < 0;
	if (!op->left_torn && overwrite_forget(op) < 0)
		return op->fault.code;
	return r < 0 ? path_fail(op, r, "write", target->path, DENY_WRITE) : 0;
}

int overwrite_parse(const char *data, size_t size, struct overwrite *overwrite)
{
	size_t at = strnlen(data, size) + 1;
	AUTO(json_decref) json_t *head = at <= size ? json_loads(data, 0, NULL) : NULL;
	json_int_t format, old_size, new_size, seconds, nanoseconds;
	const char *step;
	json_t *path;

	if (!head)
		return -ENODATA;
	if (json_unpack(head, "{s:I, s:o, s:s, s:[II], s:[II]}", "format", &format, "path", &path, "step",
			&step, "sizes", &old_size, &new_size, "modified", &seconds, &nanoseconds) < 0 ||
	    format > EDITING_FORMAT)
		return -EPROTONOSUPPORT;
	if ((size_t)old_size > size - at || (size_t)new_size != size - at - old_size)
		return -ENODATA;
	if (nanoseconds < 0 || nanoseconds > 999999999)
		return -EINVAL;
	snprintf(overwrite->step, sizeof(overwrite->step), "%s", step);
	overwrite->modified = (struct timespec){ seconds, nanoseconds };
	overwrite->old = (struct bytes){ data + at, old_size };
	overwrite->new = (struct bytes){ data + at + old_size, new_size };
	return jsonx_bytes_get(path, &overwrite->path);
}

int overwrite_load(struct file_op *op, struct overwrite *overwrite)
{
	AUTO(close) int fd = open_beneath(op->state_fd, STATE_EDITING, O_RDONLY | O_NONBLOCK, 0);
	AUTO(free) char *data = NULL;
	size_t size = 0;
	int r = fd < 0 ? fd : io_read_all(fd, EDITING_MAX_BYTES, &data, &size);

	if (r == -ENOENT || r == -ESTALE)
		return 0;
	fd_close(&fd);
	if (r >= 0)
		r = overwrite_parse(data, size, overwrite);
	if (r == -ENODATA)
		return overwrite_forget(op);
	if (r < 0)
		return editing_fail(op, r, "read");
	overwrite->data = TAKE(data);
	return 0;
}

void auto_overwrite_clear(struct overwrite *overwrite)
{
	free(overwrite->data);
	free(overwrite->path);
}

static bool range_is_from(struct bytes now, struct bytes content, size_t from, size_t to)
{
	return from == to ||
	       (to <= content.size && memcmp(now.data + from, content.data + from, to - from) == 0);
}

static bool content_is(struct bytes now, struct bytes content)
{
	return now.size == content.size && range_is_from(now, content, 0, now.size);
}

bool overwrite_can_leave(const struct overwrite *overwrite, struct bytes now)
{
	struct bytes old = overwrite->old, new = overwrite->new;
	size_t common = MIN(old.size, new.size);

	if (now.size < common || content_is(now, old) || content_is(now, new) ||
	    (now.size != old.size && now.size != new.size &&now.size % SECTOR_BYTES != 0))
		return false;
	for (size_t at = 0; at < common; at += SECTOR_BYTES) {
		size_t end = MIN(at + SECTOR_BYTES, common);

		if (!range_is_from(now, old, at, end) && !range_is_from(now, new, at, end))
			return false;
	}
	return range_is_from(now, old.size > common ? old : new, common, now.size);
}

static struct bytes content_longer(const struct overwrite *overwrite)
{
	return overwrite->new.size > overwrite->old.size ? overwrite->new : overwrite->old;
}

/* As overwrite_is_torn, and then the file is open. A file with a single name has taken the edited one's
 * place. */
static int torn_open(struct file_op *op, const struct overwrite *overwrite, int *ret_fd, size_t *ret_size)
{
	AUTO(close) int fd = open_beneath(op->root_fd, overwrite->path, O_PATH, 0);
	AUTO(free) char *data = NULL;
	struct stat st;
	size_t size = 0;
	int r = fd < 0 ? fd : stat_now(fd, "", &st);

	if (r == -ENOENT || r == -ENOTDIR || r == -ELOOP ||
	    (r == 0 && (!S_ISREG(st.st_mode) || st.st_nlink < 2)))
		return 0;
	fd_close(&fd);
	/* For writing too, or the view would take it for the start of this call's own edit. */
	fd = r < 0 ? r : open_beneath(op->root_fd, overwrite->path, O_RDWR | O_NONBLOCK, 0);
	r = fd < 0 ? fd : io_read_all(fd, EDITING_MAX_BYTES, &data, &size);
	if (r < 0)
		return r == -EFBIG ? 0 : fault_set(&op->fault, r, "read it");
	*ret_fd = fd_take(&fd);
	*ret_size = size;
	return overwrite_can_leave(overwrite,
				   (struct bytes){ data, MIN(size, content_longer(overwrite).size) });
}

int overwrite_is_torn(struct file_op *op, const struct overwrite *overwrite)
{
	AUTO(close) int fd = -1;

	return torn_open(op, overwrite, &fd, &(size_t){ 0 });
}

int overwrite_take_back(struct file_op *op, const struct overwrite *overwrite)
{
	const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, overwrite->modified };
	AUTO(close) int fd = -1;
	struct bytes longer = content_longer(overwrite);
	size_t size = 0;
	int r = torn_open(op, overwrite, &fd, &size);

	if (r <= 0)
		return r;
	/* Someone has appended to it, and may go on. Only the longer content fits in front of that. */
	if (size > longer.size)
		r = range_write(fd, longer, 0, longer.size) ?: errno_result(fsync(fd));
	else
		r = content_change(fd, overwrite->new, overwrite->old) ?: errno_result(futimens(fd, times));
	return r < 0 ? fault_set(&op->fault, r, "write it") : 0;
}
