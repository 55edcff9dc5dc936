/* repo.add: a clone is built as a draft, flushed, and then renamed into .repos. */
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "fs/volume/storage.h"
#include "worktree/common/scrub.h"
#include "worktree/repo/source.h"

#define REMOTE_HEAD "refs/remotes/" DEFAULT_REMOTE "/HEAD"
#define LOG_MESSAGE "workfs: clone"

/* Up to this many files are flushed one by one, which spares a small clone the wait for others' writes. */
#define FLUSH_EACH_MAX 256

DEFINE_AUTO(git_refdb, git_refdb_free)

static void show_checkout(const char *path, size_t done, size_t total, void *data)
{
	(void)path;
	(void)data;
	git_progress("Checking out files", (int64_t)done, (int64_t)total);
}

/* Returns libgit2's result. */
static int start_branch(git_repository *repository, const char *name, const git_oid *id)
{
	AUTO(git_reference_free) git_reference *branch = NULL, *remote_head = NULL;
	char tracking[SOURCE_MAX];
	int r = git_reference_create(&branch, repository, name, id, true, LOG_MESSAGE);

	snprintf(tracking, sizeof(tracking), "refs/remotes/" DEFAULT_REMOTE "/%s",
		 name + strlen("refs/heads/"));
	if (r >= 0)
		r = git_branch_set_upstream(branch, tracking + strlen("refs/remotes/"));
	if (r >= 0)
		r = git_reference_symbolic_create(&remote_head, repository, REMOTE_HEAD, tracking, true,
						  LOG_MESSAGE);
	return r < 0 ? r : git_repository_set_head(repository, name);
}

/* The remote-tracking ref records that the source has this commit. */
static int start_detached(git_repository *repository, const git_oid *id)
{
	AUTO(git_reference_free) git_reference *remote_head = NULL;
	int r = git_reference_create(&remote_head, repository, REMOTE_HEAD, id, true, LOG_MESSAGE);

	return r < 0 ? r : git_repository_set_head_detached(repository, id);
}

static int check_out(git_repository *repository, const json_t *head, struct fault *fault)
{
	AUTO(git_refdb_free) git_refdb *refs = NULL;
	AUTO(free) char *branch = NULL;
	git_checkout_options options;
	git_oid id;
	int r;

	if (json_is_null(head)) {
		fault_say(fault, -ENODATA, "the source is empty: it has no branch to start a worktree from");
		return fault_remedy(fault, "make a first commit there");
	}
	if (!json_is_null(json_object_get(head, "branch")) &&
	    jsonx_bytes_get(json_object_get(head, "branch"), &branch) < 0)
		return fault_set(fault, -ENOMEM, "set HEAD");
	r = git_oid_fromstr(&id, json_string_value(json_object_get(head, "commit")));
	if (r >= 0)
		r = branch ? start_branch(repository, branch, &id) : start_detached(repository, &id);
	if (r >= 0)
		r = git_repository_refdb(&refs, repository);
	if (r >= 0)
		r = git_refdb_compress(refs);
	if (r < 0)
		return git_fault(fault, r, "set HEAD");
	git_checkout_options_init(&options, GIT_CHECKOUT_OPTIONS_VERSION);
	options.checkout_strategy = GIT_CHECKOUT_SAFE | GIT_CHECKOUT_RECREATE_MISSING;
	options.progress_cb = show_checkout;
	r = git_checkout_head(repository, &options);
	return r < 0 ? git_fault(fault, r, "check out the files") : 0;
}

static int build(const char *path, const char *source, struct fault *fault)
{
	AUTO(git_repository_free) git_repository *repository = NULL;
	AUTO(git_remote_free) git_remote *remote = NULL;
	AUTO(json_decref) json_t *head = NULL;
	int r = git_repository_init(&repository, path, false);

	if (r >= 0)
		r = git_remote_create(&remote, repository, DEFAULT_REMOTE, source);
	if (r < 0)
		return git_fault(fault, r, "create the clone");
	if (source_fetch(remote, true, &head, fault) < 0)
		return fault->code;
	return check_out(repository, head, fault);
}

