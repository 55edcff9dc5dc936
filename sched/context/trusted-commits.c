#include "sched/context/trusted-commits.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "sched/context/publishing.h"
#include "worktree/layout.h"

#define TIP_SIZE 64

/* Returns whether the file could be read. A job may have put anything in its place. */
static bool loose_ref_read(int dir_fd, const char *path, char tip[TIP_SIZE])
{
	AUTO(close) int fd = open_beneath(dir_fd, path, O_RDONLY | O_NONBLOCK, 0);

	memset(tip, 0, TIP_SIZE);
	return fd >= 0 && read(fd, tip, TIP_SIZE - 1) > 0;
}

/* A text that changes whenever the base's branch moves: its value, or else the identity of packed-refs. */
static void base_tip_read(const struct context_state *state, const char *git_dir, char tip[TIP_SIZE])
{
	int volume_fd = state->node->volume->fd;
	char path[PATH_MAX];
	struct stat packed = { 0 };

	snprintf(path, sizeof(path), "%s/" BRANCH_FORMAT, git_dir, state->id);
	if (loose_ref_read(volume_fd, path, tip))
		return;
	storage_refresh_path(volume_fd, path);
	if (loose_ref_read(volume_fd, path, tip))
		return;
	snprintf(path, sizeof(path), "%s/packed-refs", git_dir);
	fstatat(volume_fd, path, &packed, 0);
	snprintf(tip, TIP_SIZE, "%ju %jd.%ld", (uintmax_t)packed.st_ino, (intmax_t)packed.st_ctim.tv_sec,
		 packed.st_ctim.tv_nsec);
}

static bool private_tip_is(const struct context_state *state, const char *name, const char *tip)
{
	char path[PATH_MAX], own[TIP_SIZE];

	snprintf(path, sizeof(path), PRIVATE_DIR "/%s/" BRANCH_FORMAT, name, state->id);
	return loose_ref_read(state->context->state_fd, path, own) && strcmp(own, tip) == 0;
}

/* The git helper is asked only once for each move of the base's branch that was not the job's own. */
void trusted_commits_take_in(struct context_state *state)
{
	const json_t *entry;
	const char *name;

	json_object_foreach (json_object_get(state->manifest, "worktrees"), name, entry) {
		const char *git_dir = json_string_value(json_object_get(entry, "git_dir"));
		const char *known = json_string_value(json_object_get(state->base_tips, name));
		char tip[TIP_SIZE];
		struct fault fault;

		base_tip_read(state, git_dir, tip);
		if (known && strcmp(known, tip) == 0)
			continue;
		if (!private_tip_is(state, name, tip) &&
		    publishing_take_in(state->node, state->id, name, &fault) < 0 && fault.code != -ENOENT) {
			log_fault(&fault);
			continue;
		}
		state->base_tips = state->base_tips ?: json_object();
		json_object_set_new(state->base_tips, name, json_string_nocheck(tip));
	}
}
