#include "worktree/ops/settle.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/path.h"
#include "base/tree.h"
#include "fs/volume/storage.h"
#include "worktree/common/admin.h"
#include "worktree/common/modules.h"
#include "worktree/common/ref-store.h"
#include "worktree/common/refresh.h"
#include "worktree/common/safe-file.h"
#include "worktree/publish/pins.h"
#include "worktree/repo/import-mark.h"

enum action {
	LOOK,
	REMOVE
};

/* For a path in the context's state. A look gives 1 if it exists, or 0. */
static int state_path_do(const struct worktree *worktree, enum action action, const char *path,
			 struct fault *fault)
{
	const struct context *context = worktree->context;
	const char *name = basename(path);
	AUTO(close) int fd = safe_open_parent(context->state_fd, path, O_RDONLY);
	int r = fd;

	if (fd >= 0)
		r = storage_has(context->volume, fd, name);
	if (r > 0 && action == REMOVE) {
		if (tree_remove(fd, name, fault) < 0)
			return fault->code;
		r = dir_sync(fd);
	}
	if (r == -ENOENT)
		return 0;
	return r < 0 ? fault_set(fault, r, "open \"%s/%s\"", context->state_path, path) : r;
}

struct paths {
	char staging[NAME_MAX], private[NAME_MAX], records[NAME_MAX], mark[NAME_MAX], ignored[NAME_MAX];
};

static void paths_init(struct paths *paths, const char *name)
{
	snprintf(paths->staging, NAME_MAX, STAGING_FORMAT, name);
	snprintf(paths->private, NAME_MAX, PRIVATE_DIR "/%s", name);
	snprintf(paths->records, NAME_MAX, RECORDS_DIR "/%s", name);
	snprintf(paths->mark, NAME_MAX, RECORDS_DIR "/%s/" STAGED_MARK, name);
	snprintf(paths->ignored, NAME_MAX, RECORDS_DIR "/%s/" IGNORED_LIST, name);
}

/* Only if it is at value: one that someone has moved is theirs. */
static int drop_ref(const struct worktree *worktree, const char *name, const char *value, struct fault *fault)
{
	AUTO(ref_store_clear) struct ref_store store = ref_store_of(worktree, SIDE_BASE);
	char old[REF_VALUE_SIZE];

	if (refs_get(&store.refs, name, old, fault) < 0)
		return fault->code;
	if (!old[0] || !text_equal(old, value))
		return 0;
	return ref_store_swap(&store, name, old, "", fault);
}

/* The records, while there are any, tell which locks in the base a crash of ours has left. */
static int clear_base(struct worktree *worktree, const struct paths *paths, struct fault *fault)
{
	const char *made_at = json_string_value(json_object_get(worktree_entry(worktree), NEW_BRANCH_KEY));
	struct context *context = worktree->context;

	if (!worktree->base && base_open(context->volume, worktree->name, &worktree->base, fault) < 0)
		return fault->code == -ENOENT ? 0 : fault->code;
	if (worktree->records_fd < 0)
		worktree->records_fd =
			open_beneath(context->state_fd, paths->records, O_RDONLY | O_DIRECTORY, 0);
	lockfiles_recover(worktree);
	refresh_refs(context->volume, worktree->base->git_fd, HELD_DIR);
	if (admin_clear(worktree->base, context->id, fault) < 0 ||
	    pins_remove(worktree->base, worktree->records_fd, context->id, fault) < 0)
		return fault->code;
	return made_at ? drop_ref(worktree, worktree->branch, made_at, fault) : 0;
}

static int move_path(int from_fd, int to_fd, const char *path, struct fault *fault)
{
	const char *name = basename(path);
	AUTO(close) int old_fd = -1, new_fd = -1;

	if ((old_fd = safe_make_dir_for(from_fd, path, fault)) < 0 ||
	    (new_fd = safe_make_dir_for(to_fd, path, fault)) < 0)
		return fault->code;
	/* A folder must be writable to get a new parent. */
	if (dir_grant_access(old_fd, name) != -ENOENT && renameat(old_fd, name, new_fd, name) < 0)
		return fault_set(fault, -errno, "move \"%.300s\"", path);
	return 0;
}

