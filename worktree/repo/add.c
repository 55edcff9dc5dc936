/* repo.add: a clone is built in the draft, flushed, and then renamed into .repos. */
#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/refs.h"
#include "worktree/common/scrub.h"
#include "worktree/repo/contents.h"
#include "worktree/repo/fetch.h"
#include "worktree/repo/folder.h"

#define CLONE_NAME "clone" /* in the draft */
#define TRACKING_PREFIX "refs/remotes/" DEFAULT_REMOTE "/"
#define SPARSE_MAX 1000
#define FILTER_SIZE_MAX 256

struct clone {
	char *url;
	char branch[REF_NAME_MAX + 16], depth[32], filter[FILTER_SIZE_MAX + 16]; /* options, or "" */
	struct buffer sparse;                                                    /* lines */
	char path[PATH_MAX + 8], git_dir[PATH_MAX + 16];
	json_t *left_out;
};

static void auto_clone_clear(struct clone *clone)
{
	free(clone->url);
	buffer_clear(&clone->sparse);
	json_decref(clone->left_out);
}

static int read_sparse(const json_t *folders, struct clone *clone, struct fault *fault)
{
	if (json_array_size(folders) > SPARSE_MAX)
		return fault_say(fault, -E2BIG, "--sparse can be given %d times at most", SPARSE_MAX);
	for (size_t i = 0; i < json_array_size(folders); i++) {
		AUTO(free) char *folder = NULL;
		char marked[PATH_MAX + 2];

		if (jsonx_bytes_get(json_array_get(folders, i), &folder) < 0 || strlen(folder) >= PATH_MAX)
			return fault_say(fault, -EINVAL, "--sparse must name a folder");
		snprintf(marked, sizeof(marked), "/%s/", folder);
		if (marked[1] == '/' || strstr(marked, "/../") || strpbrk(folder, "\r\n") || folder[0] == '"')
			return fault_say(fault, -EINVAL,
					 "--sparse must name a folder inside the repository, not \"%.200s\"",
					 folder);
		if (lines_add(&clone->sparse, folder, fault) < 0)
			return fault->code;
	}
	return 0;
}

static int read_options(const json_t *request, struct clone *clone, struct fault *fault)
{
	const json_t *branch = json_object_get(request, "branch"),
		     *filter = json_object_get(request, "filter");
	const json_t *depth = json_object_get(request, "depth");
	AUTO(free) char *name = NULL, *spec = NULL;

	if (branch && (jsonx_bytes_get(branch, &name) < 0 || !*name || strlen(name) >= REF_NAME_MAX))
		return fault_say(fault, -EINVAL, "--branch must name a branch or a tag");
	if (filter && (jsonx_bytes_get(filter, &spec) < 0 || !*spec || strlen(spec) > FILTER_SIZE_MAX))
		return fault_say(fault, -EINVAL, "--filter must be one of git's, such as blob:none");
	if (depth && (json_integer_value(depth) < 1 || json_integer_value(depth) >= INT32_MAX))
		return fault_say(fault, -EINVAL, "--depth must be from 1 to %d", INT32_MAX - 1);
	if (name)
		snprintf(clone->branch, sizeof(clone->branch), "--branch=%s", name);
	if (spec)
		snprintf(clone->filter, sizeof(clone->filter), "--filter=%s", spec);
	if (depth)
		snprintf(clone->depth, sizeof(clone->depth), "--depth=%lld", json_integer_value(depth));
	return read_sparse(json_object_get(request, "sparse"), clone, fault);
}

/* For a source whose HEAD names no branch. The result is malloc'd, or NULL. */
static char *choose_branch(git_repository *repository)
{
	git_strarray names = { 0 };
	const char *best = NULL;
	char *chosen;

	git_reference_list(&names, repository);
	for (size_t i = 0; i < names.count; i++) {
		const char *name = text_after(names.strings[i], TRACKING_PREFIX);

		if (name && !path_beneath(name, "workfs") && !text_equal(name, "HEAD") &&
		    (!best || text_equal(name, "main") || text_equal(name, "master")))
			best = name;
	}
	chosen = best ? strdup(best) : NULL;
	git_strarray_dispose(&names);
	return chosen;
}

