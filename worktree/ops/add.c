/* worktree.stage, worktree.seal and worktree.place. settle.h explains what makes them all or nothing. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/io.h"
#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/checkout/checkout.h"
#include "worktree/checkout/private-copy.h"
#include "worktree/common/admin.h"
#include "worktree/common/modules.h"
#include "worktree/common/ref-store.h"
#include "worktree/common/safe-file.h"
#include "worktree/manifest.h"
#include "worktree/ops/list.h"
#include "worktree/ops/settle.h"
#include "worktree/ops/start-point.h"
#include "worktree/publish/lend.h"
#include "worktree/publish/publish.h"
#include "worktree/repo/import-mark.h"

static int target_fault(const struct worktree *worktree, int r, struct fault *fault)
{
	const struct context *context = worktree->context;

	if (r != -ENOTEMPTY && r != -EEXIST && r != -ENOTDIR && r != -ELOOP)
		return fault_set(fault, r, "make \"%s/" WORKTREES_DIR "/%s\"", context->id, worktree->name);
	fault_say(fault, -EEXIST, "\"%s/%s/" WORKTREES_DIR "/%s\" exists already, and is not an empty folder",
		  context->volume->path, context->id, worktree->name);
	return fault_remedy(fault, "move it away");
}

static int open_parent(const struct context *context, struct fault *fault)
{
	int fd;

	storage_refresh(context->volume, context->fd);
	fd = safe_make_dir(context->fd, WORKTREES_DIR, fault);
	if (fd != -ENOTDIR && fd != -ELOOP)
		return fd;
	fault_say(fault, -ENOTDIR, "\"%s/%s/" WORKTREES_DIR "\" is a link or a file, not a folder",
		  context->volume->path, context->id);
	return fault_remedy(fault, "move it away");
}

/* Only to fail early. The rename decides. */
static int check_target(const struct worktree *worktree, struct fault *fault)
{
	AUTO(close) int parent_fd = open_parent(worktree->context, fault), fd = -1;

	if (parent_fd < 0)
		return parent_fd;
	storage_refresh(worktree->context->volume, parent_fd);
	fd = open_beneath(parent_fd, worktree->name, O_RDONLY | O_DIRECTORY, 0);
	if (fd < 0)
		return fd == -ENOENT ? 0 : target_fault(worktree, fd, fault);
	return safe_has_entries(fd, ".", NULL) ? target_fault(worktree, -ENOTEMPTY, fault) : 0;
}

static int check_new(const struct worktree *worktree, struct fault *fault)
{
	const struct context *context = worktree->context;
	char path[NAME_MAX];

	if (worktree_entry(worktree))
		return fault_say(fault, -EEXIST, "context \"%s\" has it already", context->id);
	/* Possible only if the manifest was lost. It may hold commits. */
	snprintf(path, sizeof(path), PRIVATE_DIR "/%s", worktree->name);
	if (faccessat(context->state_fd, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
		return 0;
	fault_say(fault, -EEXIST, "\"%s/%s\" is left from an earlier worktree", context->state_path, path);
	return fault_remedy(fault, "move it away");
}

static int record_intent(struct worktree *worktree, const git_oid *new_branch, struct fault *fault)
{
	const struct base *base = worktree->base;
	AUTO(storage_unlock) int lock_fd = base_lock(base->volume, base->name, ADMIN_LOCK, LOCK_SH, fault);
	char secret[33];

	if (lock_fd < 0)
		return lock_fd;
	if (io_random_hex(secret, sizeof(secret)) < 0 ||
	    json_object_set_new(json_object_get(worktree->manifest, "worktrees"), worktree->name,
				json_pack("{s:s, s:s, s:s, s:s*}", MANIFEST_ASIDE, secret, "git_dir",
					  base->git_dir, "admin", worktree->admin, NEW_BRANCH_KEY,
					  new_branch ? git_oid_tostr_s(new_branch) : NULL)) < 0)
		return fault_set(fault, -ENOMEM, "list it");
	return worktree_set_state(worktree, "adding", fault);
}

static int build_base_part(struct worktree *worktree, const git_oid *new_branch, struct fault *fault)
{
	AUTO(ref_store_clear) struct ref_store store = ref_store_of(worktree, SIDE_BASE);

	/* What is there is from a deleted context of the same id. */
	if (modules_set_aside(worktree->base, worktree->context->id, NULL, fault) < 0 ||
	    admin_clear(worktree->base, worktree->context->id, fault) < 0)
		return fault->code;
	if (new_branch && ref_store_swap(&store, worktree->branch, "", OID_TEXT(new_branch), fault) < 0)
		return fault_wrap(fault, "create branch \"workfs/%s\"", worktree->context->id);
	worktree->admin_fd = admin_make(worktree->base, worktree->context->id, fault);
	return worktree->admin_fd < 0 ? fault->code : 0;
}

static int open_staging(const struct worktree *worktree, struct fault *fault)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), STAGING_FORMAT, worktree->name);
	return safe_make_dir(worktree->context->state_fd, path, fault);
}

