/*
 * repo.fetch brings the remote's refs, and then moves the base's own branch up to them if that is safe. Only
 * remote-tracking refs and new tags are written, whatever the remote's refspecs say. repo.set changes the
 * URL.
 */
#include "worktree/repo/fetch.h"

#include <stdio.h>

#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/refs.h"
#include "worktree/common/scrub.h"
#include "worktree/objects/walk.h"
#include "worktree/repo/contents.h"
#include "worktree/repo/folder.h"

struct fetch {
	struct runner *runner;
	struct base *base;
	git_remote *remote;
	char git_dir[2 * PATH_MAX], top[2 * PATH_MAX];
	const char *work_tree; /* top, or NULL if it is bare */
	json_t *left_out;
};

static void auto_fetch_clear(struct fetch *fetch)
{
	json_decref(fetch->left_out);
	git_remote_free(fetch->remote);
	base_close(fetch->base);
}

int repo_change_files(struct runner *runner, const char *git_dir, const char *work_tree,
		      const char *const *words, size_t count, struct fault *fault)
{
	AUTO(variables_clear) struct variables variables = { 0 };
	struct command command = { .git_dir = git_dir, .work_tree = work_tree, .variables = &variables };

	/* An LFS file whose content could not be fetched stays a pointer, and no server is asked again. */
	variables_set(&variables, "true", "lfs.skipDownloadErrors");
	variables_set(&variables, "none://none", "lfs.url");
	variables_set(&variables, "false", "merge.autoStash");
	return runner_run(runner, &command, words, count, fault);
}

int repo_report(const struct runner *runner, const struct base *base, json_t *left_out, json_t **ret,
		struct fault *fault)
{
	AUTO(json_decref) json_t *repo = NULL;

	if (repo_describe(base, &repo, fault) < 0)
		return fault->code;
	if ((json_array_size(runner->warnings) > 0 &&
	     json_object_set(repo, "warnings", runner->warnings) < 0) ||
	    (left_out && json_object_set(repo, "left_out", left_out) < 0))
		return fault_set(fault, -ENOMEM, "describe it");
	*ret = TAKE(repo);
	return 0;
}

static bool index_matches(const struct fetch *fetch, const git_oid *commit)
{
	struct command command = { .git_dir = fetch->git_dir, .work_tree = fetch->work_tree };
	struct fault ignored;

	return RUN_GIT(fetch->runner, &command, &ignored, "diff-index", "--cached", "--quiet",
		       OID_TEXT(commit), "--") == 0;
}

/* A file that already has its new content is in no danger. An interrupted checkout leaves such files. */
static int stage_arrived(const struct fetch *fetch, const git_oid *old, const git_oid *id,
			 struct fault *fault)
{
	git_repository *repository = fetch->base->repository;
	AUTO(git_tree_free) git_tree *before = NULL, *after = NULL;
	AUTO(buffer_clear) struct buffer paths = { 0 };
	struct command command = { .git_dir = fetch->git_dir,
				   .work_tree = fetch->work_tree,
				   .input = &paths };
	git_diff *diff = NULL;
	git_oid found;
	int r = commit_read_tree(repository, *old, &before) ?: commit_read_tree(repository, *id, &after)
		?: git_diff_tree_to_tree(&diff, repository, before, after, NULL);

	for (size_t i = 0; r >= 0 && i < git_diff_num_deltas(diff); i++) {
		const git_diff_file *file = &git_diff_get_delta(diff, i)->new_file;
		AUTO(free) char *path = path_join(fetch->top, file->path);
		struct stat status;

		if (path && lstat(path, &status) == 0 && S_ISREG(status.st_mode) &&
		    git_repository_hashfile(&found, repository, path, GIT_OBJECT_BLOB, file->path) == 0 &&
		    git_oid_equal(&found, &file->id))
			r = buffer_append(&paths, file->path, strlen(file->path) + 1);
	}
	git_diff_free(diff);
	if (r < 0 || buffer_size(&paths) == 0)
		return -ENOENT;
	return RUN_GIT(fetch->runner, &command, fault, "update-index", "--add", "-z", "--stdin");
}