/* Returns libgit2's result. */
static int start_branch(git_repository *repository, const char *name)
{
	AUTO(git_reference_free) git_reference *branch = NULL;
	char tracking[REF_VALUE_SIZE + 32], own[REF_VALUE_SIZE + 32];
	git_oid id;

	snprintf(tracking, sizeof(tracking), TRACKING_PREFIX "%s", name);
	snprintf(own, sizeof(own), "refs/heads/%s", name);
	return git_reference_name_to_id(&id, repository, tracking)
		?: git_reference_create(&branch, repository, own, &id, true, "workfs: clone")
		?: git_branch_set_upstream(branch, tracking + strlen("refs/remotes/"))
		?: git_repository_set_head(repository, own);
}

/* HEAD must have a commit, and not be on what would be taken for a context's branch. */
static int settle_head(git_repository *repository, struct fault *fault)
{
	AUTO(git_reference_free) git_reference *head = NULL, *remote_head = NULL;
	int r = git_repository_head(&head, repository);
	AUTO(free) char *branch = r == GIT_EUNBORNBRANCH ? choose_branch(repository) : NULL;

	if (r == GIT_EUNBORNBRANCH && !branch) {
		fault_say(fault, -ENODATA, "the source is empty: it has no branch to start a worktree from");
		return fault_remedy(fault, "make a first commit there, or name a branch with --branch");
	}
	if (branch)
		r = start_branch(repository, branch);
	else if (r >= 0 && repo_is_context_branch(git_reference_name(head)))
		r = git_repository_detach_head(repository) ?: git_branch_delete(head);
	/* The remote-tracking ref records that the source has this commit. */
	else if (r >= 0 && !git_reference_is_branch(head))
		r = git_reference_create(&remote_head, repository, TRACKING_PREFIX "HEAD",
					 git_reference_target(head), true, "workfs: clone");
	return r < 0 ? git_fault(fault, r, "set HEAD") : 0;
}

static int download(struct source *source, const struct clone *clone, struct fault *fault)
{
	struct command command = source_command(source);

	/* A reflog would name the stand-in. */
	if (source->folder)
		variables_set(&source->variables, "false", "core.logAllRefUpdates");
	variables_put(&source->variables, "GIT_DEFAULT_REF_FORMAT=files");
	return RUN_GIT(source->runner, &command, fault, "clone", "--progress", "--no-checkout",
		       source->folder ? "--no-local" : NULL,
		       source->folder ? "--upload-pack=" STAND_IN_SERVER : NULL, "--template=", "--origin",
		       DEFAULT_REMOTE, "--no-reject-shallow", *clone->branch ? clone->branch : NULL,
		       *clone->depth ? clone->depth : NULL, *clone->filter ? clone->filter : NULL, "--",
		       source->address, clone->path);
}

