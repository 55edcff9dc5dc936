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
#include "worktree/manifest.h"

#define TIP_SIZE 64
#define ATTEMPT_SIZE (3 * TIP_SIZE)

/* Returns whether the file could be read. A job may have put anything in its place. */
static bool loose_ref_read(int dir_fd, const char *path, char tip[TIP_SIZE])
{
	AUTO(close) int fd = open_beneath(dir_fd, path, O_RDONLY | O_NONBLOCK, 0);

	memset(tip, 0, TIP_SIZE);
	return fd >= 0 && read(fd, tip, TIP_SIZE - 1) > 0;
}

/* A text that changes whenever the base's branch moves: its value, or else the identity of packed-refs. */
static void base_tip_read(const struct context *context, const json_t *entry, char tip[TIP_SIZE])
{
	const char *git_dir = json_string_value(json_object_get(entry, "git_dir"));
	int volume_fd = context->volume->fd;
	char path[PATH_MAX];
	struct stat packed = { 0 };

	snprintf(path, sizeof(path), "%s/" BRANCH_FORMAT, git_dir, context->id);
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

static bool private_tip_is(const struct context *context, const char *name, const char *tip)
{
	char path[PATH_MAX], own[TIP_SIZE];

	snprintf(path, sizeof(path), PRIVATE_DIR "/%s/" BRANCH_FORMAT, name, context->id);
	return loose_ref_read(context->state_fd, path, own) && strcmp(own, tip) == 0;
}

/*
 * Adds to a text the time of one side's admin folder. That changes with its index, HEAD and locks, and when a
 * merge or rebase ends: with whatever can keep a commit from being taken in.
 */
static void admin_describe(int dir_fd, const char *git_dir, const json_t *entry, const char *text,
			   char ret[ATTEMPT_SIZE])
{
	char path[PATH_MAX];
	struct stat admin = { 0 };

	snprintf(path, sizeof(path), "%s/worktrees/%s", git_dir,
		 json_string_value(json_object_get(entry, "admin")));
	AUTO(close) int fd = open_beneath(dir_fd, path, O_RDONLY | O_DIRECTORY, 0);

	/* Opening it makes NFS ask the server. */
	if (fd >= 0)
		fstat(fd, &admin);
	snprintf(ret, ATTEMPT_SIZE, "%.*s %jd.%ld", 2 * TIP_SIZE, text, (intmax_t)admin.st_ctim.tv_sec,
		 admin.st_ctim.tv_nsec);
}

static void remember(struct context_state *state, const char *name, const char *text)
{
	state->base_tips = state->base_tips ?: json_object();
	json_object_set_new(state->base_tips, name, json_string_nocheck(text));
}

/* A worktree from an earlier version has yet to be lent its LFS objects and submodules, which that call does.
 */
static void lend_if_due(struct context_state *state, const char *name)
{
	char path[PATH_MAX];
	struct fault fault;

	if (json_object_get(state->base_tips, name))
		return;
	remember(state, name, "");
	snprintf(path, sizeof(path), RECORDS_DIR "/%s/" LENT_RECORD, name);
	if (faccessat(state->context->state_fd, path, F_OK, 0) < 0 &&
	    publishing_take_in(state->node, state->id, name, &fault) < 0 && fault.code != -ENOENT)
		log_fault(&fault);
}

/* While the two branches differ, the git helper is asked once for each change on either side. */
static void take_in_one(struct context_state *state, const char *name, const json_t *entry)
{
	const char *known = json_string_value(json_object_get(state->base_tips, name)) ?: "";
	const char *git_dir = json_string_value(json_object_get(entry, "git_dir"));
	char tip[TIP_SIZE], trusted[ATTEMPT_SIZE], attempt[ATTEMPT_SIZE], private_dir[PATH_MAX];
	struct fault fault;

	base_tip_read(state->context, entry, tip);
	if (strcmp(known, tip) == 0)
		return;
	if (private_tip_is(state->context, name, tip)) {
		remember(state, name, tip);
		return;
	}
	snprintf(private_dir, sizeof(private_dir), PRIVATE_DIR "/%s", name);
	admin_describe(state->node->volume->fd, git_dir, entry, tip, trusted);
	admin_describe(state->context->state_fd, private_dir, entry, trusted, attempt);
	if (strcmp(known, attempt) == 0)
		return;
	if (publishing_take_in(state->node, state->id, name, &fault) < 0 && fault.code != -ENOENT) {
		log_fault(&fault);
		return;
	}
	/* The helper's own locks have changed the folder. */
	admin_describe(state->context->state_fd, private_dir, entry, trusted, attempt);
	remember(state, name, attempt);
}

void trusted_commits_take_in(struct context_state *state)
{
	const json_t *entry;
	const char *name;

	json_object_foreach (json_object_get(state->manifest, "worktrees"), name, entry) {
		lend_if_due(state, name);
		if (!state->node->config->is_exclusive)
			take_in_one(state, name, entry);
	}
}

void trusted_commits_take_in_unleased(const struct node *node, const struct context *context)
{
	AUTO(json_decref) json_t *manifest = NULL;
	const json_t *entry;
	struct fault fault;
	const char *name;

	if (node->config->is_exclusive || manifest_read(context, &manifest, &fault) < 0)
		return;
	json_object_foreach (json_object_get(manifest, "worktrees"), name, entry) {
		char tip[TIP_SIZE];

		base_tip_read(context, entry, tip);
		if (!private_tip_is(context, name, tip) &&
		    publishing_take_in(node, context->id, name, &fault) < 0 && fault.code != -ENOENT)
			log_fault(&fault);
	}
}