static int merge(const struct fetch *fetch, const git_oid *id, struct fault *fault)
{
	return repo_change_files(
		fetch->runner, fetch->git_dir, fetch->work_tree,
		WORDS("merge", "--quiet", "--ff-only", "--no-overwrite-ignore", OID_TEXT(id)), fault);
}

static int move_with_files(const struct fetch *fetch, const git_oid *old, const git_oid *id,
			   struct fault *fault)
{
	const struct base *base = fetch->base;
	struct command command = { .git_dir = fetch->git_dir, .work_tree = fetch->work_tree };
	struct fault ignored;

	if (git_repository_state(base->repository) != GIT_REPOSITORY_STATE_NONE ||
	    storage_has(base->volume, base->git_fd, "index.lock") != 0)
		return fault_say(fault, -EBUSY,
				 "a merge, a rebase or another git command is under way in the base");
	/* After a crash, the index may be that of the new commit already. */
	if (!index_matches(fetch, old))
		return index_matches(fetch, id)
			       ? merge(fetch, id, fault)
			       : fault_say(fault, -EBUSY, "the base's checkout has staged changes");
	if (merge(fetch, id, fault) >= 0)
		return 0;
	if (stage_arrived(fetch, old, id, &ignored) < 0)
		return fault->code;
	if (merge(fetch, id, fault) >= 0)
		return 0;
	RUN_GIT(fetch->runner, &command, &ignored, "reset", "--quiet");
	return fault->code;
}

/* The remote's commit that the base's own branch follows. */
static int find_upstream(const struct fetch *fetch, git_reference **ret_branch, git_oid *ret,
			 struct fault *fault)
{
	git_repository *repository = fetch->base->repository;
	git_buf configured = { 0 };
	char usual[SOURCE_MAX];
	int r = git_repository_head(ret_branch, repository);

	if (r < 0)
		return git_fault(fault, r, "read HEAD");
	const char *branch = git_reference_name(*ret_branch);

	r = GIT_ENOTFOUND;
	if (git_reference_is_branch(*ret_branch) && !repo_is_context_branch(branch)) {
		bool is_configured = git_branch_upstream_name(&configured, repository, branch) == 0 &&
				     path_beneath(configured.ptr, "refs/remotes");

		snprintf(usual, sizeof(usual), "refs/remotes/%s/%s", git_remote_name(fetch->remote),
			 branch + strlen("refs/heads/"));
		r = git_reference_name_to_id(ret, repository, is_configured ? configured.ptr : usual);
		git_buf_dispose(&configured);
	}
	return r < 0 ? fault_say(fault, -ENOENT, "it follows no branch of the remote") : 0;
}

static int fast_forward(const struct fetch *fetch, git_reference *branch, const git_oid *id,
			struct fault *fault)
{
	AUTO(git_reference_free) git_reference *moved = NULL;
	int r;

	if (git_oid_equal(id, git_reference_target(branch)))
		return 0;
	r = commit_reaches(fetch->base, OID_TEXT(id), OID_TEXT(git_reference_target(branch)), fault);
	if (r <= 0)
		return r < 0 ? r : fault_say(fault, -EBUSY, "it has commits that the fetched history lacks");
	if (fetch->work_tree)
		return move_with_files(fetch, git_reference_target(branch), id, fault);
	if (git_branch_is_checked_out(branch) != 0)
		return fault_say(fault, -EBUSY, "its branch is checked out in a linked worktree");
	/* This fails if someone has moved the branch meanwhile. */
	r = git_reference_set_target(&moved, branch, id, "workfs: fast-forward");
	return r < 0 ? git_fault(fault, r, "move its branch") : 0;
}

