#include "worktree/common/worktree.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/admin.h"
#include "worktree/common/safe-file.h"
#include "worktree/manifest.h"

#define LOCK_FILE "worktrees.lock"

void worktree_close(struct worktree *worktree)
{
	if (!worktree)
		return;
	fd_close(&worktree->admin_fd);
	fd_close(&worktree->private_fd);
	fd_close(&worktree->records_fd);
	base_close(worktree->base);
	auto_storage_unlock(&worktree->lock_fd);
	json_decref(worktree->manifest);
	free(worktree);
}

struct worktree *worktree_lock(struct context *context, const char *name, struct fault *fault)
{
	struct whole {
		struct worktree worktree;
		char name[REPO_NAME_MAX + 1];
		char admin[sizeof(ADMIN_PREFIX) + CONTEXT_ID_MAX];
		char branch[sizeof(BRANCH_FORMAT) + CONTEXT_ID_MAX];
	} *whole = malloc(sizeof(*whole));
	AUTO(worktree_close) struct worktree *worktree = (struct worktree *)whole;

	if (!whole) {
		fault_set(fault, -ENOMEM, "open worktree \"%s\"", name);
		return NULL;
	}
	snprintf(whole->name, sizeof(whole->name), "%s", name);
	snprintf(whole->admin, sizeof(whole->admin), ADMIN_PREFIX "%s", context->id);
	snprintf(whole->branch, sizeof(whole->branch), BRANCH_FORMAT, context->id);
	*worktree = (struct worktree){ .context = context,
				       .name = whole->name,
				       .admin = whole->admin,
				       .branch = whole->branch,
				       .admin_fd = -1,
				       .private_fd = -1,
				       .records_fd = -1 };
	worktree->lock_fd = storage_lock(context->volume, context->state_fd, LOCK_FILE, LOCK_EX);
	if (worktree->lock_fd < 0) {
		fault_set(fault, worktree->lock_fd, "lock \"%s/" LOCK_FILE "\"", context->state_path);
		return NULL;
	}
	return manifest_read(context, &worktree->manifest, fault) < 0 ? NULL : TAKE(worktree);
}

json_t *worktree_entry(const struct worktree *worktree)
{
	return json_object_get(json_object_get(worktree->manifest, "worktrees"), worktree->name);
}

bool worktree_is(const struct worktree *worktree, const char *state)
{
	return !strcmp(json_string_value(json_object_get(worktree_entry(worktree), "state")) ?: "", state);
}

bool worktree_has_open_repair(const struct worktree *worktree)
{
	return faccessat(worktree->records_fd, REPAIR_MARK, F_OK, 0) == 0;
}

int worktree_check_ready(const struct worktree *worktree, struct fault *fault)
{
	const char *id = worktree->context->id;

	if (worktree_is(worktree, "ready"))
		return 0;
	fault_say(fault, -ENOENT, "context \"%s\" has no worktree \"%s\"", id, worktree->name);
	return fault_remedy(fault, "add it with: workfs worktree add %s %s", id, worktree->name);
}

int worktree_set_state(struct worktree *worktree, const char *state, struct fault *fault)
{
	if (!state)
		json_object_del(json_object_get(worktree->manifest, "worktrees"), worktree->name);
	else if (json_object_set_new(worktree_entry(worktree), "state", json_string(state)) < 0)
		return fault_set(fault, -ENOMEM, "list worktree \"%s\"", worktree->name);
	return manifest_write(worktree->context, worktree->manifest, fault);
}

static int open_state_folder(const struct worktree *worktree, const char *parent, struct fault *fault)
{
	const struct context *context = worktree->context;
	AUTO(close) int parent_fd = storage_open_dir(context->volume, context->state_fd, parent);
	int fd;

	if (parent_fd < 0)
		return fault_set(fault, parent_fd, "open \"%s/%s\"", context->state_path, parent);
	storage_refresh(context->volume, parent_fd);
	fd = safe_make_dir(parent_fd, worktree->name, fault);
	if (fd < 0)
		return fault_wrap(fault, "open \"%s/%s\"", context->state_path, parent);
	storage_refresh(context->volume, fd);
	return fd;
}

int worktree_open_state(struct worktree *worktree, struct fault *fault)
{
	worktree->records_fd = open_state_folder(worktree, RECORDS_DIR, fault);
	if (worktree->records_fd < 0)
		return fault->code;
	worktree->private_fd = open_state_folder(worktree, PRIVATE_DIR, fault);
	return worktree->private_fd < 0 ? fault->code : 0;
}

int worktree_attach(struct worktree *worktree, struct fault *fault)
{
	const char *git_dir = json_string_value(json_object_get(worktree_entry(worktree), "git_dir"));
	struct volume *volume = worktree->context->volume;
	char path[PATH_MAX];

	if (!worktree->base && base_open(volume, worktree->name, &worktree->base, fault) < 0)
		return fault->code;
	if (strcmp(git_dir, worktree->base->git_dir) != 0) {
		fault_say(fault, -ESTALE, "worktree \"%s\" was made from \"%s\", which has been replaced",
			  worktree->name, git_dir);
		return fault_remedy(fault, "put it back, or use: workfs worktree remove --force");
	}
	admin_exclude_nested(worktree->base);
	snprintf(path, sizeof(path), "worktrees/%s", worktree->admin);
	storage_refresh(volume, worktree->base->git_fd);
	worktree->admin_fd = open_beneath(worktree->base->git_fd, path, O_RDONLY | O_DIRECTORY, 0);
	/* Someone has removed it by hand, and the context's commits still need a way out. */
	if (worktree->admin_fd == -ENOENT)
		worktree->admin_fd = admin_make(worktree->base, worktree->context->id, fault);
	else if (worktree->admin_fd < 0)
		fault_set(fault, worktree->admin_fd, "open \"%s/%s\"", git_dir, path);
	return worktree->admin_fd < 0 ? fault->code : worktree_open_state(worktree, fault);
}

int worktree_open(struct context *context, const char *name, struct worktree **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = worktree_lock(context, name, fault);

	if (!worktree || worktree_check_ready(worktree, fault) < 0 || worktree_attach(worktree, fault) < 0)
		return fault->code;
	*ret = TAKE(worktree);
	return 0;
}

int worktree_open_files(const struct worktree *worktree)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), WORKTREES_DIR "/%s", worktree->name);
	return open_beneath(worktree->context->fd, path, O_RDONLY | O_DIRECTORY, 0);
}

char *worktree_record_path(const struct worktree *worktree, const char *name, char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/" RECORDS_DIR "/%s/%s", worktree->context->state_path, worktree->name,
		 name);
	return path;
}

const char *worktree_admin_path(const struct worktree *worktree, const char *name, char path[PATH_MAX])
{
	/* A submodule's repository is its own admin folder. */
	if (!worktree->admin)
		snprintf(path, PATH_MAX, "./%s", name);
	else
		snprintf(path, PATH_MAX, "worktrees/%s/%s", worktree->admin, name);
	return path;
}

int worktrees_each(struct context *context,
		   int (*visit)(struct worktree *worktree, void *data, struct fault *fault), void *data,
		   struct fault *fault)
{
	AUTO(json_decref) json_t *manifest = NULL;
	const json_t *entry;
	const char *name;

	if (manifest_read(context, &manifest, fault) < 0)
		return fault->code;
	json_object_foreach (json_object_get(manifest, "worktrees"), name, entry) {
		AUTO(worktree_close) struct worktree *worktree = worktree_lock(context, name, fault);

		if (!worktree || visit(worktree, data, fault) < 0)
			return fault->code;
	}
	return 0;
}
