#include "fs/volume/metadata.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define ACCESSED_KEY "last_accessed_at"

int metadata_read(const struct volume *volume, const char *id, int dir_fd, struct jsonfile **ret,
		  struct stat *ret_status, struct fault *fault)
{
	AUTO(free) char *path = NULL;
	AUTO(close) int fd = -1;

	if (asprintf(&path, "%s/%s/" CONTEXT_FILE, volume->path, id) < 0)
		return fault_set(fault, -ENOMEM, "read \"" CONTEXT_FILE "\"");
	storage_refresh(volume, dir_fd);
	fd = open_beneath(dir_fd, CONTEXT_FILE, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
	if (fd == -ELOOP)
		return fault_say(fault, -EINVAL, "\"%s\" is a link, not a regular file", path);
	if (fd < 0)
		return fault_set(fault, fd, "open \"%s\"", path);
	if (ret_status && fstat(fd, ret_status) < 0)
		return fault_set(fault, -errno, "read \"%s\"", path);
	return jsonfile_read(fd, path, ret, fault);
}

static json_t *first_keys(const char *id, const struct context_defaults *defaults, bool is_empty)
{
	char now[CLOCK_TEXT_SIZE];

	clock_format(clock_wall_us(), now);
	return json_pack("{s:s, s:o, s:o, s:s, s:s, s:o, s:o}", "context_id", id, "agent",
			 jsonx_string(defaults ? defaults->agent : NULL), "namespace",
			 jsonx_string(defaults ? defaults->namespace_name : NULL), "created_at", now,
			 ACCESSED_KEY, now, "ttl_days",
			 defaults ? json_integer(defaults->ttl_days) : json_null(), "disk_usage_bytes",
			 is_empty ? json_integer(0) : json_null());
}

static int write_text(const struct context *context, int dir_fd, const char *text, const struct stat *like,
		      struct fault *fault)
{
	int r = storage_replace(context->state_fd, dir_fd, CONTEXT_FILE, text, like);

	return r < 0 ? fault_set(fault, r, "write \"%s/%s/" CONTEXT_FILE "\"", context->volume->path,
				 context->id)
		     : 0;
}

int metadata_seed(const struct context *context, int dir_fd, const struct context_defaults *defaults,
		  struct fault *fault)
{
	AUTO(json_decref) json_t *keys = NULL;
	AUTO(free) char *object = NULL;
	AUTO(free) char *text = NULL;
	int r = storage_has(context->volume, dir_fd, CONTEXT_FILE);

	if (r != 0)
		return r < 0 ? fault_set(fault, r, "look for \"" CONTEXT_FILE "\"") : 0;
	keys = first_keys(context->id, defaults, dir_fd != context->fd);
	object = json_dumps(keys, JSON_INDENT(2));
	if (!object || asprintf(&text, "%s\n", object) < 0)
		return fault_set(fault, -ENOMEM, "write \"" CONTEXT_FILE "\"");
	return write_text(context, dir_fd, text, NULL, fault);
}

/* The caller holds the edit lock. */
static int change(struct context *context, const json_t *changes, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	struct stat status;
	const char *key;
	json_t *value;

	if (metadata_read(context->volume, context->id, context->fd, &file, &status, fault) < 0 || !file)
		return fault->code;
	json_object_foreach ((json_t *)changes, key, value) {
		if (jsonfile_set(file, key, value, fault) < 0)
			return fault->code;
	}
	return write_text(context, context->fd, file->text, &status, fault);
}

int context_update(struct context *context, const json_t *changes, struct fault *fault)
{
	AUTO(storage_unlock) int lock_fd = -1;

	if (!json_is_object(changes))
		return fault_say(fault, -EINVAL, "update context \"%s\": the changes are not an object",
				 context->id);
	lock_fd = state_lock_edit(context->volume, context->state_fd, fault);
	if (lock_fd < 0 || metadata_seed(context, context->fd, NULL, fault) < 0 ||
	    change(context, changes, fault) < 0)
		return fault_wrap(fault, "update context \"%s\"", context->id);
	return 0;
}

/* Whole seconds of a time in UTC, as microseconds. Any other spelling gives 0, so it counts as stale. */
static int64_t parse_time_us(const char *text)
{
	struct tm parts = { 0 };
	const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &parts) : NULL;

	if (!rest)
		return 0;
	if (*rest == '.')
		rest += 1 + strspn(rest + 1, "0123456789");
	return !strcmp(rest, "Z") || !strcmp(rest, "+00:00") ? (int64_t)timegm(&parts) * 1000000 : 0;
}

static int64_t accessed_us(const struct jsonfile *file)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(file->root);

	while (jsonfile_next(file, &member) > 0) {
		if (!strcmp(json_string_value(member.key), ACCESSED_KEY))
			return parse_time_us(json_string_value(member.value));
	}
	return 0;
}

int64_t metadata_touch(struct context *context, const struct context_defaults *defaults, struct fault *fault)
{
	AUTO(storage_unlock) int lock_fd = state_lock_edit(context->volume, context->state_fd, fault);
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(json_decref) json_t *changes = NULL;
	char text[CLOCK_TEXT_SIZE];
	int64_t now_us, age_us;

	if (lock_fd < 0 || metadata_seed(context, context->fd, defaults, fault) < 0 ||
	    metadata_read(context->volume, context->id, context->fd, &file, NULL, fault) < 0 || !file)
		return fault->code;
	now_us = clock_wall_us();
	age_us = now_us - accessed_us(file);
	if (age_us < METADATA_STALE_US)
		return METADATA_STALE_US - (age_us > 0 ? age_us : 0);
	changes = json_pack("{s:s}", ACCESSED_KEY, clock_format(now_us, text));
	if (!changes)
		return fault_set(fault, -ENOMEM, "write \"" CONTEXT_FILE "\"");
	return change(context, changes, fault) < 0 ? fault->code : METADATA_STALE_US;
}
