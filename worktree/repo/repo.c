#include "worktree/repo/repo.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/jsonx.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "fs/volume/storage.h"
#include "worktree/common/scrub.h"

#define EDIT_LOCK "edit"
#define DRAFT_SUFFIX ".draft"

/* Up to this many files are flushed one by one, which spares a small clone the wait for others' writes. */
#define FLUSH_EACH_MAX 256

static int edit_lock(const struct volume *volume, const char *name, int operation, struct repo_edit *edit,
		     struct fault *fault)
{
	snprintf(edit->lock_name, sizeof(edit->lock_name), "%s." EDIT_LOCK, name);
	snprintf(edit->draft_name, sizeof(edit->draft_name), "%s" DRAFT_SUFFIX, name);
	edit->dir_fd = storage_open_dir(volume, volume->state_fd, BASE_STATE_DIR);
	if (edit->dir_fd < 0)
		return fault_set(fault, edit->dir_fd, "open \".workfs/" BASE_STATE_DIR "\"");
	edit->lock_fd = base_lock(volume, name, EDIT_LOCK, operation, fault);
	storage_refresh(volume, edit->dir_fd);
	return edit->lock_fd < 0 ? edit->lock_fd : 0;
}

void auto_repo_edit_end(struct repo_edit *edit)
{
	struct fault fault;

	if (edit->lock_fd >= 0) {
		/* The operation's outcome stands, and the next one tries again. */
		if (tree_remove(edit->dir_fd, edit->draft_name, &fault) < 0)
			log_fault(&fault);
		unlinkat(edit->dir_fd, edit->lock_name, 0);
	}
	fd_close(&edit->lock_fd);
	fd_close(&edit->dir_fd);
}

/* A crash leaves the lock's file, and a failed removal leaves the draft. */
static void sweep(const struct volume *volume)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(volume->state_fd, BASE_STATE_DIR);
	struct dirent *entry;

	while (dir && dir_next(dir, &entry) > 0) {
		AUTO(repo_edit_end) struct repo_edit edit = REPO_EDIT_NONE;
		const char *dot = strrchr(entry->d_name, '.');
		char name[REPO_NAME_MAX + 1];
		struct fault ignored;

		if (!dot || (strcmp(dot, DRAFT_SUFFIX) != 0 && strcmp(dot + 1, EDIT_LOCK) != 0))
			continue;
		snprintf(name, sizeof(name), "%.*s", (int)(dot - entry->d_name), entry->d_name);
		edit_lock(volume, name, LOCK_EX | LOCK_NB, &edit, &ignored);
	}
}

