/* repo.fetch: brings the remote's refs, and then moves the base's own branch up to them if that is safe. */
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/refs.h"
#include "worktree/common/scrub.h"
#include "worktree/objects/walk.h"
#include "worktree/repo/source.h"

struct conflicts {
	git_repository *repository;
	git_index *index;
	struct fault *fault;
	bool is_real;
};

/* A file that already has its new content is in no danger. An interrupted checkout leaves such files. */
static int judge_conflict(git_checkout_notify_t why, const char *path, const git_diff_file *baseline,
			  const git_diff_file *target, const git_diff_file *workdir, void *data)
{
	struct conflicts *conflicts = data;
	git_oid id;

	(void)why;
	(void)baseline;
	if (target && workdir && S_ISREG(workdir->mode) &&
	    git_repository_hashfile(&id, conflicts->repository, path, GIT_OBJECT_BLOB, NULL) == 0 &&
	    git_oid_equal(&id, &target->id))
		return git_index_add_bypath(conflicts->index, path);
	fault_say(conflicts->fault, -EBUSY, "\"%.300s\" has changes in the base's checkout", path);
	conflicts->is_real = true;
	return GIT_EUSER;
}

static bool index_matches(git_repository *repository, git_index *index, const git_oid *commit_id)
{
	AUTO(git_tree_free) git_tree *tree = NULL;
	git_diff *diff = NULL;
	bool matches = commit_read_tree(repository, *commit_id, &tree) == 0 &&
		       git_diff_tree_to_index(&diff, repository, tree, index, NULL) == 0 &&
		       git_diff_num_deltas(diff) == 0;

	git_diff_free(diff);
	return matches;
}

/* libgit2 finds every conflict before it writes. The index is locked only at the end, and briefly. */
static int move_files(const struct base *base, const git_oid *old, const git_oid *id, struct fault *fault)
{
	AUTO(git_object_free) git_object *commit = NULL;
	AUTO(git_index_free) git_index *index = NULL;
	struct conflicts conflicts = { .repository = base->repository, .fault = fault };
	git_checkout_options options;
	int r;

	if (git_repository_state(base->repository) != GIT_REPOSITORY_STATE_NONE ||
	    storage_has(base->volume, base->git_fd, "index.lock") != 0)
		return fault_say(fault, -EBUSY,
				 "a merge, a rebase or another git command is under way in the base");
	if (faccessat(base->git_fd, "info/sparse-checkout", F_OK, 0) == 0)
		return fault_say(fault, -ENOTSUP, "the base has a sparse checkout");
	r = git_repository_index(&index, base->repository);
	if (r >= 0)
		r = git_object_lookup(&commit, base->repository, id, GIT_OBJECT_COMMIT);
	/* libgit2 would overwrite some. After a crash, the index may be that of the new commit already. */
	if (r >= 0 && !index_matches(base->repository, index, old) &&
	    !index_matches(base->repository, index, id))
		return fault_say(fault, -EBUSY, "the base's checkout has staged changes");
	conflicts.index = index;
	git_checkout_options_init(&options, GIT_CHECKOUT_OPTIONS_VERSION);
	options.checkout_strategy = GIT_CHECKOUT_SAFE | GIT_CHECKOUT_ALLOW_CONFLICTS |
				    GIT_CHECKOUT_DONT_OVERWRITE_IGNORED | GIT_CHECKOUT_DONT_WRITE_INDEX;
	options.notify_flags = GIT_CHECKOUT_NOTIFY_CONFLICT;
	options.notify_cb = judge_conflict;
	options.notify_payload = &conflicts;
	if (r >= 0)
		r = git_checkout_tree(base->repository, commit, &options);
	if (r >= 0)
		r = git_index_write(index);
	if (conflicts.is_real)
		return fault->code;
	return r < 0 ? git_fault(fault, r, "update the base's files") : 0;
}

