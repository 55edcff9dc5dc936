/* write and edit. */
#include <string.h>
#include <sys/param.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "sched/files/stage.h"

#define EDIT_MAX_MIB 64
#define EDIT_MAX_BYTES ((size_t)EDIT_MAX_MIB << 20)

static struct bytes bytes_of(const json_t *string)
{
	return (struct bytes){ json_string_value(string), json_string_length(string) };
}

/* A rename would get past a file's mode. */
static int target_check_mode(struct file_op *op, const struct place *target)
{
	if (!target->exists)
		return place_check_folder(op, target, "write");
	return target->st.st_mode & S_IWUSR
		       ? 0
		       : place_fail_read_only(op, target, "write", "it", target->st.st_mode);
}

static int target_find(struct file_op *op, unsigned parent_flag, struct place *target)
{
	unsigned flags = PLACE_FOLLOW | PLACE_MAY_BE_NEW | (op->request.parents ? parent_flag : 0);

	if (place_find(op, op->request.path, flags, target) < 0)
		return op->fault.code;
	if (target->names_folder || (target->exists && S_ISDIR(target->st.st_mode)))
		return path_fail(op, -EISDIR, "write", target->path, 0);
	if (target->exists && !S_ISREG(target->st.st_mode))
		return fault_say(&op->fault, -EINVAL, "write \"%.600s\": it is not a regular file",
				 target->path);
	if (target->exists)
		stat_now(target->dir_fd, target->name, &target->st);
	return place_check_etag(op, target) ?: target_check_mode(op, target);
}

static int write_content(struct file_op *op, struct stage *stage, const struct place *target)
{
	struct bytes content = bytes_of(op->request.content);

	if (content.data)
		return stage_write(stage, target, content.data, content.size);
	do {
		if (file_receive(op) < 0 ||
		    stage_write(stage, target, buffer_front(&op->received), buffer_size(&op->received)) < 0)
			return op->fault.code;
	} while (buffer_size(&op->received) > 0);
	return 0;
}

/* Refuses to store U+FFFD over the bytes that it stood for, and finds whether LF takes the place of CRLF. */
static int text_compare(struct file_op *op, const struct place *target, int fd, bool *had_crlf)
{
	struct bytes new = bytes_of(op->request.content);
	bool is_lossy = memmem(new.data, new.size, "\xef\xbf\xbd", 3);
	size_t room = MIN((size_t)target->st.st_size, is_lossy ? EDIT_MAX_BYTES : FILE_CHUNK);
	AUTO(free) char *old = malloc(room + 1);
	ssize_t size = old ? pread(fd, old, room, 0) : -1;

	if (size < 0)
		return path_fail(op, -errno, "read", target->path, DENY_READ);
	for (int i = 0; i < 3 && size > 0 && size < target->st.st_size && !jsonx_is_utf8(old, size); i++)
		size--; /* a character may have been cut */
	if (is_lossy && !jsonx_is_utf8(old, size)) {
		fault_say(&op->fault, -EINVAL,
			  "write \"%.600s\": the file is not UTF-8, and the content has U+FFFD, which would "
			  "replace the characters that read could not show",
			  target->path);
		return fault_remedy(&op->fault,
				    "use edit, which keeps them, or convert the file with iconv and "
				    "read it again; to discard them, delete it first");
	}
	*had_crlf = memmem(old, size, "\r\n", 2) && memchr(new.data, '\n', new.size) &&
		    !memmem(new.data, new.size, "\r\n", 2);
	return 0;
}

/* As place_claim. Of a file that may not be read, the extended attributes may not either. */
static int target_claim(struct file_op *op, struct stage *stage, struct place *target, bool *had_crlf)
{
	AUTO(close) int fd = target->exists ? place_open_file(op, target) : -EACCES;

	if (fd < 0)
		return fd == -EACCES ? 0 : fd;
	if (op->request.as_text && op->request.content && text_compare(op, target, fd, had_crlf) < 0)
		return op->fault.code;
	return stage_inherit(stage, target, fd);
}

