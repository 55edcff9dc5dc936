#include "worktree/objects/objects.h"

#include <limits.h>
#include <stdio.h>
#include <sys/param.h>

#include "fs/volume/storage.h"
#include "worktree/common/refs.h"

#define PACK_FILES_MAX 50000

void auto_objects_clear(struct objects *objects)
{
	json_decref(TAKE(objects->packs));
	objects->current = 0;
	fd_close(&objects->index_fd);
	fd_close(&objects->pack_fd);
}

/* An object is held whole, and some other things beside it. */
static size_t size_limit(void)
{
	return MIN(OBJECT_SIZE_MAX, (size_t)git_memory_bytes() / 4 * 3);
}

static int check_hash(const git_oid *id, struct object *object)
{
	git_oid actual;

	if (git_odb_hash(&actual, object->data, object->size, object->type) == 0 &&
	    git_oid_equal(id, &actual))
		return 0;
	auto_object_clear(object);
	return -EBADMSG;
}

static int read_loose(const struct objects *objects, const git_oid *id, struct object *ret)
{
	const char *hex = OID_TEXT(id);
	char path[64];

	snprintf(path, sizeof(path), "objects/%.2s/%s", hex, hex + 2);
	AUTO(close) int fd = safe_open(objects->git_fd, path, NULL);
	int result = fd < 0 ? fd : unpack_loose(fd, size_limit(), ret);

	return result < 0 ? result : check_hash(id, ret);
}

static int list_packs(struct objects *objects)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(objects->git_fd, "objects/pack");
	int count = 0;

	objects->packs = json_array();
	for (struct dirent *entry; dir && dir_next(dir, &entry) > 0;) {
		const char *ending = strrchr(entry->d_name, '.');

		if (++count > PACK_FILES_MAX)
			return -EMFILE;
		if (ending && text_equal(ending, ".idx") &&
		    json_array_append_new(objects->packs,
					  json_stringn_nocheck(entry->d_name, ending - entry->d_name)) < 0)
			return -ENOMEM;
	}
	return 0;
}

static void open_current_pack(struct objects *objects)
{
	const char *name = json_string_value(json_array_get(objects->packs, objects->current));
	char path[PATH_MAX];

	if (objects->index_fd >= 0)
		return;
	snprintf(path, sizeof(path), "objects/pack/%s.idx", name);
	objects->index_fd = safe_open(objects->git_fd, path, NULL);
	snprintf(path, sizeof(path), "objects/pack/%s.pack", name);
	objects->pack_fd = safe_open(objects->git_fd, path, NULL);
}

static void leave_current_pack(struct objects *objects)
{
	fd_close(&objects->index_fd);
	fd_close(&objects->pack_fd);
	objects->current = (objects->current + 1) % json_array_size(objects->packs);
}

static int read_current_pack(struct objects *objects, const git_oid *id, struct object *ret)
{
	open_current_pack(objects);
	if (objects->index_fd < 0 || objects->pack_fd < 0)
		return objects->index_fd < 0 ? objects->index_fd : objects->pack_fd;
	int result = unpack_packed(objects->index_fd, objects->pack_fd, id, size_limit(), ret);

	return result < 0 ? result : check_hash(id, ret);
}

/* Any sound copy will do. Without one, the result is the worst that was met. */
static int read_any(struct objects *objects, const git_oid *id, struct object *ret)
{
	int worst = read_loose(objects, id, ret);

	if (worst == 0)
		return 0;
	int result = objects->packs ? 0 : list_packs(objects);

	if (result < 0)
		return result;
	for (size_t count = json_array_size(objects->packs), tried = 0; tried < count; tried++) {
		result = read_current_pack(objects, id, ret);
		if (result == 0)
			return 0;
		if (result != -ENOENT)
			worst = result;
		leave_current_pack(objects);
	}
	return worst;
}

int objects_read(struct objects *objects, const git_oid *id, struct object *ret, struct fault *fault)
{
	int result = read_any(objects, id, ret);

	/* A job may be repacking, or NFS may remember the name as missing. */
	for (int attempt = 0; result == -ENOENT && attempt < 2; attempt++) {
		char folder[sizeof("objects/00")];

		snprintf(folder, sizeof(folder), "objects/%02x", id->id[0]);
		storage_refresh_path(objects->git_fd, folder);
		auto_objects_clear(objects);
		result = read_any(objects, id, ret);
	}
	if (result == -ENOENT || result == -EBADMSG)
		return fault_say(fault, result, "object %s is %s", OID_TEXT(id),
				 result == -ENOENT ? "missing" : "corrupt");
	if (result == -EFBIG && size_limit() < OBJECT_SIZE_MAX) {
		fault_say(fault, result, "object %s is larger than the %zu MiB that the memory limit allows",
			  OID_TEXT(id), size_limit() >> 20);
		return fault_remedy(fault, GIT_MEMORY_REMEDY ", and run: workfs worktree sync");
	}
	if (result == -EFBIG)
		return fault_say(fault, result, "object %s is larger than %zu GiB", OID_TEXT(id),
				 OBJECT_SIZE_MAX >> 30);
	return result < 0 ? fault_set(fault, result, "read object %s", OID_TEXT(id)) : 0;
}

bool objects_has(struct objects *objects, const git_oid *id)
{
	const char *hex = OID_TEXT(id);
	char path[64];

	snprintf(path, sizeof(path), "objects/%.2s/%s", hex, hex + 2);
	if (safe_type(objects->git_fd, path) == S_IFREG)
		return true;
	if (!objects->packs)
		list_packs(objects);
	for (size_t tried = 0; tried < json_array_size(objects->packs); tried++) {
		open_current_pack(objects);
		if (objects->pack_fd >= 0 && unpack_lists(objects->index_fd, id))
			return true;
		leave_current_pack(objects);
	}
	return false;
}

bool objects_are_partial(const struct objects *objects)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(objects->git_fd, "objects/pack");
	struct dirent *entry;

	for (int count = 0; dir && count < PACK_FILES_MAX && dir_next(dir, &entry) > 0; count++)
		if (text_equal(strrchr(entry->d_name, '.') ?: "", ".promisor"))
			return true;
	return false;
}