/*
 * A bare clone has none, and those of a mirror would overwrite the contexts' branches. A shallow clone of a
 * tag has only the tag's, and must not get every branch's history.
 */
static int choose_specs(const git_remote *remote, bool is_shallow, struct buffer *lines, struct fault *fault)
{
	char usual[NAME_MAX + 64];

	for (size_t i = 0; i < git_remote_refspec_count(remote); i++) {
		const git_refspec *spec = git_remote_get_refspec(remote, i);

		if (git_refspec_direction(spec) != GIT_DIRECTION_FETCH || !git_refspec_dst(spec))
			continue;
		if (path_beneath(git_refspec_dst(spec), "refs/remotes") &&
		    lines_add(lines, git_refspec_string(spec), fault) < 0)
			return fault->code;
		if (is_shallow && path_beneath(git_refspec_dst(spec), "refs/tags") &&
		    !strchr(git_refspec_src(spec), '*') && lines_add(lines, git_refspec_src(spec), fault) < 0)
			return fault->code;
	}
	snprintf(usual, sizeof(usual), "+refs/heads/*:refs/remotes/%s/*", git_remote_name(remote));
	return buffer_size(lines) > 0 ? 0 : lines_add(lines, usual, fault);
}

/* Git would fail if it met a tag that we have with another value. */
static int choose_tags(const struct base *base, struct buffer *lines, struct fault *fault)
{
	AUTO(refs_clear) struct refs refs = { .fd = base->git_fd };
	AUTO(json_decref) json_t *tags = json_object();
	const char *name;
	json_t *unused;

	if (refs_list(&refs, "refs/tags/", tags, fault) < 0)
		return fault->code;
	json_object_foreach (tags, name, unused) {
		char line[REF_VALUE_SIZE];

		snprintf(line, sizeof(line), "^%s", name);
		if (ref_name_is_valid(name) && lines_add(lines, line, fault) < 0)
			return fault->code;
	}
	return lines_add(lines, "refs/tags/*:refs/tags/*", fault);
}

/* If the branch stays where it is, held_back says why. */
static int fetch_all(struct fetch *fetch, const char *url, struct fault *held_back, struct fault *fault)
{
	git_repository *repository = fetch->base->repository;
	AUTO(source_close)
	struct source source = { .runner = fetch->runner,
				 .git_dir = fetch->git_dir,
				 .remote = git_remote_name(fetch->remote) };
	AUTO(free) char *whole = source_path(url) == url && url[0] != '/' ? path_join(fetch->top, url) : NULL;
	AUTO(git_reference_free) git_reference *branch = NULL;
	AUTO(buffer_clear) struct buffer specs = { 0 };
	git_oid upstream;

	if (choose_specs(fetch->remote, fetch->base->is_shallow, &specs, fault) < 0 ||
	    (!fetch->base->is_shallow && choose_tags(fetch->base, &specs, fault) < 0) ||
	    source_open(&source, whole ?: url, url, fault) < 0)
		return fault->code;
	variables_set(&source.variables, "committed,reference", "core.fsync");
	if (source_fetch(&source, &specs, NULL, NULL, fault) < 0)
		return fault->code;
	fetch->left_out = folder_save_left_out(&source, repository);
	fetch->base->is_shallow = git_repository_is_shallow(repository) == 1;
	bool has_upstream = find_upstream(fetch, &branch, &upstream, held_back) == 0;

	if (contents_bring(&source, repository, fetch->work_tree, has_upstream ? &upstream : NULL, fault) < 0)
		return fault->code;
	if (has_upstream && fast_forward(fetch, branch, &upstream, held_back) == 0)
		held_back->code = 0;
	return 0;
}

