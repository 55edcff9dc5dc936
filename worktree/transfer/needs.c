/*
 * LFS objects and the commits of submodules, on their way between a base and an archive. The archive keeps
 * them as a base does, so each direction is a publish, with the source in the place of the private copy.
 */
#include "worktree/publish/needs.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "base/tree.h"
#include "worktree/common/safe-file.h"
#include "worktree/objects/lfs.h"
#include "worktree/publish/lend.h"
#include "worktree/publish/nested.h"
#include "worktree/publish/submodule.h"
#include "worktree/transfer/transfer.h"

#define SCRATCH "scratch" /* in the archive's folder, while it is written */

int transfer_note_pointer(const struct worktree *worktree, const git_oid *id, json_t *map)
{
	struct lfs_pointer pointer;
	int r = lfs_read_pointer(worktree->base->odb, id, &pointer);

	if (r <= 0 || lfs_has(worktree->private_fd, &pointer))
		return r < 0 ? r : 0;
	return json_object_set_new(map, pointer.hex, json_integer(pointer.size));
}

/* Adds to a map of needs each commit that has a branch in the store of the context id. */
static int list_store(int git_fd, const char *id, json_t *map, struct fault *fault)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), SUBMODULE_STORE_FORMAT, id);
	AUTO(close) int fd = open_beneath(git_fd, path, O_RDONLY | O_DIRECTORY, 0);

	if (fd < 0)
		return fd == -ENOENT ? 0 : fault_set(fault, fd, "open \"%s\"", path);
	return submodule_list_store(fd, map, fault) < 0 ? fault_wrap(fault, "read \"%s\"", path) : 0;
}

/* Has needs look in the archive's stores alone. */
static int search_stores(struct needs *needs, struct fault *fault)
{
	AUTO(json_decref) json_t *found = NULL;

	needs->repositories[0] = json_array();
	needs->repositories[1] = json_array();
	if (nested_find(needs->worktree->private_fd, &found, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < json_array_size(found); i++)
		if (text_after(json_string_value(json_array_get(found, i)), MODULES_DIR "/") &&
		    json_array_append(needs->repositories[0], json_array_get(found, i)) < 0)
			return fault_set(fault, -ENOMEM, "list submodules");
	return 0;
}

/* What is damaged in the base must not keep the rest out of a backup. */
static int export_each(struct needs *needs, json_t *map, json_t *warnings, struct fault *fault)
{
	int r = needs_publish(needs, map, fault);
	const char *hex;
	json_t *size;

	if (!walk_refused_tip(r))
		return r;
	json_object_foreach (map, hex, size) {
		AUTO(json_decref) json_t *one = json_pack("{s:O}", hex, size);

		r = one ? needs_publish(needs, one, fault) : fault_set(fault, -ENOMEM, "list objects");
		if (walk_refused_tip(r))
			transfer_warn(warnings, needs->worktree,
				      "the archive lacks what the repository has damaged: %s", fault->text);
		else if (r < 0)
			return r;
	}
	return 0;
}

static int keep_the_rest(const struct worktree *worktree, const char *archive, struct fault *fault)
{
	AUTO(git_odb_free) git_odb *odb = NULL;
	char path[3 * PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s/" SUBMODULE_STORE_FORMAT "/objects",
		 worktree->context->volume->path, archive, worktree->context->id);
	int r = access(path, F_OK) == 0 ? git_odb_open(&odb, path) : git_odb_new(&odb);

	return r < 0 ? git_fault(fault, r, "read the archive's submodules")
		     : transfer_borrowed_modules(worktree, NULL, odb, fault);
}

int transfer_export_needs(struct worktree *worktree, json_t *map, int fd, char *path, json_t *warnings,
			  struct fault *fault)
{
	const struct context *context = worktree->context;
	AUTO(close) int scratch_fd = safe_make_dir(fd, SCRATCH, fault);
	struct base archive = { .volume = context->volume, .git_dir = path, .git_fd = fd };
	struct worktree proxy = { .context = worktree->context,
				  .name = worktree->name,
				  .base = &archive,
				  .private_fd = worktree->base->git_fd,
				  .admin_fd = worktree->admin_fd,
				  .records_fd = scratch_fd };
	AUTO(needs_clear)
	struct needs needs = { .worktree = &proxy,
			       .repositories = { json_pack("[s]", POOL_DIR), json_array() },
			       .budget = INT64_MAX };

	/* Afterwards the pool and the lent LFS objects have all that the stores have. */
	if (scratch_fd < 0 || lend_stores(worktree, fault) < 0 ||
	    list_store(proxy.private_fd, context->id, map, fault) < 0 ||
	    transfer_borrowed_modules(worktree, map, NULL, fault) < 0 ||
	    export_each(&needs, map, warnings, fault) < 0 || keep_the_rest(worktree, path, fault) < 0)
		return fault->code;
	fd_close(&scratch_fd);
	return tree_remove(fd, SCRATCH, fault);
}

int transfer_fork_needs(const struct worktree *worktree, int fd, struct fault *fault)
{
	AUTO(json_decref) json_t *commits = json_object();
	char path[PATH_MAX];

	if (list_store(worktree->base->git_fd, worktree->context->id, commits, fault) < 0)
		return fault->code;
	if (json_object_size(commits) == 0)
		return 0;
	snprintf(path, sizeof(path), SUBMODULE_STORE_FORMAT, worktree->context->id);
	AUTO(close) int store_fd = safe_make_dir(fd, path, fault);

	return store_fd < 0 ? store_fd : submodule_write_branches(store_fd, commits, fault);
}

int transfer_import_needs(const struct worktree *worktree, int fd, const char *old_id, int64_t *budget,
			  struct fault *fault)
{
	AUTO(json_decref) json_t *map = json_object();
	struct worktree proxy = *worktree;
	AUTO(needs_clear) struct needs needs = { .worktree = &proxy, .is_import = true, .budget = *budget };

	proxy.private_fd = fd;
	if (lfs_list(fd, NULL, map, fault) < 0 || list_store(fd, old_id, map, fault) < 0 ||
	    search_stores(&needs, fault) < 0)
		return fault->code;
	int r = needs_publish(&needs, map, fault);

	if (r == -EFBIG && *budget < NEEDS_BYTES_MAX)
		return transfer_spend(budget, INT64_MAX, fault);
	if (r < 0) {
		*fault->remedy = 0;
		return fault_wrap(fault, "read the archive's LFS objects and submodules");
	}
	*budget = needs.budget;
	return 0;
}
