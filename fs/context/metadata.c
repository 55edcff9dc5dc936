#include "fs/context/metadata.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "base/timestamp.h"
#include "fs/context/expiry.h"
#include "fs/context/lifetime.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define ACCESSED_KEY "last_accessed_at"
#define DAMAGE_REMEDY "correct it, or move it away: the next job then writes a new one, without a TTL"

int metadata_read(const struct volume *volume, const char *id, int dir_fd, struct jsonfile **ret,
		  struct stat *ret_status, struct fault *fault)
{
	AUTO(free) char *path = NULL;
	AUTO(close) int fd = -1;

	if (asprintf(&path, "%s/%s/" CONTEXT_FILE, volume->path, id) < 0)
		return fault_set(fault, -ENOMEM, "read \"" CONTEXT_FILE "\"");
	storage_refresh(volume, dir_fd);
	fd = open_beneath(dir_fd, CONTEXT_FILE, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0);
	if (fd == -ELOOP) {
		fault_say(fault, -EINVAL, "\"%s\" is a link, not a regular file", path);
		return fault_remedy(fault, DAMAGE_REMEDY);
	}
	if (fd < 0)
		return fault_set(fault, fd, "open \"%s\"", path);
	if (ret_status && fstat(fd, ret_status) < 0)
		return fault_set(fault, -errno, "read \"%s\"", path);
	if (jsonfile_read(fd, path, ret, fault) >= 0)
		return 0;
	return fault->code == -EINVAL || fault->code == -EFBIG ? fault_remedy(fault, DAMAGE_REMEDY)
							       : fault->code;
}

/* A folder that was there before workfs is not for workfs to expire. */
static json_t *first_keys(const char *id, const struct context_defaults *defaults, bool is_empty)
{
	char now[CLOCK_TEXT_SIZE];

	clock_format(clock_wall_us(), now);
	return json_pack("{s:s, s:o, s:o, s:s, s:s, s:o, s:o}", "context_id", id, "agent",
			 jsonx_string(defaults ? defaults->agent : NULL), "namespace",
			 jsonx_string(defaults ? defaults->namespace_name : NULL), "created_at", now,
			 ACCESSED_KEY, now, "ttl_days",
			 json_integer(is_empty && defaults ? defaults->ttl_days : 0), "disk_usage_bytes",
			 is_empty ? json_integer(0) : json_null());
}

static int write_text(const struct context *context, int dir_fd, const char *text, const struct stat *like,
		      struct fault *fault)
{
	int r = file_replace(context->state_fd, dir_fd, CONTEXT_FILE, text, like);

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

/* A key in another letter case may have been meant for ours, so it is not taken for an absent one. */
static void lifetime_take(struct lifetime *lifetime, const char *id, const char *key, const json_t *value)
{
	const char *text = json_string_value(value);

	if (text && strlen(text) != json_string_length(value))
		text = NULL;
	if (!strcmp(key, "context_id")) {
		lifetime->names_folder = text && !strcmp(text, id);
	} else if (!strcmp(key, ACCESSED_KEY)) {
		lifetime->accessed_us = timestamp_parse(text);
	} else if (!strcasecmp(key, "ttl_days") && !json_is_null(value) && lifetime->ttl_days >= 0) {
		lifetime->has_ttl = true;
		lifetime->ttl_days =
			json_is_number(value) && !strcmp(key, "ttl_days") ? json_number_value(value) : -1;
	}
}

int metadata_lifetime(const struct jsonfile *file, const char *id, struct lifetime *ret, struct fault *fault)
{
	AUTO(jsonfile_member_clear) struct jsonfile_member member = jsonfile_enter(file->root);
	double hundredth_us;
	int r;

	*ret = (struct lifetime){ .accessed_us = -1, .lag_us = METADATA_STALE_US };
	while ((r = jsonfile_next(file, &member)) > 0)
		lifetime_take(ret, id, json_string_value(member.key), member.value);
	hundredth_us = ret->ttl_days * DAY_US / 100;
	if (hundredth_us > 0 && hundredth_us < METADATA_STALE_US)
		ret->lag_us = (int64_t)hundredth_us + 1;
	return r < 0 ? fault_set(fault, r, "read \"%s\"", file->name) : 0;
}

/* The microseconds until last_accessed_at is stale, or 0 if it is. */
static int64_t fresh_for_us(const struct context *context, int64_t *ret_lag_us, struct fault *fault)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	struct lifetime lifetime;
	int64_t age_us;

	if (metadata_read(context->volume, context->id, context->fd, &file, NULL, fault) < 0 || !file ||
	    metadata_lifetime(file, context->id, &lifetime, fault) < 0)
		return fault->code;
	*ret_lag_us = lifetime.lag_us;
	age_us = clock_wall_us() - lifetime.accessed_us;
	return age_us < lifetime.lag_us ? lifetime.lag_us - (age_us > 0 ? age_us : 0) : 0;
}

int64_t metadata_touch(struct context *context, const struct context_defaults *defaults, struct fault *fault)
{
	AUTO(storage_unlock) int lock_fd = -1;
	AUTO(json_decref) json_t *changes = NULL;
	char text[CLOCK_TEXT_SIZE];
	int64_t lag_us = 0, wait_us = fresh_for_us(context, &lag_us, fault);

	if (wait_us > 0)
		return wait_us;
	lock_fd = state_lock_edit(context->volume, context->state_fd, fault);
	if (lock_fd < 0 || metadata_seed(context, context->fd, defaults, fault) < 0)
		return fault->code;
	wait_us = fresh_for_us(context, &lag_us, fault);
	if (wait_us != 0)
		return wait_us;
	changes = json_pack("{s:s}", ACCESSED_KEY, clock_format(clock_wall_us(), text));
	if (!changes)
		return fault_set(fault, -ENOMEM, "write \"" CONTEXT_FILE "\"");
	return change(context, changes, fault) < 0 ? fault->code : lag_us;
}

/*
 * A file that can't be parsed keeps its context anyway, and each job would repeat the complaint. So does a
 * missing one, and merely reading a folder must not adopt it.
 */
static int64_t note_use(struct context *context, const struct context_defaults *defaults)
{
	uint64_t version = storage_version(context->volume, context->fd, CONTEXT_FILE);
	int64_t now_us = clock_steady_us(), wait_us = context->next_note_us - now_us;
	struct fault fault;

	if (version && version == context->noted_version && wait_us > 0)
		return wait_us;
	if (!version && storage_has(context->volume, context->fd, CONTEXT_FILE) == 0)
		return METADATA_STALE_US;
	wait_us = metadata_touch(context, defaults, &fault);
	context->next_note_us = wait_us > 0 ? now_us + wait_us : 0;
	context->noted_version = version;
	if (wait_us < 0 && wait_us != -EINVAL && wait_us != -EROFS) {
		fault_wrap(&fault, "record the use of context \"%s\"", context->id);
		log_fault(&fault);
	}
	return wait_us < 0 ? METADATA_STALE_US : wait_us;
}

void context_note_use(struct context *context, const struct context_defaults *defaults)
{
	note_use(context, defaults);
}

void context_keep_using(struct context *context, const struct context_defaults *defaults)
{
	int64_t now_us = clock_steady_us();

	if (now_us >= context->next_touch_us)
		context->next_touch_us = now_us + note_use(context, defaults);
}
