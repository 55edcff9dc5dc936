/* Showing contexts. Nothing here locks or writes. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/context/metadata.h"
#include "fs/context/pack.h"
#include "fs/context/quota-store.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define PAGE_CONTEXTS 10000

static int add_keys(json_t *description, const struct jsonfile *file)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(file->root);
	int r;

	while ((r = jsonfile_next(file, &member)) > 0) {
		if (json_object_set_new(description, json_string_value(member.key),
					jsonfile_exact(file, &member)) < 0)
			return -ENOMEM;
	}
	return r;
}

/* The folder's name decides the id, even if the file was copied from another context. */
static json_t *description_new(const struct volume *volume, const char *id, const struct jsonfile *file)
{
	AUTO(json_decref) json_t *description = json_object();
	AUTO(free) char *path = path_join(volume->path, id);

	if (!description || !path || (file && add_keys(description, file) < 0) ||
	    json_object_set_new(description, "context_id", json_string(id)) < 0 ||
	    json_object_set_new(description, "path", jsonx_string(path)) < 0)
		return NULL;
	return TAKE(description);
}

static int add_count(json_t *description, const char *key, int64_t count)
{
	/* Until workfs has counted, what another tool wrote in the file stands. */
	if (count < 0 && json_object_get(description, key))
		return 0;
	return json_object_set_new(description, key, count < 0 ? json_null() : json_integer(count));
}

static int add_usage(json_t *description, const struct usage *usage)
{
	return add_count(description, "disk_usage_bytes", usage->bytes) |
	       add_count(description, "disk_usage_inodes", usage->inodes) |
	       add_count(description, "quota_bytes", usage->limits.bytes) |
	       add_count(description, "quota_inodes", usage->limits.inodes);
}

static int add_pack(json_t *description, const struct stat *archive)
{
	char text[CLOCK_TEXT_SIZE];
	int r = json_object_set_new(description, "packed", json_boolean(archive));

	if (!archive || archive->st_nlink == 0)
		return r;
	clock_format(archive->st_mtim.tv_sec * INT64_C(1000000) + archive->st_mtim.tv_nsec / 1000, text);
	return r | json_object_set_new(description, "packed_at", json_string(text)) |
	       json_object_set_new(description, "packed_bytes", json_integer(archive->st_size));
}

/* Opens the folder that has its .context.json. It may be packed or unpacked between any two looks. */
static int open_described(const struct volume *volume, const char *id, struct stat *ret_archive,
			  bool *ret_is_packed, struct fault *fault)
{
	char mark[CONTEXT_ID_MAX + sizeof("/" STATE_PACKED)];
	int fd = -ENOENT;

	snprintf(mark, sizeof(mark), "%s/" STATE_PACKED, id);
	for (int look = 0; fd == -ENOENT && look < 2; look++) {
		if (pack_find(volume, id, ret_archive) > 0)
			fd = open_beneath(volume->contexts_fd, mark, O_PATH | O_DIRECTORY, 0);
		*ret_is_packed = fd >= 0;
		if (fd < 0)
			fd = state_open_workspace(volume, id, O_PATH, fault);
	}
	return fd;
}

int context_describe(struct volume *volume, const char *id, json_t **ret, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(close) int fd = -1;
	AUTO(json_decref) json_t *description = NULL;
	struct usage usage;
	struct stat archive;
	bool is_packed;
	int r;

	if (context_check_id(id, fault) < 0)
		return fault->code;
	fd = open_described(volume, id, &archive, &is_packed, fault);
	if (fd < 0)
		return fd;
	r = metadata_read(volume, id, fd, &file, NULL, fault);
	if (r < 0 && r != -ENOENT)
		return r;
	/* Figures that are damaged, or from a newer version, show as unknown. */
	r = quota_store_read(volume, id, &usage, fault);
	if (r == -EBADMSG || r == -EPROTO)
		usage = (struct usage){ { -1, -1 }, -1, -1 };
	else if (r < 0)
		return r;
	description = description_new(volume, id, file);
	if (!description || add_usage(description, &usage) < 0 ||
	    add_pack(description, is_packed ? &archive : NULL) < 0)
		return fault_set(fault, -ENOMEM, "describe context \"%s\"", id);
	*ret = TAKE(description);
	return 0;
}

