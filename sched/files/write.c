/* write and edit. */
#include <string.h>

#include "base/io.h"
#include "sched/files/stage.h"

#define EDIT_MAX_MIB 64
#define EDIT_MAX_BYTES ((size_t)EDIT_MAX_MIB << 20)

struct text {
	const char *data;
	size_t size;
};

static struct text text_of(const json_t *string)
{
	return (struct text){ json_string_value(string), json_string_length(string) };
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
	return place_check_etag(op, target);
}

static int write_content(struct file_op *op, struct stage *stage, const struct place *target)
{
	struct text content = text_of(op->request.content);

	if (content.data)
		return stage_write(stage, target, content.data, content.size);
	do {
		if (file_receive(op) < 0 ||
		    stage_write(stage, target, buffer_front(&op->received), buffer_size(&op->received)) < 0)
			return op->fault.code;
	} while (buffer_size(&op->received) > 0);
	return 0;
}

/* The target is checked first to spare the caller its bytes, and again under the lock, where it counts. */
int file_write(struct file_op *op)
{
	AUTO(place_close) struct place target = PLACE_NONE;
	AUTO(stage_close) struct stage stage = STAGE_NONE;

	if (target_find(op, PLACE_PLAN_PARENTS, &target) < 0 || stage_open(op, &target, &stage) < 0 ||
	    write_content(op, &stage, &target) < 0 || stage_flush(&stage, &target) < 0 || file_lock(op) < 0 ||
	    target_find(op, PLACE_MAKE_PARENTS, &target) < 0 || place_claim(op, &target) < 0 ||
	    place_check_etag(op, &target) < 0 || stage_commit(&stage, &target) < 0)
		return op->fault.code;
	json_object_set_new(op->result, "created", json_boolean(!target.exists));
	return 0;
}

static const char *text_find(struct text text, const char *from, struct text part)
{
	return memmem(from, text.data + text.size - from, part.data, part.size);
}

static size_t text_count(struct text text, struct text part)
{
	size_t count = 0;

	for (const char *at = text.data; (at = text_find(text, at, part)); at += part.size)
		count++;
	return count;
}

/* Turns each CRLF into LF, in place. */
static struct text text_without_cr(char *data, size_t size)
{
	size_t kept = 0;

	for (size_t i = 0; i < size; i++) {
		if (data[i] != '\r' || i + 1 == size || data[i + 1] != '\n')
			data[kept++] = data[i];
	}
	return (struct text){ data, kept };
}

/* Spoils data. */
static int edit_fail_missing(struct file_op *op, const char *path, char *data, size_t size)
{
	struct text old = text_of(op->request.old_text);
	bool has_crlf = memmem(data, size, "\r\n", 2);
	AUTO(free) char *copy = malloc(old.size);

	fault_say(&op->fault, -ENODATA, "edit \"%.600s\": found 0 matches of the old text", path);
	if (size >= 2 && (memcmp(data, "\xff\xfe", 2) == 0 || memcmp(data, "\xfe\xff", 2) == 0))
		return fault_remedy(&op->fault, "the file is UTF-16, and the text is compared as bytes");
	if (!copy)
		return -ENODATA;
	memcpy(copy, old.data, old.size);
	if (text_count(text_without_cr(data, size), text_without_cr(copy, old.size)) > 0)
		return fault_remedy(&op->fault, "only the line ends differ: the file has %s",
				    has_crlf ? "CRLF, \\r\\n" : "LF, \\n");
	return fault_remedy(&op->fault, "it must match exactly, spaces included");
}

static int edit_put(struct stage *stage, const struct place *target, struct buffer *pending, const char *data,
		    size_t size)
{
	if (buffer_size(pending) + size > FILE_CHUNK) {
		if (stage_write(stage, target, buffer_front(pending), buffer_size(pending)) < 0)
			return stage->op->fault.code;
		buffer_consume(pending, buffer_size(pending));
	}
	if (size > FILE_CHUNK)
		return stage_write(stage, target, data, size);
	if (size > 0 && buffer_append(pending, data, size) < 0)
		return path_fail(stage->op, -ENOMEM, "edit", target->path, 0);
	return 0;
}

static int edit_stage(struct file_op *op, struct stage *stage, struct place *target, struct text text)
{
	struct text old = text_of(op->request.old_text), new = text_of(op->request.new_text);
	AUTO(buffer_clear) struct buffer pending = { 0 };
	const char *at = text.data;

	if (stage_open(op, target, stage) < 0)
		return op->fault.code;
	for (const char *match; (match = text_find(text, at, old)); at = match + old.size) {
		if (edit_put(stage, target, &pending, at, match - at) < 0 ||
		    edit_put(stage, target, &pending, new.data, new.size) < 0)
			return op->fault.code;
	}
	if (edit_put(stage, target, &pending, at, text.data + text.size - at) < 0 ||
	    stage_write(stage, target, buffer_front(&pending), buffer_size(&pending)) < 0)
		return op->fault.code;
	return stage_flush(stage, target);
}

static int edit_load(struct file_op *op, struct place *target, char **ret, size_t *ret_size)
{
	AUTO(close) int fd = place_open_file(op, target);
	int r;

	if (fd < 0 || place_check_etag(op, target) < 0)
		return op->fault.code;
	r = target->st.st_size > (off_t)EDIT_MAX_BYTES ? -EFBIG
						       : io_read_all(fd, EDIT_MAX_BYTES, ret, ret_size);
	if (r == -EFBIG)
		return fault_say(&op->fault, r, "edit \"%.600s\": it is larger than %d MiB", target->path,
				 EDIT_MAX_MIB);
	return r < 0 ? path_fail(op, r, "read", target->path, DENY_READ) : 0;
}

/* Two matches that overlap are two places that the caller may have meant. */
static int edit_check_count(struct file_op *op, const char *path, struct text text, size_t count)
{
	struct text old = text_of(op->request.old_text), new = text_of(op->request.new_text);

	if (text.size + count * new.size - count * old.size > 2 * EDIT_MAX_BYTES)
		return fault_say(&op->fault, -EFBIG,
				 "edit \"%.600s\": the result would be larger than %d MiB", path,
				 2 * EDIT_MAX_MIB);
	if (op->request.all || (count == 1 && !text_find(text, text_find(text, text.data, old) + 1, old)))
		return 0;
	fault_say(&op->fault, -EINVAL, "edit \"%.600s\": found %zu matches of the old text", path,
		  count > 1 ? count : 2);
	return fault_remedy(&op->fault, "give more of the text around it, or ask to replace all");
}

int file_edit(struct file_op *op)
{
	AUTO(place_close) struct place target = PLACE_NONE;
	AUTO(stage_close) struct stage stage = STAGE_NONE;
	AUTO(free) char *data = NULL;
	struct text text = { 0 };
	size_t count;

	if (json_string_length(op->request.old_text) == 0)
		return fault_say(&op->fault, -EINVAL, "the old text is empty");
	if (place_find(op, op->request.path, PLACE_FOLLOW, &target) < 0 ||
	    edit_load(op, &target, &data, &text.size) < 0 || !data)
		return op->fault.code;
	text.data = data;
	count = text_count(text, text_of(op->request.old_text));
	if (count == 0)
		return edit_fail_missing(op, target.path, data, text.size);
	if (edit_check_count(op, target.path, text, count) < 0 || edit_stage(op, &stage, &target, text) < 0 ||
	    stage_commit(&stage, &target) < 0)
		return op->fault.code;
	json_object_set_new(op->result, "replacements", json_integer((json_int_t)count));
	return 0;
}
