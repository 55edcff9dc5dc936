/* Showing contexts. Nothing here locks or writes. */
#include <fcntl.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/ledger.h"
#include "fs/volume/metadata.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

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

int context_describe(struct volume *volume, const char *id, json_t **ret, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(close) int fd = -1;
	AUTO(json_decref) json_t *description = NULL;
	struct usage usage;
	int r;

	if (context_check_id(id, fault) < 0)
		return fault->code;
	fd = state_open_workspace(volume, id, O_PATH, fault);
	if (fd < 0)
		return fd;
	r = metadata_read(volume, id, fd, &file, NULL, fault);
	if (r < 0 && r != -ENOENT)
		return r;
	if (ledger_read(volume, id, &usage, fault) < 0)
		return fault->code;
	description = description_new(volume, id, file);
	if (!description || add_usage(description, &usage) < 0)
		return fault_set(fault, -ENOMEM, "describe context \"%s\"", id);
	*ret = TAKE(description);
	return 0;
}

static int list_add(struct volume *volume, const char *name, json_t *list)
{
	AUTO(json_decref) json_t *description = NULL;
	struct fault fault;
	int r;

	if (context_check_id(name, &fault) < 0)
		return 0;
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

static int compare_names(const struct dirent **left, const struct dirent **right)
{
	return strcmp((*left)->d_name, (*right)->d_name);
}

int context_list(struct volume *volume, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *list = json_array();
	AUTO(free) struct dirent **entries = NULL;
	int count, r;

	storage_refresh(volume, volume->fd);
	r = count = list ? errno_result(scandirat(volume->fd, ".", &entries, NULL, compare_names)) : -ENOMEM;
	for (int i = 0; i < count; i++) {
		if (r >= 0)
			r = list_add(volume, entries[i]->d_name, list);
		free(entries[i]);
	}
	if (r < 0)
		return fault_set(fault, r, "list \"%s\"", volume->path);
	*ret = TAKE(list);
	return 0;
}
