/* worktree.remove. settle.h explains what makes it all or nothing. */
#include <fcntl.h>
#include <stdio.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/publish.h"
#include "worktree/settle.h"
#include "worktree/unsaved.h"

/* -ENOENT unless the context has a real folder there. What else is there is not the worktree, and stays. */
static int open_folder(const struct volume *volume, int dir_fd, const char *name)
{
	int r;

	storage_refresh(volume, dir_fd);
	r = storage_grant_access(dir_fd, name);
	return r == -ENOTDIR ? -ENOENT : open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
}

static int save(struct worktree *worktree, int files_fd, bool force, struct fault *fault)
{
	AUTO(json_decref) json_t *published = NULL;
	const char *id = worktree->context->id;
	int r = worktree_attach(worktree, fault);

	if (r >= 0)
		r = publish_run(worktree, &published, fault);
	if (force)
		return 0;
	if (r < 0)
		fault_wrap(fault, "publish it first");
	else if (unsaved_check(worktree, files_fd, published, fault) >= 0)
		return 0;
	if (r >= 0 && fault->code == -ENOTSUP)
		return fault_remedy(
			fault,
			"in a job, run: git sparse-checkout disable, git update-index --no-split-index, or "
			"git -c index.skipHash=false update-index --force-write-index; or use --force");
	if (fault->code == -ENOTEMPTY) {
		fault_wrap(fault, "it has uncommitted work");
		return fault_remedy(fault, "commit it, or copy what you need; --force then drops the rest");
	}
	return fault_remedy(fault, "mend it with: workfs worktree sync %s %s; or drop its work with --force",
			    id, worktree->name);
}

static int commit(struct worktree *worktree, int parent_fd, bool has_files, struct fault *fault)
{
	const struct context *context = worktree->context;
	AUTO(close) int fd = storage_open_dir(context->volume, context->state_fd, PRIVATE_DIR);
	char wings[NAME_MAX];
	int r = fd;

	snprintf(wings, sizeof(wings), WINGS_FORMAT, worktree->name);
	if (r >= 0)
		r = errno_result(has_files ? renameat(parent_fd, worktree->name, context->state_fd, wings)
					   : mkdirat(context->state_fd, wings, 0700));
	if (r >= 0)
		r = storage_sync_dir(fd);
	return r < 0 ? fault_set(fault, r, "move it out of the context") : 0;
}

static int drop(struct worktree *worktree, bool force, struct fault *fault)
{
	const struct context *context = worktree->context;
	AUTO(close) int parent_fd = open_folder(context->volume, context->fd, WORKTREES_DIR);
	AUTO(close)
	int fd = parent_fd < 0 ? parent_fd : open_folder(context->volume, parent_fd, worktree->name);
	struct fault ignored;

	if (fd < 0 && fd != -ENOENT)
		return fault_set(fault, fd, "open its folder");
	if (save(worktree, fd, force, fault) < 0)
		return fault->code;
	/* Without records, "removing" would count as committed before the files have moved. */
	if ((worktree->records_fd < 0 && worktree_open_state(worktree, fault) < 0) ||
	    worktree_set_state(worktree, "removing", fault) < 0)
		return fault->code;
	if (commit(worktree, parent_fd, fd >= 0, fault) >= 0)
		return settle_one(worktree, fault);
	settle_one(worktree, &ignored);
	return fault->code;
}

int worktree_remove(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = worktree_lock(call->context, call->name, fault);
	bool has_branch;
	git_oid tip;

	if (!worktree || settle_one(worktree, fault) < 0 || worktree_check_ready(worktree, fault) < 0)
		return fault->code;
	if (drop(worktree, call->force, fault) < 0)
		return fault_wrap(fault, "remove worktree \"%s\"", call->name);
	has_branch = worktree->base &&
		     git_reference_name_to_id(&tip, worktree->base->repository, worktree->branch) == 0;
	*ret = json_pack("{s:s, s:s, s:b, s:s+, s:s?}", "context_id", call->context_id, "name", call->name,
			 "removed", true, "branch", "workfs/", call->context_id, "commit",
			 has_branch ? git_oid_tostr_s(&tip) : NULL);
	return 0;
}
