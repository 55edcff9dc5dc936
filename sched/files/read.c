/* stat, list and read. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "sched/files/place.h"

#define LIST_DEFAULT 1000
#define LIST_MAX 10000
#define OPEN_TRIES_MAX 32

int file_stat(struct file_op *op)
{
	const char *path = op->request.path;
	bool follows = op->request.follow || (path[0] && path[strlen(path) - 1] == '/');
	AUTO(place_close) struct place place = PLACE_NONE;

	if (place_find(op, path, follows ? PLACE_FOLLOW : 0, &place) < 0)
		return op->fault.code;
	etag_settle(&place.st);
	return place_report(op, &place);
}

/* A cursor is the last name of a page, in hex. */
static json_t *cursor_of(const char *name)
{
	char text[2 * NAME_MAX + 1] = "";

	for (size_t i = 0; name[i] && i < NAME_MAX; i++)
		snprintf(text + 2 * i, 3, "%02x", (unsigned char)name[i]);
	return json_string(text);
}

static int cursor_read(struct file_op *op, char **ret)
{
	const char *cursor = op->request.cursor ? op->request.cursor : "";
	AUTO(json_decref) json_t *bytes = json_pack("{s:s}", "hex", cursor);

	if (jsonx_bytes_get(bytes, ret) < 0)
		return fault_say(&op->fault, -EINVAL, "the cursor is not one that a listing gave");
	return 0;
}

/* entry has the folder's path and descriptor. A name that has gone meanwhile is left out. */
static int list_add(struct file_op *op, struct place *entry, const char *name, json_t *entries)
{
	int r = path_push(entry->path, name);

	if (r < 0)
		return r;
	snprintf(entry->name, sizeof(entry->name), "%s", name);
	r = errno_result(fstatat(entry->dir_fd, name, &entry->st, AT_SYMLINK_NOFOLLOW));
	if (r >= 0 && json_array_append_new(entries, place_describe(entry)) < 0)
		r = -ENOMEM;
	path_pop(entry->path);
	return r >= 0 || r == -ENOENT || r == -ESTALE ? file_step(op) : r;
}

int file_list(struct file_op *op)
{
	int64_t limit = op->request.limit < 0 ? LIST_DEFAULT : op->request.limit;
	AUTO(place_close) struct place place = PLACE_NONE;
	AUTO(json_decref) json_t *entries = json_array();
	AUTO(names_clear) struct names names = { 0 };
	AUTO(free) char *after = NULL;
	int r;

	if (limit < 1 || limit > LIST_MAX)
		return fault_say(&op->fault, -EINVAL, "limit must be from 1 to %d", LIST_MAX);
	if (cursor_read(op, &after) < 0 || place_find(op, op->request.path, PLACE_FOLLOW, &place) < 0)
		return op->fault.code;
	r = place_open_folder(op, &place);
	if (r < 0)
		return r;
	fd_close(&place.dir_fd);
	place.dir_fd = r;
	r = names_read(op, place.dir_fd, after, limit, &names);
	for (size_t i = 0; r >= 0 && i < names.count; i++)
		r = list_add(op, &place, names.items[i], entries);
	if (r < 0)
		return path_fail(op, r, "list", place.path, DENY_READ);
	op->result = path_object(place.path);
	json_object_set(op->result, "entries", entries);
	if (names.has_more)
		json_object_set_new(op->result, "next_cursor", cursor_of(names.items[names.count - 1]));
	return 0;
}

static int range_send(struct file_op *op, int fd, const char *path, int64_t offset, int64_t length)
{
	AUTO(free) char *chunk = malloc(length < (int64_t)FILE_CHUNK ? (size_t)length + 1 : FILE_CHUNK);

	if (!chunk)
		return path_fail(op, -ENOMEM, "read", path, 0);
	while (length > 0) {
		ssize_t size =
			pread(fd, chunk, length < (int64_t)FILE_CHUNK ? (size_t)length : FILE_CHUNK, offset);

		if (size < 0)
			return path_fail(op, -errno, "read", path, DENY_READ);
		if (size == 0)
			return fault_say(&op->fault, -EAGAIN, "\"%.600s\" shrank while it was read", path);
		if (file_send(op, chunk, size) < 0)
			return op->fault.code;
		offset += size;
		length -= size;
	}
	return 0;
}

/* The kernel tries again only once if the file is replaced between its lookup and its opening. */
static int path_open_to_read(struct file_op *op, struct place *place)
{
	for (int tries = 1;; tries++) {
		int r = place_find(op, op->request.path, PLACE_FOLLOW, place);
		bool was_found = r >= 0;

		if (was_found) {
			etag_settle(&place->st);
			r = place_open_to_read(op, place);
		}
		/* Some volumes call a file missing that has just been replaced. */
		if (tries == OPEN_TRIES_MAX || (r != -EAGAIN && (r != -ENOENT || !was_found)))
			return r;
		fd_close(&place->dir_fd);
		op->fault = (struct fault){ 0 };
		if (file_step(op) < 0)
			return op->fault.code;
	}
}

int file_read(struct file_op *op)
{
	AUTO(place_close) struct place place = PLACE_NONE;
	int64_t offset = op->request.offset, length = op->request.length, size;
	AUTO(close) int fd = path_open_to_read(op, &place);

	if (fd < 0 || place_check_etag(op, &place) < 0)
		return op->fault.code;
	size = place.st.st_size;
	if (offset < 0)
		offset = offset < -size ? 0 : size + offset;
	if (length < 0 || length > size - offset)
		length = offset < size ? size - offset : 0;
	op->result = place_describe(&place);
	if (json_object_set_new(op->result, "offset", json_integer(offset)) < 0 ||
	    json_object_set_new(op->result, "length", json_integer(length)) < 0)
		return path_fail(op, -ENOMEM, "read", place.path, 0);
	if (file_announce(op, op->result) < 0)
		return op->fault.code;
	return range_send(op, fd, place.path, offset, length);
}