int repo_edit_begin(const struct volume *volume, const char *name, struct repo_edit *edit,
		    struct fault *fault)
{
	sweep(volume);
	if (edit_lock(volume, name, LOCK_EX, edit, fault) < 0)
		return fault->code;
	return tree_remove(edit->dir_fd, edit->draft_name, fault);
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

int repo_flush(const char *path, struct fault *fault)
{
	AUTO(close) int dir_fd = open(path, O_RDONLY | O_CLOEXEC);
	int r;

	flushed_count = 0;
	r = nftw(path, flush_entry, 16, FTW_PHYS);
	if (r > 0)
		r = syncfs(dir_fd);
	return r < 0 ? fault_set(fault, -errno, "flush the clone to disk") : 0;
}

/* A user name alone is no secret for ssh, and a config that others can't read keeps them out of the base. */
static bool holds_credential(const char *source)
{
	AUTO(free) char *shown = scrub_url(source);
	const char *at = strchr(source, '@');

	if (at && !strncmp(source, "ssh://", 6) && !memchr(source + 6, ':', at - source - 6))
		return false;
	return !shown || strcmp(source, shown) != 0;
}

mode_t repo_guard_config(git_repository *repository)
{
	AUTO(free) char *path = path_join(git_repository_commondir(repository), "config");
	struct stat status;

	return umask(path && stat(path, &status) == 0 ? ~status.st_mode & 077 : 077);
}

int repo_write_url(git_repository *repository, const char *remote, const char *url, struct fault *fault)
{
	AUTO(free) char *path = path_join(git_repository_commondir(repository), "config");
	AUTO(git_config_free) git_config *config = NULL;
	char key[NAME_MAX + 16];
	mode_t mask = holds_credential(url) ? umask(077) : repo_guard_config(repository);
	int r = git_repository_config(&config, repository);

	snprintf(key, sizeof(key), "remote.%s.url", remote);
	if (r >= 0)
		r = git_config_set_string(config, key, url);
	umask(mask);
	if (r < 0)
		return git_fault(fault, r, "write its URL");
	if (!path || (holds_credential(url) && chmod(path, 0600) < 0))
		return fault_set(fault, -errno, "make its config private");
	return 0;
}

bool repo_is_context_branch(const char *name)
{
	return path_beneath(name, "refs/heads/workfs") != NULL;
}

int repo_find_remote(git_repository *repository, git_remote **ret, struct fault *fault)
{
	git_strarray names = { 0 };
	int r = git_remote_lookup(ret, repository, DEFAULT_REMOTE);

	if (r == GIT_ENOTFOUND) {
		*ret = NULL;
		r = git_remote_list(&names, repository);
		if (r >= 0 && names.count > 0)
			r = git_remote_lookup(ret, repository, names.strings[0]);
		git_strarray_dispose(&names);
	}
	return r < 0 ? git_fault(fault, r, "read its remotes") : 0;
}

static json_t *describe_path(const struct volume *volume, const char *name)
{
	char path[PATH_MAX + sizeof(REPOS_DIR) + REPO_NAME_MAX + 2];

	snprintf(path, sizeof(path), "%s/" REPOS_DIR "/%s", volume->path, name);
	return jsonx_string(path);
}

int repo_describe(const struct base *base, json_t **ret, struct fault *fault)
{
	AUTO(git_reference_free) git_reference *head = NULL;
	AUTO(git_remote_free) git_remote *remote = NULL;
	AUTO(free) char *source = NULL;
	const char *branch = NULL, *commit = NULL;
	json_t *users = NULL;
	git_oid id;
	int r = git_reference_lookup(&head, base->repository, "HEAD");

	if (r < 0)
		return git_fault(fault, r, "read the HEAD of repository \"%s\"", base->name);
	if (repo_find_remote(base->repository, &remote, fault) < 0 ||
	    base_users(base->volume, base->name, &users, fault) < 0)
		return fault_wrap(fault, "describe repository \"%s\"", base->name);
	if (remote && git_remote_url(remote))
		source = scrub_url(git_remote_url(remote));
	if (git_reference_symbolic_target(head))
		branch = path_beneath(git_reference_symbolic_target(head), "refs/heads");
	if (git_reference_name_to_id(&id, base->repository, "HEAD") == 0)
		commit = git_oid_tostr_s(&id);
	*ret = json_pack("{s:s, s:o, s:o, s:o, s:s?, s:b, s:b, s:o}", "name", base->name, "path",
			 describe_path(base->volume, base->name), "source", jsonx_string(source), "head",
			 jsonx_string(branch), "commit", commit, "bare",
			 git_repository_is_bare(base->repository), "shallow", base->is_shallow, "worktrees",
			 users);
	return *ret ? 0 : fault_set(fault, -ENOMEM, "describe repository \"%s\"", base->name);
}

static int list_one(struct volume *volume, const char *name, json_t *list)
{
	AUTO(base_close) struct base *base = NULL;
	json_t *entry = NULL;
	struct fault fault;
	int r = base_open(volume, name, &base, &fault);

	/* Removed meanwhile. */
	if (r == -ENOENT)
		return 0;
	if (r < 0 || base_inspect(base, &fault) < 0 || repo_describe(base, &entry, &fault) < 0)
		entry = json_pack("{s:s, s:o, s:o}", "name", name, "path", describe_path(volume, name),
				  "error", jsonx_string(FAULT_MESSAGE(&fault)));
	return json_array_append_new(list, entry);
}

int repo_list(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *names = NULL, *list = json_array();

	sweep(call->volume);
	if (bases_names(call->volume, &names, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < json_array_size(names); i++) {
		if (list_one(call->volume, json_string_value(json_array_get(names, i)), list) < 0)
			return fault_set(fault, -ENOMEM, "list the repositories");
	}
	*ret = TAKE(list);
	return 0;
}

int repo_edit_move(const struct repo_edit *edit, const struct volume *volume, const char *name, bool is_in,
		   struct fault *fault)
{
	AUTO(close) int fd = open_beneath(volume->fd, REPOS_DIR, O_RDONLY | O_DIRECTORY, 0);
	int r = fd;

	/* NFS has no RENAME_NOREPLACE, but this replaces nothing except an empty folder. */
	if (r >= 0)
		r = errno_result(is_in ? renameat(edit->dir_fd, edit->draft_name, fd, name)
				       : renameat(fd, name, edit->dir_fd, edit->draft_name));
	if (r >= 0)
		r = dir_sync(fd) ?: dir_sync(volume->fd);
	return r < 0 ? fault_set(fault, r, "move it %s \"" REPOS_DIR "\"", is_in ? "into" : "out of") : 0;
}