/* The list goes with the records, when all that it names has been moved. */
static int keep_ignored(const struct worktree *worktree, const struct paths *paths, struct fault *fault)
{
	const char *folder = json_string_value(json_object_get(worktree_entry(worktree), IGNORED_TO_KEY));
	const struct context *context = worktree->context;
	AUTO(close) int from_fd = -1, to_fd = -1;
	AUTO(free) char *list = NULL;
	size_t size;
	int r = folder ? safe_read(context->state_fd, paths->ignored, SSIZE_MAX, &list, &size) : -ENOENT;

	if (r < 0)
		return r == -ENOENT ? 0 : fault_set(fault, r, "read the list of its ignored files");
	r = from_fd = safe_make_dir(context->state_fd, paths->staging, fault);
	if (r >= 0)
		r = to_fd = safe_make_dir(context->fd, folder, fault);
	for (size_t at = 0; r >= 0 && at < size; at += strlen(list + at) + 1)
		r = move_path(from_fd, to_fd, list + at, fault);
	if (r >= 0 && syncfs(to_fd) < 0)
		r = fault_set(fault, -errno, "flush them to disk");
	return r < 0 ? fault_wrap(fault, "keep its ignored files in \"%s\"", folder) : 0;
}

/* The mark goes first and the staging folder last, so that no step changes what settle_one decides. */
static int clear_all(struct worktree *worktree, const struct paths *paths, struct fault *fault)
{
	if (keep_ignored(worktree, paths, fault) < 0 ||
	    state_path_do(worktree, REMOVE, paths->mark, fault) < 0 ||
	    clear_base(worktree, paths, fault) < 0 ||
	    state_path_do(worktree, REMOVE, paths->private, fault) < 0 ||
	    state_path_do(worktree, REMOVE, paths->records, fault) < 0 ||
	    state_path_do(worktree, REMOVE, paths->staging, fault) < 0)
		return fault->code;
	return worktree_set_state(worktree, NULL, fault);
}

int settle_one(struct worktree *worktree, struct fault *fault)
{
	bool is_adding = worktree_is(worktree, "adding");
	struct paths paths;
	int is_staged, is_whole;

	if (!is_adding && !worktree_is(worktree, "removing"))
		return 0;
	paths_init(&paths, worktree->name);
	is_staged = state_path_do(worktree, LOOK, paths.staging, fault);
	is_whole = state_path_do(worktree, LOOK, is_adding ? paths.mark : paths.records, fault);
	if (is_staged < 0 || is_whole < 0)
		return fault->code;
	if (is_staged || !is_whole)
		return clear_all(worktree, &paths, fault);
	json_object_del(worktree_entry(worktree), NEW_BRANCH_KEY);
	json_object_del(worktree_entry(worktree), IGNORED_TO_KEY);
	return worktree_set_state(worktree, "ready", fault);
}

/* One's failure does not stop the others. */
static int settle_visit(struct worktree *worktree, void *failure, struct fault *fault)
{
	if (settle_one(worktree, fault) < 0) {
		fault_wrap(fault, "settle worktree \"%s\" of context \"%s\"", worktree->name,
			   worktree->context->id);
		*(struct fault *)failure = *fault;
	}
	return 0;
}

int worktree_settle(const struct git_call *call, json_t **ret, struct fault *fault)
{
	struct fault failure = { 0 };

	if (worktrees_each(call->context, settle_visit, &failure, fault) < 0)
		return fault->code;
	*fault = failure;
	if (fault->code == 0)
		*ret = json_object();
	return fault->code;
}

struct pruning {
	const char *id;
	json_t *kept;
	struct fault failure; /* One base's does not stop the others. */
};

static int prune_base(struct base *base, void *data, struct fault *fault)
{
	AUTO(storage_unlock) int lock_fd = base_lock(base->volume, base->name, ADMIN_LOCK, LOCK_EX, fault);
	struct pruning *pruning = data;
	int r = lock_fd < 0 ? lock_fd : base_is_used_by(base->volume, base->name, pruning->id, fault);

	if (r == 0)
		r = modules_set_aside(base, pruning->id, pruning->kept, fault);
	if (r == 0)
		r = admin_clear(base, pruning->id, fault) < 0 ? fault->code
							      : pins_remove(base, -1, pruning->id, fault);
	if (r < 0) {
		fault_wrap(fault, "clear context \"%s\" from repository \"%s\"", pruning->id, base->name);
		pruning->failure = *fault;
	}
	return 0;
}

int worktree_prune(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *kept = json_object();
	struct pruning pruning = { .id = call->context_id, .kept = kept };

	if (import_undo(call->volume, call->context_id, fault) < 0)
		pruning.failure = *fault;
	if (bases_each(call->volume, prune_base, &pruning, fault) < 0)
		return fault->code;
	*fault = pruning.failure;
	if (fault->code == 0)
		*ret = TAKE(kept);
	return fault->code;
}