static int list_add(struct volume *volume, const char *name, json_t *list)
{
	AUTO(json_decref) json_t *description = NULL;
	struct fault fault;
	int r;

	r = context_describe(volume, name, &description, &fault);
	if (r == -ENOENT || r == -ENOTDIR)
		return 0;
	if (r < 0) {
		description = description_new(volume, name, NULL);
		if (json_object_set_new(description, "error", jsonx_string(FAULT_MESSAGE(&fault))) < 0)
			return -ENOMEM;
	}
	return json_array_append(list, description) < 0 ? -ENOMEM : 0;
}

/* The smallest ids seen so far. It has room for twice as many as are wanted, and is cut back when full. */
struct selection {
	char (*ids)[CONTEXT_ID_MAX + 1];
	size_t count, wanted;
	bool is_cut; /* so nothing past the last one wanted can matter */
};

static int compare_ids(const void *left, const void *right)
{
	return strcmp(left, right);
}

static void selection_cut(struct selection *selection)
{
	size_t count = 0;

	qsort(selection->ids, selection->count, sizeof(*selection->ids), compare_ids);
	for (size_t i = 0; i < selection->count; i++) {
		if (count == 0 || strcmp(selection->ids[i], selection->ids[count - 1]) != 0)
			memmove(selection->ids[count++], selection->ids[i], sizeof(*selection->ids));
	}
	selection->count = count;
	if (selection->count > selection->wanted) {
		selection->count = selection->wanted;
		selection->is_cut = true;
	}
}

static int selection_fill(struct selection *selection, int dir_fd, const char *cursor)
{
	AUTO(closedir) DIR *dir = dir_open(dir_fd);
	struct dirent *entry;
	struct fault fault;
	int r;

	if (!dir)
		return errno_result(-1);
	while ((r = dir_next(dir, &entry)) > 0) {
		const char *name = entry->d_name;

		if ((entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN) || strcmp(name, cursor) <= 0 ||
		    (selection->is_cut && strcmp(name, selection->ids[selection->wanted - 1]) > 0) ||
		    context_check_id(name, &fault) < 0)
			continue;
		memcpy(selection->ids[selection->count++], name, strlen(name) + 1);
		if (selection->count == 2 * selection->wanted)
			selection_cut(selection);
	}
	selection_cut(selection);
	return r;
}

int context_list(struct volume *volume, const char *cursor, const char *only, size_t limit, json_t **ret,
		 struct fault *fault)
{
	AUTO(json_decref) json_t *list = json_array();
	AUTO(free) void *room = calloc(2 * limit, CONTEXT_ID_MAX + 1);
	struct selection selection = { .ids = room, .wanted = limit };
	json_t *page = NULL;
	int r;

	storage_refresh(volume, volume->fd);
	r = list && room ? 0 : -ENOMEM;
	storage_refresh(volume, volume->contexts_fd);
	/* A packed context has only its state. */
	if (r >= 0 && !only[0])
		r = selection_fill(&selection, volume->fd, cursor)
			    ?: selection_fill(&selection, volume->contexts_fd, cursor);
	else if (r >= 0 && strcmp(only, cursor) > 0)
		r = list_add(volume, only, list);
	for (size_t i = 0; r >= 0 && i < selection.count; i++)
		r = list_add(volume, selection.ids[i], list);
	if (r >= 0)
		page = json_pack("{s:O, s:s?}", "contexts", list, "next",
				 selection.is_cut ? selection.ids[limit - 1] : NULL);
	if (!page)
		return fault_set(fault, r < 0 ? r : -ENOMEM, "list \"%s\"", volume->path);
	*ret = page;
	return 0;
}

int context_list_all(struct volume *volume, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *all = json_array();
	AUTO(json_decref) json_t *page = NULL;

	for (const char *cursor = ""; cursor; cursor = json_string_value(json_object_get(page, "next"))) {
		AUTO(json_decref) __attribute__((unused)) json_t *last = TAKE(page);

		if (context_list(volume, cursor, "", PAGE_CONTEXTS, &page, fault) < 0)
			return fault->code;
		if (json_array_extend(all, json_object_get(page, "contexts")) < 0)
			return fault_set(fault, -ENOMEM, "list \"%s\"", volume->path);
	}
	*ret = TAKE(all);
	return 0;
}