static int fetch_base(struct fetch *fetch, struct fault *held_back, struct fault *fault)
{
	const struct base *base = fetch->base;
	AUTO(free) char *url = NULL, *shown = NULL;
	char key[NAME_MAX + 16];

	snprintf(fetch->git_dir, sizeof(fetch->git_dir), "%s/%s", base->volume->path, base->git_dir);
	snprintf(fetch->top, sizeof(fetch->top), "%s/" REPOS_DIR "/%s", base->volume->path, base->name);
	fetch->work_tree = git_repository_is_bare(base->repository) ? NULL : fetch->top;
	snprintf(key, sizeof(key), "remote.%s.url", fetch->remote ? git_remote_name(fetch->remote) : "");
	url = repo_setting(base->repository, key);
	if (!url) {
		fault_say(fault, -EINVAL, "fetch repository \"%s\": it has no remote", base->name);
		return fault_remedy(fault, "give it one with: workfs repo set %s SOURCE", base->name);
	}
	/* What was fetched may have brought husky. */
	if (fetch_all(fetch, url, held_back, fault) >= 0)
		return base_check(base, fault);
	if (!fault->remedy[0])
		fault_remedy(fault, "if it has moved, use: workfs repo set %s SOURCE", base->name);
	shown = scrub_url(url);
	return fault_wrap(fault, "fetch repository \"%s\" from \"%.300s\"", base->name, shown ?: "");
}

int repo_fetch(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(repo_edit_end) struct repo_edit edit = REPO_EDIT_NONE;
	AUTO(runner_end) struct runner runner = { 0 };
	AUTO(fetch_clear) struct fetch fetch = { .runner = &runner };
	AUTO(json_decref) json_t *repo = NULL;
	struct fault held_back = { 0 };

	if (repo_edit_begin(call->volume, call->name, &edit, fault) < 0 ||
	    base_open(call->volume, call->name, &fetch.base, fault) < 0 ||
	    base_check(fetch.base, fault) < 0 ||
	    repo_find_remote(fetch.base->repository, &fetch.remote, fault) < 0 ||
	    runner_begin(&runner, call, &edit, fault) < 0 || fetch_base(&fetch, &held_back, fault) < 0 ||
	    repo_report(&runner, fetch.base, fetch.left_out, &repo, fault) < 0)
		return fault->code;
	if (held_back.code < 0) {
		fault_wrap(&held_back, "the base's HEAD, where new worktrees start, was not moved");
		if (json_object_set_new(repo, "warning", jsonx_string(held_back.text)) < 0)
			return fault_set(fault, -ENOMEM, "describe repository \"%s\"", call->name);
	}
	*ret = TAKE(repo);
	return 0;
}

static int set(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(repo_edit_end) struct repo_edit edit = REPO_EDIT_NONE;
	AUTO(base_close) struct base *base = NULL;
	AUTO(git_remote_free) git_remote *remote = NULL;
	AUTO(free) char *url = NULL;
	int r;

	if (jsonx_bytes_get(json_object_get(call->request, "source"), &url) < 0)
		return fault_say(fault, -EINVAL, "none was given");
	if (source_check(url, fault) < 0 || repo_edit_begin(call->volume, call->name, &edit, fault) < 0 ||
	    base_open(call->volume, call->name, &base, fault) < 0 ||
	    repo_find_remote(base->repository, &remote, fault) < 0)
		return fault->code;
	if (url[0] == '/' && access(url, F_OK) < 0)
		return fault_set(fault, -errno, "open \"%.300s\"", url);
	mode_t mask = repo_guard_config(base->repository);

	r = remote ? 0 : git_remote_create(&remote, base->repository, DEFAULT_REMOTE, "unset:");
	umask(mask);
	if (r < 0)
		return git_fault(fault, r, "add a remote");
	return repo_write_url(base->repository, git_remote_name(remote), url, fault)
		       ?: repo_describe(base, ret, fault);
}

int repo_set(const struct git_call *call, json_t **ret, struct fault *fault)
{
	return set(call, ret, fault) < 0
		       ? fault_wrap(fault, "set the source of repository \"%s\"", call->name)
		       : 0;
}