static int build_link(const struct worktree *worktree, struct fault *fault)
{
	AUTO(close) int fd = open_staging(worktree, fault);

	if (fd < 0)
		return fd;
	return safe_printf(fd, ".git", fault, GIT_FILE_FORMAT, worktree->base->git_dir, worktree->admin);
}

static int mark_staged(const struct worktree *worktree, struct fault *fault)
{
	int r = file_replace(worktree->records_fd, worktree->records_fd, STAGED_MARK, "", NULL);

	return r < 0 ? fault_set(fault, r, "record it") : 0;
}

static int stage(struct worktree *worktree, const json_t *request, json_t **ret, struct fault *fault)
{
	struct context *context = worktree->context;
	struct start_point start;
	git_oid own;

	if (check_new(worktree, fault) < 0 ||
	    (!worktree->base && base_open(context->volume, worktree->name, &worktree->base, fault) < 0) ||
	    base_check(worktree->base, fault) < 0 ||
	    import_claim_base(worktree->base, context->id, fault) < 0 ||
	    admin_check_free(worktree->base, context->id, fault) < 0 || check_target(worktree, fault) < 0 ||
	    start_point_find(worktree, request, &start, fault) < 0)
		return fault->code;
	const git_oid *new_branch = start.makes_own ? &start.own : NULL;

	if (record_intent(worktree, new_branch, fault) < 0 || worktree_open_state(worktree, fault) < 0 ||
	    build_base_part(worktree, new_branch, fault) < 0 || publish_seed(worktree, &own, fault) < 0 ||
	    start_point_take(worktree, &start, &own, fault) < 0 || lend_all(worktree, fault) < 0 ||
	    build_link(worktree, fault) < 0)
		return fault->code;
	return order_add(worktree, request, &start.commit, ret, fault);
}

/* If undoing fails too, the entry stays for the next settle. */
static int give_up(struct worktree *worktree, struct fault *fault)
{
	struct fault ignored;

	settle_one(worktree, &ignored);
	return fault_wrap(fault, "add worktree \"%s\"", worktree->name);
}

int worktree_stage(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = worktree_lock(call->context, call->name, fault);
	json_t *order = NULL;

	if (!worktree || settle_one(worktree, fault) < 0)
		return fault_wrap(fault, "add worktree \"%s\"", call->name);
	if (stage(worktree, call->request, &order, fault) < 0)
		return give_up(worktree, fault);
	*ret = json_pack("{s:[o]}", "orders", order);
	return 0;
}

static int seal(struct worktree *worktree, struct fault *fault)
{
	AUTO(close) int fd = open_staging(worktree, fault);

	if (fd < 0 || private_share_index(worktree, fd, fault) < 0 || mark_staged(worktree, fault) < 0)
		return fault->code;
	json_object_del(worktree_entry(worktree), MANIFEST_ASIDE);
	return worktree_set_state(worktree, "adding", fault);
}

int worktree_seal(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = worktree_lock(call->context, call->name, fault);

	if (worktree && !worktree_is(worktree, "adding"))
		fault_say(fault, -ENOENT, "it was not built to the end");
	if (!worktree || !worktree_is(worktree, "adding"))
		return fault_wrap(fault, "add worktree \"%s\"", call->name);
	if (worktree_attach(worktree, fault) < 0 || seal(worktree, fault) < 0)
		return give_up(worktree, fault);
	*ret = json_object();
	return 0;
}

static int place(struct worktree *worktree, struct fault *fault)
{
	const struct context *context = worktree->context;
	AUTO(close) int parent_fd = -1;
	char staging[NAME_MAX];
	int r;

	if (storage_has(context->volume, worktree->records_fd, STAGED_MARK) <= 0)
		return fault_say(fault, -ENOENT, "it was not built to the end");
	parent_fd = open_parent(context, fault);
	if (parent_fd < 0)
		return parent_fd;
	snprintf(staging, sizeof(staging), STAGING_FORMAT, worktree->name);
	/* It can replace only an empty folder. */
	r = errno_result(renameat(context->state_fd, staging, parent_fd, worktree->name));
	if (r >= 0)
		r = dir_sync(parent_fd);
	if (r < 0 && (r != -ENOENT || faccessat(context->state_fd, staging, F_OK, 0) == 0))
		return target_fault(worktree, r, fault);
	return settle_one(worktree, fault);
}

int worktree_place(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(worktree_close) struct worktree *worktree = worktree_lock(call->context, call->name, fault);
	AUTO(json_decref) json_t *published = NULL;

	if (!worktree || (!worktree_is(worktree, "adding") && worktree_check_ready(worktree, fault) < 0))
		return fault_wrap(fault, "add worktree \"%s\"", call->name);
	if (worktree_attach(worktree, fault) < 0 ||
	    (worktree_is(worktree, "adding") && place(worktree, fault) < 0))
		return give_up(worktree, fault);
	/* A new branch is published at once. If that fails, the next publish has it. */
	if (json_object_get(call->request, "branch"))
		publish_run(worktree, &published, &(struct fault){ 0 });
	return worktree_describe(worktree, ret, fault);
}