static int find_upstream(git_repository *repository, const char *branch, const char *remote, git_oid *ret)
{
	git_buf configured = { 0 };
	char usual[SOURCE_MAX];
	bool is_configured = git_branch_upstream_name(&configured, repository, branch) == 0 &&
			     path_beneath(configured.ptr, "refs/remotes");
	int r;

	snprintf(usual, sizeof(usual), "refs/remotes/%s/%s", remote, branch + strlen("refs/heads/"));
	r = git_reference_name_to_id(ret, repository, is_configured ? configured.ptr : usual);
	git_buf_dispose(&configured);
	return r;
}

static int fast_forward(const struct base *base, const char *remote, struct fault *fault)
{
	AUTO(git_reference_free) git_reference *branch = NULL, *moved = NULL;
	git_oid id;
	int r = git_repository_head(&branch, base->repository);

	if (r < 0)
		return git_fault(fault, r, "read HEAD");
	if (!git_reference_is_branch(branch) || repo_is_context_branch(git_reference_name(branch)) ||
	    find_upstream(base->repository, git_reference_name(branch), remote, &id) < 0)
		return fault_say(fault, -ENOENT, "it follows no branch of the remote");
	if (git_oid_equal(&id, git_reference_target(branch)))
		return 0;
	r = commit_reaches(base, OID_TEXT(&id), OID_TEXT(git_reference_target(branch)), fault);
	if (r <= 0)
		return r < 0 ? r : fault_say(fault, -EBUSY, "it has commits that the fetched history lacks");
	if (git_repository_is_bare(base->repository)) {
		if (git_branch_is_checked_out(branch) != 0)
			return fault_say(fault, -EBUSY, "its branch is checked out in a linked worktree");
	} else if (move_files(base, git_reference_target(branch), &id, fault) < 0) {
		return fault->code;
	}
	/* This fails if someone has moved the branch meanwhile. */
	r = git_reference_set_target(&moved, branch, &id, "workfs: fast-forward");
	return r < 0 ? git_fault(fault, r, "move its branch") : 0;
}

static int fetch(const struct base *base, git_remote *remote, struct fault *fault)
{
	AUTO(json_decref) json_t *head = NULL;
	AUTO(free) char *shown = NULL;

	if (!remote || !git_remote_url(remote)) {
		fault_say(fault, -EINVAL, "fetch repository \"%s\": it has no remote", base->name);
		return fault_remedy(fault, "add one with: git -C %s/" REPOS_DIR "/%s remote add origin URL",
				    base->volume->path, base->name);
	}
	if (source_fetch(remote, false, &head, fault) >= 0)
		return 0;
	if (!fault->remedy[0])
		fault_remedy(fault, "fetch it with git instead: git -C %s/" REPOS_DIR "/%s %s --prune",
			     base->volume->path, base->name,
			     git_repository_is_bare(base->repository) ? "fetch" : "pull --ff-only");
	shown = scrub_url(git_remote_url(remote));
	return fault_wrap(fault, "fetch repository \"%s\" from \"%.300s\"", base->name, shown ?: "");
}

int repo_fetch(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(repo_edit_end) struct repo_edit edit = REPO_EDIT_NONE;
	AUTO(base_close) struct base *base = NULL;
	AUTO(git_remote_free) git_remote *remote = NULL;
	AUTO(json_decref) json_t *repo = NULL;
	struct fault held_back = { 0 };

	if (repo_edit_begin(call->volume, call->name, &edit, fault) < 0 ||
	    base_open(call->volume, call->name, &base, fault) < 0 || base_check(base, fault) < 0 ||
	    repo_find_remote(base->repository, &remote, fault) < 0 || fetch(base, remote, fault) < 0)
		return fault->code;
	base->is_shallow = git_repository_is_shallow(base->repository) == 1;
	if (fast_forward(base, git_remote_name(remote), &held_back) < 0)
		fault_wrap(&held_back, "the base's HEAD, where new worktrees start, was not moved");
	if (repo_describe(base, &repo, fault) < 0)
		return fault->code;
	if (held_back.code < 0 && json_object_set_new(repo, "warning", jsonx_string(held_back.text)) < 0)
		return fault_set(fault, -ENOMEM, "describe repository \"%s\"", call->name);
	*ret = TAKE(repo);
	return 0;
}