/* The target is checked first to spare the caller its bytes, and again under the lock, where it counts. */
int file_write(struct file_op *op)
{
	AUTO(place_close) struct place target = PLACE_NONE;
	AUTO(stage_close) struct stage stage = STAGE_NONE;
	bool had_crlf = false, had_links;

	if (target_find(op, PLACE_PLAN_PARENTS, &target) < 0 || stage_open(op, &target, &stage) < 0 ||
	    write_content(op, &stage, &target) < 0 || stage_flush(&stage, &target) < 0 || file_lock(op) < 0 ||
	    target_find(op, PLACE_MAKE_PARENTS, &target) < 0 ||
	    target_claim(op, &stage, &target, &had_crlf) < 0)
		return op->fault.code;
	had_links = target.exists && target.st.st_nlink > 1;
	if (place_check_etag(op, &target) < 0 || stage_commit(&stage, &target) < 0)
		return op->fault.code;
	if (op->request.as_text) {
		json_object_set_new(op->result, "had_crlf", json_boolean(had_crlf));
		json_object_set_new(op->result, "had_links", json_boolean(had_links));
	}
	json_object_set_new(op->result, "created", json_boolean(!target.exists));
	return 0;
}

static int edit_load(struct file_op *op, const struct place *target, int fd, char **ret, size_t *ret_size)
{
	int r = target->st.st_size > (off_t)EDIT_MAX_BYTES ? -EFBIG
							   : io_read_all(fd, EDIT_MAX_BYTES, ret, ret_size);

	if (r == -EFBIG)
		return fault_say(&op->fault, r, "edit \"%.600s\": it is larger than %d MiB", target->path,
				 EDIT_MAX_MIB);
	return r < 0 ? path_fail(op, r, "read", target->path, DENY_READ) : 0;
}

/* Closes *fd, which is the target's: on NFS a file that is replaced while open leaves a name behind. */
static int edit_store(struct file_op *op, struct place *target, int *fd, struct bytes old, struct bytes new)
{
	AUTO(stage_close) struct stage stage = STAGE_NONE;

	if (target->st.st_nlink > 1)
		return target_overwrite(op, target, old, new);
	if (stage_open(op, target, &stage) < 0 || stage_inherit(&stage, target, *fd) < 0)
		return op->fault.code;
	fd_close(fd);
	for (size_t at = 0; at < new.size; at += FILE_CHUNK) {
		if (stage_write(&stage, target, new.data + at, MIN(new.size - at, FILE_CHUNK)) < 0)
			return op->fault.code;
	}
	return stage_flush(&stage, target) ?: stage_commit(&stage, target);
}

int file_edit(struct file_op *op)
{
	const struct file_request *request = &op->request;
	AUTO(place_close) struct place target = PLACE_NONE;
	AUTO(buffer_clear) struct buffer result = { 0 };
	AUTO(free) char *data = NULL;
	AUTO(close) int fd = -1;
	size_t size = 0;
	int count;

	if (place_find(op, request->path, PLACE_FOLLOW, &target) < 0)
		return op->fault.code;
	fd = place_open_to_read(op, &target);
	if (fd < 0 || place_check_etag(op, &target) < 0 || target_check_mode(op, &target) < 0 ||
	    edit_load(op, &target, fd, &data, &size) < 0)
		return op->fault.code;
	count = replace_text((struct bytes){ data, size }, bytes_of(request->old_text),
			     bytes_of(request->new_text), request->all, &result, &op->fault);
	if (count < 0)
		return fault_wrap(&op->fault, "edit \"%.600s\"", target.path);
	if (edit_store(op, &target, &fd, (struct bytes){ data, size },
		       (struct bytes){ buffer_front(&result), buffer_size(&result) }) < 0)
		return op->fault.code;
	json_object_set_new(op->result, "replacements", json_integer(count));
	return 0;
}