/* Those that people expect of git's template, which is not used because the user's may have hooks. */
static int make_folders(const struct clone *clone, struct fault *fault)
{
	AUTO(close) int fd = open(clone->git_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	AUTO(close) int info_fd = safe_make_dir(fd, "info", fault);
	AUTO(close) int hooks_fd = info_fd < 0 ? info_fd : safe_make_dir(fd, "hooks", fault);

	return hooks_fd < 0 ? hooks_fd : 0;
}

static int build(struct runner *runner, struct clone *clone, struct fault *fault)
{
	AUTO(source_close) struct source source = { .runner = runner, .remote = DEFAULT_REMOTE };
	AUTO(git_repository_free) git_repository *repository = NULL;
	struct command local = { .git_dir = clone->git_dir,
				 .work_tree = clone->path,
				 .input = &clone->sparse };
	int r;

	if (source_open(&source, clone->url, NULL, fault) < 0 || download(&source, clone, fault) < 0 ||
	    base_check_format(clone->git_dir, fault) < 0)
		return fault->code;
	source.git_dir = clone->git_dir;
	if (buffer_size(&clone->sparse) > 0 &&
	    RUN_GIT(runner, &local, fault, "sparse-checkout", "set", "--cone", "--stdin") < 0)
		return fault->code;
	r = git_repository_open_ext(&repository, clone->path, GIT_REPOSITORY_OPEN_NO_SEARCH, NULL);
	if (r < 0)
		return git_fault(fault, r, "open the clone");
	if (settle_head(repository, fault) < 0 || make_folders(clone, fault) < 0)
		return fault->code;
	clone->left_out = folder_save_left_out(&source, repository);
	if (contents_bring(&source, repository, clone->path, NULL, fault) < 0 ||
	    repo_change_files(runner, clone->git_dir, clone->path, WORDS("checkout", "--progress", "--force"),
			      fault) < 0)
		return fault->code;
	/* Last, so that nothing else rewrites a config that must be private. */
	return repo_write_url(repository, DEFAULT_REMOTE, clone->url, fault);
}

static int check_free(const struct git_call *call, struct fault *fault)
{
	AUTO(close) int fd = base_open_folder(call->volume, call->name, fault);

	if (fd < 0)
		return fd == -ENOENT ? 0 : fd;
	fault_say(fault, -EEXIST, "\"" REPOS_DIR "/%s\" already exists", call->name);
	return fault_remedy(fault, "choose another name, or update it with: workfs repo fetch %s",
			    call->name);
}

static int add(const struct git_call *call, struct clone *clone, json_t **ret, struct fault *fault)
{
	AUTO(repo_edit_end) struct repo_edit edit = REPO_EDIT_NONE;
	AUTO(runner_end) struct runner runner = { 0 };
	AUTO(base_close) struct base *base = NULL;

	if (source_check(clone->url, fault) < 0 || read_options(call->request, clone, fault) < 0 ||
	    repo_edit_begin(call->volume, call->name, &edit, fault) < 0 || check_free(call, fault) < 0 ||
	    runner_begin(&runner, call, &edit, fault) < 0)
		return fault->code;
	struct repo_edit inner = edit;

	snprintf(inner.draft_name, sizeof(inner.draft_name), "%.200s/" CLONE_NAME, edit.draft_name);
	snprintf(clone->path, sizeof(clone->path), "%s/" CLONE_NAME, runner.scratch);
	snprintf(clone->git_dir, sizeof(clone->git_dir), "%s/.git", clone->path);
	/* All of the clone is flushed at once. */
	git_libgit2_opts(GIT_OPT_ENABLE_FSYNC_GITDIR, 0);
	int r = build(&runner, clone, fault);

	git_libgit2_opts(GIT_OPT_ENABLE_FSYNC_GITDIR, 1);
	if (r < 0 && !source_path(clone->url) && !fault->remedy[0])
		fault_remedy(fault,
			     "if git can clone it, clone it into %s/" REPOS_DIR "/%s, where it is adopted",
			     call->volume->path, call->name);
	if (r < 0 || repo_flush(clone->path, fault) < 0 || check_free(call, fault) < 0)
		return fault->code;
	if (mkdirat(call->volume->fd, REPOS_DIR, 0755) < 0 && errno != EEXIST)
		return fault_set(fault, -errno, "create \"" REPOS_DIR "\"");
	storage_refresh(call->volume, call->volume->fd);
	if (repo_edit_move(&inner, call->volume, call->name, true, fault) < 0 ||
	    base_open(call->volume, call->name, &base, fault) < 0 || base_check(base, fault) < 0)
		return fault->code;
	return repo_report(&runner, base, clone->left_out, ret, fault);
}

int repo_add(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(clone_clear) struct clone clone = { 0 };
	AUTO(free) char *shown = NULL;

	if (jsonx_bytes_get(json_object_get(call->request, "source"), &clone.url) < 0)
		return fault_say(fault, -EINVAL, "add repository \"%s\": it has no source", call->name);
	shown = scrub_url(clone.url);
	if (add(call, &clone, ret, fault) < 0)
		return fault_wrap(fault, "add repository \"%s\" from \"%.300s\"", call->name, shown ?: "");
	return 0;
}
