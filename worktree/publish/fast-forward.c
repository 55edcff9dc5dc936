#include "worktree/publish/fast-forward.h"

#include <stdio.h>

#include "worktree/checkout/index-file.h"
#include "worktree/objects/verify.h"

DEFINE_AUTO(git_diff, git_diff_free)
DEFINE_AUTO(git_tree_entry, git_tree_entry_free)

struct forward {
	git_tree *old_tree;
	git_index *index, *trusted_index;
};

static bool index_has(git_index *index, const git_diff_file *file)
{
	const git_index_entry *entry = git_index_get_bypath(index, file->path, 0);

	return entry ? entry->mode == file->mode && git_oid_equal(&entry->id, &file->id) : !file->mode;
}

static bool was_tracked_file(const struct forward *forward, const char *path)
{
	AUTO(git_tree_entry_free) git_tree_entry *entry = NULL;

	return git_tree_entry_bypath(&entry, forward->old_tree, path) == 0 &&
	       git_tree_entry_type(entry) == GIT_OBJECT_BLOB;
}

/* Whether each name is allowed, and the job has staged no file in place of a folder above it. */
static bool is_way_clear(const struct forward *forward, const git_diff_file *file)
{
	AUTO(free) char *path = strdup(file->path);

	for (char *name = path, *slash; name; name = slash + 1) {
		if (!(slash = strchr(name, '/')))
			return verify_name(name);
		*slash = 0;
		if (!verify_name(name))
			return false;
		if (file->mode && !was_tracked_file(forward, path) &&
		    git_index_get_bypath(forward->index, path, 0))
			return false;
		*slash = '/';
	}
	return false;
}

/* Whether a new file is staged beneath path. Adding a file of that name to the index would drop it. */
static bool has_staged_beneath(const struct forward *forward, const char *path)
{
	AUTO(free) char *prefix = NULL;
	const git_index_entry *entry;
	size_t at;

	if (asprintf(&prefix, "%s/", path) < 0) {
		prefix = NULL;
		return true;
	}
	if (git_index_find_prefix(&at, forward->index, prefix) < 0)
		return false;
	for (; (entry = git_index_get_byindex(forward->index, at)) && text_after(entry->path, prefix); at++) {
		AUTO(git_tree_entry_free) git_tree_entry *old = NULL;

		if (git_tree_entry_bypath(&old, forward->old_tree, entry->path) < 0 ||
		    git_tree_entry_type(old) == GIT_OBJECT_TREE)
			return true;
	}
	return false;
}

typedef int forward_pass(const struct forward *forward, const git_diff_delta *delta, struct fault *fault);

static int check_staged(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	const git_diff_file *old = &delta->old_file, *new = &delta->new_file;

	if ((!index_has(forward->index, old) && !index_has(forward->index, new)) ||
	    (new->mode &&has_staged_beneath(forward, new->path)))
		return fault_say(fault, -EBUSY, "the context has staged a change to \"%s\"", new->path);
	return 0;
}

/* A branch that was moved from elsewhere has left the trusted index, and the files, behind. */
static int check_made_here(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	if (index_has(forward->trusted_index, &delta->old_file) || !is_way_clear(forward, &delta->new_file))
		return fault_say(fault, -EBUSY, "\"%s\" was not committed in the worktree",
				 delta->new_file.path);
	return 0;
}

static int stage_removal(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	int result = delta->new_file.mode ? 0 : git_index_remove(forward->index, delta->old_file.path, 0);

	return result < 0 && result != GIT_ENOTFOUND ? git_fault(fault, result, "update the index") : 0;
}

static int stage_write(const struct forward *forward, const git_diff_delta *delta, struct fault *fault)
{
	const git_diff_file *file = &delta->new_file;
	const git_index_entry *old = git_index_get_bypath(forward->index, file->path, 0);
	/* It stays outside a sparse checkout, and behind its shield. */
	git_index_entry entry = { .mode = file->mode,
				  .id = file->id,
				  .path = file->path,
				  .flags = old ? old->flags & GIT_INDEX_ENTRY_VALID : 0,
				  .flags_extended =
					  old ? old->flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE : 0 };
	int result = file->mode ? git_index_add(forward->index, &entry) : 0;

	return result < 0 ? git_fault(fault, result, "update the index") : 0;
}

static int run_passes(const struct exchange *exchange, git_index *index, git_index *trusted_index,
		      const char *commit, struct fault *fault)
{
	static forward_pass *const passes[] = { check_staged, check_made_here, stage_removal, stage_write };
	git_repository *repository = exchange->worktree->base->repository;
	AUTO(git_tree_free) git_tree *old_tree = NULL, *new_tree = NULL;
	AUTO(git_diff_free) git_diff *diff = NULL;
	git_diff_options options = { .version = GIT_DIFF_OPTIONS_VERSION,
				     .flags = GIT_DIFF_INCLUDE_TYPECHANGE,
				     .ignore_submodules = GIT_SUBMODULE_IGNORE_NONE };
	int result = commit_read_tree(repository, ref_oid(exchange->job.commit), &old_tree)
			     ?: commit_read_tree(repository, ref_oid(commit), &new_tree)
			     ?: git_diff_tree_to_tree(&diff, repository, old_tree, new_tree, &options);

	if (result < 0)
		return git_fault(fault, result, "compare the commits");
	struct forward forward = { old_tree, index, trusted_index };

	for (size_t pass = 0; pass < COUNT_OF(passes); pass++)
		for (size_t i = 0; i < git_diff_num_deltas(diff); i++)
			if (passes[pass](&forward, git_diff_get_delta(diff, i), fault) < 0)
				return fault->code;
	return 0;
}

int fast_forward_check(const struct exchange *exchange, const char *commit, struct fault *fault)
{
	int result = commit_reaches(exchange->worktree->base, commit, exchange->job.commit, fault);

	if (result == 0)
		return fault_say(fault, -EBUSY, "it is checked out, and the base's is not ahead of it");
	return result < 0 ? result : 0;
}

int fast_forward_index(struct exchange *exchange, const char *commit, struct fault *fault)
{
	const struct private_state *job = &exchange->job;
	AUTO(git_index_free) git_index *trusted_index = NULL;
	AUTO(index_file_close) struct index_file file = { 0 };
	AUTO(lockfile_drop) struct lockfile head_lock = { 0 }, branch_lock = { 0 };
	char head[REF_VALUE_SIZE + 8];

	snprintf(head, sizeof(head), "ref: %s", job->branch);
	if (index_read(exchange->worktree, SIDE_BASE, &trusted_index, fault) < 0 ||
	    fast_forward_check(exchange, commit, fault) < 0 ||
	    index_file_open(&file, exchange->worktree, SIDE_PRIVATE, fault) < 0 ||
	    ref_store_lock(&exchange->private, ADMIN_PATH(exchange->worktree, "HEAD"), head, &head_lock,
			   fault) < 0 ||
	    ref_store_lock(&exchange->private, job->branch, job->commit, &branch_lock, fault) < 0)
		return fault->code;
	if (git_index_has_conflicts(file.index))
		return fault_say(fault, -EBUSY, "the context has unresolved conflicts");
	if (run_passes(exchange, file.index, trusted_index, commit, fault) < 0 ||
	    index_file_commit(&file, fault) < 0)
		return fault->code;
	return ref_store_commit(&exchange->private, job->branch, job->commit, commit, &branch_lock, fault);
}
