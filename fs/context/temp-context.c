#include "fs/context/temp-context.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "fs/context/expiry.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define LOCKS_DIR "claims"
#define PREFIX "workfs-bench-"
#define RANDOM_DIGITS 16
#define TAKE_ATTEMPTS 8

static int take_once(const struct volume *volume, int dir_fd, struct temp_context *temp)
{
	char random[RANDOM_DIGITS + 1];
	int r = io_random_hex(random, sizeof(random));

	if (r < 0)
		return r;
	snprintf(temp->name, sizeof(temp->name), PREFIX "%s", random);
	temp->fd = storage_lock(volume, dir_fd, temp->name, LOCK_EX | LOCK_NB);
	return temp->fd;
}

int temp_context_take(struct volume *volume, struct temp_context *temp, struct fault *fault)
{
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, LOCKS_DIR);
	int r = dir_fd;

	/* A sweep can get at a new file before we have locked it. */
	for (int attempt = 0; dir_fd >= 0 && attempt < TAKE_ATTEMPTS; attempt++) {
		r = take_once(volume, dir_fd, temp);
		if (r != -EWOULDBLOCK && r != -ESTALE)
			break;
	}
	return r < 0 ? fault_set(fault, r, "lock a file in \"%s/" STATE_DIR "/" LOCKS_DIR "\"", volume->path)
		     : 0;
}

static int contexts_delete(struct volume *volume, const char *name, struct fault *fault)
{
	AUTO(json_decref) json_t *ids = NULL;
	size_t size = strlen(name);

	if (expiry_list(volume, &ids, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < json_array_size(ids); i++) {
		const char *id = json_string_value(json_array_get(ids, i));

		if (strncmp(id, name, size) == 0 && id[size] == '-' &&
		    context_delete(volume, id, fault) < 0 && fault->code != -ENOENT)
			return fault->code;
	}
	return 0;
}

int temp_context_release(struct volume *volume, struct temp_context *temp, int64_t patience_ms,
			 struct fault *fault)
{
	int64_t deadline_us = clock_steady_us() + patience_ms * 1000;
	char path[sizeof(LOCKS_DIR) + sizeof(temp->name)];
	int r;

	if (temp->fd < 0)
		return 0;
	do
		r = contexts_delete(volume, temp->name, fault);
	while (r == -EBUSY && clock_steady_us() < deadline_us);
	snprintf(path, sizeof(path), LOCKS_DIR "/%s", temp->name);
	/* Under the lock, so that whoever takes it next sees that the file is gone. */
	if (r == 0 && unlinkat(volume->state_fd, path, 0) < 0 && errno != ENOENT)
		r = fault_set(fault, -errno, "remove \"" STATE_DIR "/%s\"", path);
	auto_storage_unlock(&temp->fd);
	return r;
}

static bool is_prefix(const char *name)
{
	size_t size = strlen(PREFIX);

	return strncmp(name, PREFIX, size) == 0 && strspn(name + size, "0123456789abcdef") == RANDOM_DIGITS &&
	       !name[size + RANDOM_DIGITS];
}

int temp_context_sweep(struct volume *volume, struct fault *fault)
{
	AUTO(closedir) DIR *dir = NULL;
	struct dirent *entry;
	struct fault problem;
	int r = 0;

	storage_refresh(volume, volume->state_fd);
	dir = dir_open_beneath(volume->state_fd, LOCKS_DIR);
	if (!dir)
		return errno == ENOENT ? 0 : fault_set(fault, -errno, "open \"" STATE_DIR "/" LOCKS_DIR "\"");
	while (dir_next(dir, &entry) > 0) {
		struct temp_context temp = { 0 };

		if (!is_prefix(entry->d_name))
			continue;
		memcpy(temp.name, entry->d_name, strlen(PREFIX) + RANDOM_DIGITS);
		temp.fd = storage_lock(volume, dirfd(dir), temp.name, LOCK_EX | LOCK_NB);
		if (temp_context_release(volume, &temp, 0, &problem) < 0 && problem.code != -EBUSY) {
			*fault = problem;
			r = fault_wrap(fault, "remove what a killed workfs bench left");
		}
	}
	return r;
}
