/* Judging contexts. metadata.c and delete.c have the rest of expiry.h. */
#include "fs/volume/expiry.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/lifetime.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define EXPIRY_LOCK "gc.lock"

static enum verdict judge_age(const struct lifetime *lifetime, int64_t default_ttl_days, struct fault *reason)
{
	double ttl_days = lifetime->has_ttl ? lifetime->ttl_days : (double)default_ttl_days;
	int64_t age_us = clock_wall_us() - lifetime->accessed_us;

	if (ttl_days < 0) {
		fault_say(reason, -EINVAL, "\"ttl_days\" in its " CONTEXT_FILE " is not a number from 0 up");
		return VERDICT_UNREADABLE;
	}
	if (ttl_days == 0) {
		fault_say(reason, -EPERM, "its TTL is 0, for never");
		return VERDICT_FOREVER;
	}
	if (lifetime->accessed_us < 0) {
		fault_say(reason, -EINVAL,
			  "\"last_accessed_at\" in its " CONTEXT_FILE
			  " is not a time with a zone, such as 2026-02-14T10:00:00Z");
		return VERDICT_UNREADABLE;
	}
	if (age_us < 0) {
		fault_say(reason, -EPERM, "its last use lies in the future");
		return VERDICT_RECENT;
	}
	fault_say(reason, -EPERM, "unused for %.2f days, with a TTL of %g", (double)age_us / DAY_US,
		  ttl_days);
	return (double)(age_us - lifetime->lag_us) >= ttl_days * DAY_US ? VERDICT_DUE : VERDICT_RECENT;
}

enum verdict expiry_judge(const struct volume *volume, const char *name, int64_t default_ttl_days,
			  struct fault *reason)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(close) int fd = -1;
	struct lifetime lifetime;
	int r;

	if (context_check_id(name, reason) < 0)
		return VERDICT_NOT_CONTEXT;
	fd = state_open_workspace(volume, name, O_PATH, reason);
	reason->remedy[0] = 0;
	if (fd < 0)
		return fd == -ENOENT    ? VERDICT_GONE
		       : fd == -ENOTDIR ? VERDICT_NOT_CONTEXT
					: VERDICT_UNREADABLE;
	r = metadata_read(volume, name, fd, &file, NULL, reason);
	if (r < 0 && storage_is_at(volume, volume->fd, name, fd) == 0)
		return VERDICT_GONE;
	if (r == -ENOENT) {
		fault_say(reason, r, "it has no " CONTEXT_FILE);
		return VERDICT_NOT_CONTEXT;
	}
	if (r < 0 || metadata_lifetime(file, name, &lifetime, reason) < 0)
		return VERDICT_UNREADABLE;
	if (!lifetime.names_folder) {
		fault_say(reason, -EINVAL, "\"context_id\" in its " CONTEXT_FILE " is not the folder's name");
		return VERDICT_NOT_CONTEXT;
	}
	return judge_age(&lifetime, default_ttl_days, reason);
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

int expiry_list(const struct volume *volume, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *names = json_array();
	AUTO(free) struct dirent **entries = NULL;
	int count, r;

	storage_refresh(volume, volume->fd);
	r = count = errno_result(scandirat(volume->fd, ".", &entries, is_visible, alphasort));
	for (int i = 0; i < count; i++) {
		if (json_array_append_new(names, jsonx_string(entries[i]->d_name)) < 0)
			r = -ENOMEM;
		free(entries[i]);
	}
	if (r < 0)
		return fault_set(fault, r, "list \"%s\"", volume->path);
	*ret = TAKE(names);
	return 0;
}

int expiry_try_lock(const struct volume *volume)
{
	return storage_lock(volume, volume->state_fd, EXPIRY_LOCK, LOCK_EX | LOCK_NB);
}

void expiry_unlock(int *fd)
{
	auto_storage_unlock(fd);
}

/* Only the holder of the lease makes receipts. */
bool expiry_has_receipts(const struct volume *volume, const char *id)
{
	AUTO(close) int fd = -1;

	storage_refresh(volume, volume->contexts_fd);
	fd = open_beneath(volume->contexts_fd, id, O_RDONLY | O_DIRECTORY, 0);
	return fd < 0 ? fd != -ENOENT : storage_has(volume, fd, STATE_LEASE_LOCK) != 0;
}