static int flushed_count;

/* 1: there are too many. */
static int flush_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	AUTO(close) int fd = -1;

	(void)status;
	(void)place;
	if (++flushed_count > FLUSH_EACH_MAX)
		return 1;
	if (type == FTW_SL)
		return 0;
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	return fsync(fd) == 0 || errno == EINVAL ? 0 : -1;
}

static int flush(const char *path, int dir_fd, struct fault *fault)
{
	int r;

	flushed_count = 0;
	r = nftw(path, flush_entry, 16, FTW_PHYS);
	if (r > 0)
		r = syncfs(dir_fd);
	return r < 0 ? fault_set(fault, -errno, "flush the clone to disk") : 0;
}

/* A user name alone is no secret for ssh, and a config that others can't read keeps them out of the base. */
static bool holds_credential(const char *source, const char *shown)
{
	const char *at = strchr(source, '@');

	if (at && !strncmp(source, "ssh://", 6) && !memchr(source + 6, ':', at - source - 6))
		return false;
	return strcmp(source, shown) != 0;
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

static int add(const struct git_call *call, const char *source, const char *shown, struct fault *fault)
{
	AUTO(repo_edit_end) struct repo_edit edit = REPO_EDIT_NONE;
	char path[2 * PATH_MAX], config[NAME_MAX + sizeof("/.git/config")];
	int r;

	if (repo_edit_begin(call->volume, call->name, &edit, fault) < 0 || check_free(call, fault) < 0)
		return fault->code;
	snprintf(path, sizeof(path), "%s/.workfs/" BASE_STATE_DIR "/%s", call->volume->path, edit.draft_name);
	snprintf(config, sizeof(config), "%s/.git/config", edit.draft_name);
	/* All of the draft is flushed at once. */
	git_libgit2_opts(GIT_OPT_ENABLE_FSYNC_GITDIR, 0);
	r = build(path, source, fault);
	git_libgit2_opts(GIT_OPT_ENABLE_FSYNC_GITDIR, 1);
	if (r < 0 && source[0] != '/' && !fault->remedy[0])
		fault_remedy(fault,
			     "if git can clone it, clone it into %s/" REPOS_DIR "/%s, where it is adopted",
			     call->volume->path, call->name);
	if (r < 0)
		return r;
	if (holds_credential(source, shown) && fchmodat(edit.dir_fd, config, 0600, 0) < 0)
		return fault_set(fault, -errno, "make its config private");
	if (flush(path, edit.dir_fd, fault) < 0 || check_free(call, fault) < 0)
		return fault->code;
	if (mkdirat(call->volume->fd, REPOS_DIR, 0755) < 0 && errno != EEXIST)
		return fault_set(fault, -errno, "create \"" REPOS_DIR "\"");
	storage_refresh(call->volume, call->volume->fd);
	return repo_edit_move(&edit, call->volume, call->name, true, fault);
}

int repo_add(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(free) char *source = NULL, *shown = NULL;
	AUTO(base_close) struct base *base = NULL;

	if (jsonx_bytes_get(json_object_get(call->request, "source"), &source) < 0 ||
	    strlen(source) > SOURCE_MAX || strpbrk(source, "\r\n") ||
	    (source[0] != '/' && source[strcspn(source, ":/")] != ':'))
		return fault_say(fault, -EINVAL,
				 "add repository \"%s\": the source must be a URL or an absolute path, "
				 "on one line of at most %d bytes",
				 call->name, SOURCE_MAX);
	shown = scrub_url(source);
	if (!shown)
		return fault_set(fault, -ENOMEM, "add repository \"%s\"", call->name);
	if (add(call, source, shown, fault) < 0)
		return fault_wrap(fault, "add repository \"%s\" from \"%.300s\"", call->name, shown);
	if (base_open(call->volume, call->name, &base, fault) < 0)
		return fault->code;
	return repo_describe(base, ret, fault);
}
