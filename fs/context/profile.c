#include "fs/context/profile.h"

#include <fcntl.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"

#define PROFILE_FILE "profile.json"

int profile_read(const struct volume *volume, const char *id, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *profile = NULL;
	AUTO(free) char *text = NULL;
	AUTO(close) int fd = open_beneath(volume->contexts_fd, id, O_PATH | O_DIRECTORY, 0);
	size_t size;
	int r = fd < 0 ? fd : storage_read_sized(volume, fd, PROFILE_FILE, PROFILE_SIZE_MAX, &text, &size);

	if (r < 0 && r != -ENOENT)
		return fault_set(fault, r, "read " PROFILE_FILE " of context \"%s\"", id);
	profile = json_loads(r < 0 ? "{}" : text, 0, NULL);
	if (!json_is_object(profile)) {
		fault_say(fault, -EUCLEAN, PROFILE_FILE " of context \"%s\" is damaged", id);
		return fault_remedy(fault, "create the sandbox again, which keeps its files");
	}
	*ret = TAKE(profile);
	return 0;
}

int profile_write(const struct context *context, const char *text, struct fault *fault)
{
	AUTO(json_decref) json_t *profile = NULL;
	AUTO(storage_unlock) int edit_fd = -1;
	/* It may hold secrets, among its variables. */
	struct stat like = { .st_mode = 0600, .st_uid = geteuid(), .st_gid = getegid() };
	int r;

	if (strlen(text) > PROFILE_SIZE_MAX)
		return fault_say(fault, -E2BIG, "a sandbox's variables and metadata may take %zu bytes",
				 PROFILE_SIZE_MAX);
	profile = json_loads(text, 0, NULL);
	if (!json_is_object(profile))
		return fault_say(fault, -EINVAL, "a profile is a JSON object");
	edit_fd = state_lock_edit(context->volume, context->state_fd, fault);
	if (edit_fd < 0)
		return edit_fd;
	r = file_replace(context->state_fd, context->state_fd, PROFILE_FILE, text, &like);
	return r < 0 ? fault_set(fault, r, "write \"%s/" PROFILE_FILE "\"", context->state_path) : 0;
}

int profile_list(const struct volume *volume, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *all = json_object();
	AUTO(closedir) DIR *dir = storage_list(volume, volume->contexts_fd);
	struct dirent *entry;
	int r;

	if (!dir)
		return fault_set(fault, errno_result(-1), "list the sandboxes");
	while ((r = dir_next(dir, &entry)) > 0) {
		AUTO(json_decref) json_t *profile = NULL;

		if (context_id_flaw(entry->d_name) ||
		    profile_read(volume, entry->d_name, &profile, fault) < 0)
			continue;
		if (json_object_size(profile) > 0 && json_object_set(all, entry->d_name, profile) < 0)
			return fault_set(fault, -ENOMEM, "list the sandboxes");
	}
	if (r < 0)
		return fault_set(fault, r, "list the sandboxes");
	*ret = TAKE(all);
	return 0;
}
