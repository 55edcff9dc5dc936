/* Judging contexts. metadata.c and delete.c have the rest of expiry.h. */
#include "fs/context/expiry.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/context/lifetime.h"
#include "fs/context/pack.h"
#include "fs/volume/clock-record.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define EXPIRY_LOCK "gc.lock"

/* For what is due by the wall clock alone. */
static enum verdict verdict_put_off(enum verdict verdict, struct fault *reason)
{
	fault_remedy(reason,
		     "the clock has leapt, or differs between nodes, and that time does not count yet");
	return verdict;
}

static enum verdict judge_age(const struct volume *volume, const struct lifetime *lifetime,
			      struct fault *reason)
{
	double ttl_days = lifetime->ttl_days;
	int64_t age_us = clock_wall_us() - lifetime->accessed_us;

	if (ttl_days < 0) {
		fault_say(reason, -EINVAL, "\"ttl_days\" in its " CONTEXT_FILE " is not a number from 0 up");
		return VERDICT_UNREADABLE;
	}
	if (ttl_days == 0) {
		fault_say(reason, -EPERM, lifetime->has_ttl ? "its TTL is 0, for never" : "it has no TTL");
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
	if ((double)(age_us - lifetime->lag_us) < ttl_days * DAY_US)
		return VERDICT_RECENT;
	age_us = clock_record_likely_us(volume) - lifetime->accessed_us;
	if ((double)(age_us - lifetime->lag_us) < ttl_days * DAY_US)
		return verdict_put_off(VERDICT_RECENT, reason);
	return VERDICT_DUE;
}

static enum verdict judge_archive(const struct volume *volume, const char *name, const struct stat *archive,
				  struct expiry *expiry)
{
	int64_t packed_us = archive->st_mtime * INT64_C(1000000);
	double days = (double)(clock_wall_us() - packed_us) / DAY_US;

	/* A folder that was made anew meanwhile shows that someone still wants the context. */
	if (expiry->purge_days == 0 || archive->st_nlink == 0 || storage_has(volume, volume->fd, name) != 0) {
		fault_say(&expiry->reason, -EPERM, "it is packed");
		return VERDICT_PACKED;
	}
	fault_say(&expiry->reason, -EPERM, "packed for %.2f days, with a purge after %lld", days,
		  (long long)expiry->purge_days);
	if (days < (double)expiry->purge_days)
		return VERDICT_PACKED;
	days = (double)(clock_record_certain_us(volume) - packed_us) / DAY_US;
	return days < (double)expiry->purge_days ? verdict_put_off(VERDICT_PACKED, &expiry->reason)
						 : VERDICT_PURGE;
}

static enum verdict judge_folder(const struct volume *volume, const char *name, struct fault *reason)
{
	AUTO(jsonfile_free) struct jsonfile *file = NULL;
	AUTO(close) int fd = -1;
	struct lifetime lifetime;
	int r;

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
	return judge_age(volume, &lifetime, reason);
}

enum verdict expiry_judge(const struct volume *volume, const char *name, struct expiry *expiry)
{
	struct stat archive;
	int r;

	if (context_check_id(name, &expiry->reason) < 0)
		return expiry->verdict = VERDICT_NOT_CONTEXT;
	r = pack_find(volume, name, &archive);
	if (r < 0) {
		fault_set(&expiry->reason, r, "look for its archive");
		return expiry->verdict = VERDICT_UNREADABLE;
	}
	return expiry->verdict = r > 0 ? judge_archive(volume, name, &archive, expiry)
				       : judge_folder(volume, name, &expiry->reason);
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

/* Appends a pointer to a copy of each name. */
static int names_gather(const struct volume *volume, int dir_fd, struct buffer *names)
{
	AUTO(closedir) DIR *dir = storage_list(volume, dir_fd);
	struct dirent *entry;
	int r;

	if (!dir)
		return errno_result(-1);
	while ((r = dir_next(dir, &entry)) > 0) {
		char *name;

		if (entry->d_name[0] == '.')
			continue;
		name = strdup(entry->d_name);
		if (!name || buffer_append(names, (void *)&name, sizeof(name)) < 0) {
			free(name);
			return -ENOMEM;
		}
	}
	return r;
}

int expiry_list(const struct volume *volume, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *array = json_array();
	AUTO(buffer_clear) struct buffer found = { 0 };
	int r = array ? names_gather(volume, volume->fd, &found) : -ENOMEM;
	char **names;
	size_t count;

	if (r >= 0)
		r = names_gather(volume, volume->contexts_fd, &found);
	names = (void *)found.data;
	count = buffer_size(&found) / sizeof(*names);
	if (count > 0)
		qsort(names, count, sizeof(*names), compare_names);
	for (size_t i = 0; i < count; i++) {
		if (i + 1 == count || strcmp(names[i], names[i + 1]) != 0)
			json_array_append_new(array, jsonx_string(names[i]));
		free(names[i]);
	}
	if (r < 0)
		return fault_set(fault, r, "list \"%s\"", volume->path);
	*ret = TAKE(array);
	return 0;
}

int expiry_check_unused(struct volume *volume, const char *id, struct fault *fault)
{
	return state_check_unused(volume, id, fault);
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
