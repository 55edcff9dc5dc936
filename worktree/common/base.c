#include "worktree/common/base.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/refresh.h"
#include "worktree/common/safe-file.h"
#include "worktree/manifest.h"

int base_lock(const struct volume *volume, const char *name, const char *suffix, int operation,
	      struct fault *fault)
{
	AUTO(close) int dir_fd = storage_open_dir(volume, volume->state_fd, BASE_STATE_DIR);
	char file[NAME_MAX + 1];
	int fd = dir_fd;

	snprintf(file, sizeof(file), "%s.%s", name, suffix);
	/* Each ESTALE means that a holder has finished, and removed the file. */
	for (int tries = 0; dir_fd >= 0 && tries < 1000; tries++) {
		fd = storage_lock(volume, dir_fd, file, operation);
		if (fd != -ESTALE)
			break;
	}
	return fd < 0 ? fault_set(fault, fd, "lock \".workfs/" BASE_STATE_DIR "/%s\"", file) : fd;
}

static int open_folder(const struct volume *volume, int dir_fd, const char *name)
{
	storage_refresh(volume, dir_fd);
	return open_beneath(dir_fd, name, O_RDONLY | O_DIRECTORY, 0);
}

int base_open_folder(const struct volume *volume, const char *name, struct fault *fault)
{
	AUTO(close) int repos_fd = open_folder(volume, volume->fd, REPOS_DIR);
	int fd = repos_fd < 0 ? repos_fd : open_folder(volume, repos_fd, name);

	if (fd == -ENOENT) {
		fault_say(fault, fd, "there is no repository \"%s\"", name);
		return fault_remedy(fault, "add it with: workfs repo add");
	}
	if (fd == -ELOOP || fd == -ENOTDIR) {
		fault_say(fault, -ENOTDIR, "\"" REPOS_DIR "%s%s\" is a link or a file, not a folder",
			  repos_fd < 0 ? "" : "/", repos_fd < 0 ? "" : name);
		return fault_remedy(fault, "remove it, and put a clone there or use: workfs repo add");
	}
	return fd < 0 ? fault_set(fault, fd, "open \"" REPOS_DIR "/%s\"", name) : fd;
}

static int find_git_dir(struct base *base, struct fault *fault)
{
	AUTO(close) int fd = base_open_folder(base->volume, base->name, fault);
	const char *suffix = "/.git";

	if (fd < 0)
		return fd;
	base->git_fd = open_folder(base->volume, fd, ".git");
	if (base->git_fd == -ENOENT) {
		base->git_fd = fd_take(&fd);
		suffix = "";
	}
	if (base->git_fd == -ELOOP || base->git_fd == -ENOTDIR ||
	    (base->git_fd >= 0 && storage_has(base->volume, base->git_fd, "commondir") > 0)) {
		fault_say(fault, -ENOTSUP,
			  "its \".git\" is a file or a link that points to a repository elsewhere");
		return fault_remedy(fault, "put a full clone there, or use: workfs repo add");
	}
	if (base->git_fd < 0)
		return fault_set(fault, base->git_fd, "open its \".git\"");
	if (storage_has(base->volume, base->git_fd, "HEAD") == 0) {
		fault_say(fault, -EINVAL, "\"" REPOS_DIR "/%s\" is not a git repository", base->name);
		return fault_remedy(fault, "put a clone there, or remove the folder");
	}
	if (asprintf(&base->git_dir, REPOS_DIR "/%s%s", base->name, suffix) < 0) {
		base->git_dir = NULL;
		return fault_set(fault, -ENOMEM, "find its \".git\"");
	}
	return 0;
}

static int open_repository(struct base *base, struct fault *fault)
{
	AUTO(free) char *path = path_join(base->volume->path, base->git_dir);
	int r;

	if (!path)
		return fault_set(fault, -ENOMEM, "find its \".git\"");
	if (base_check_format(path, fault) < 0)
		return fault->code;
	refresh_git_dir(base->volume, base->git_fd);
	r = git_repository_open_ext(&base->repository, path,
				    GIT_REPOSITORY_OPEN_NO_SEARCH | GIT_REPOSITORY_OPEN_NO_DOTGIT, NULL);
	if (r >= 0)
		r = git_repository_odb(&base->odb, base->repository);
	if (r >= 0)
		r = refresh_objects_on_use(base);
	if (r < 0) {
		git_fault(fault, r, "libgit2 can't open it");
		fault->code = -ENOTSUP;
		return fault_remedy(fault, "check it with git fsck, or replace it with a new clone");
	}
	base->is_shallow = git_repository_is_shallow(base->repository) == 1;
	return 0;
}

int base_open(struct volume *volume, const char *name, struct base **ret, struct fault *fault)
{
	AUTO(base_close) struct base *base = NULL;
	AUTO(close) int folder_fd = -1;

	if (repo_check_name(name, fault) < 0)
		return fault->code;
	/* Looked for before the lock as well, so that a mistyped name leaves no lock file. */
	folder_fd = base_open_folder(volume, name, fault);
	if (folder_fd < 0)
		return folder_fd;
	base = malloc(sizeof(*base));
	if (!base)
		return fault_set(fault, -ENOMEM, "open repository \"%s\"", name);
	*base = (struct base){ .volume = volume, .git_fd = -1 };
	snprintf(base->name, sizeof(base->name), "%s", name);
	base->use_fd = base_lock(volume, name, BASE_USE_LOCK, LOCK_SH, fault);
	if (base->use_fd < 0 || find_git_dir(base, fault) < 0 || open_repository(base, fault) < 0)
		return fault_wrap(fault, "open repository \"%s\"", name);
	*ret = TAKE(base);
	return 0;
}

void base_close(struct base *base)
{
	if (!base)
		return;
	json_decref(base->promised);
	git_odb_free(base->odb);
	git_repository_free(base->repository);
	fd_close(&base->git_fd);
	fd_close(&base->use_fd);
	free(base->git_dir);
	free(base);
}

static int compare_names(const struct dirent **left, const struct dirent **right)
{
	return strcmp((*left)->d_name, (*right)->d_name);
}

/* Those that are valid as ids, sorted. */
static int list_names(const struct volume *volume, int dir_fd, json_t **ret)
{
	AUTO(json_decref) json_t *names = json_array();
	AUTO(free) struct dirent **entries = NULL;
	int count, r;

	storage_refresh(volume, dir_fd);
	r = count = names ? errno_result(scandirat(dir_fd, ".", &entries, NULL, compare_names)) : -ENOMEM;
	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;

		if (!context_id_flaw(name) && json_array_append_new(names, json_string(name)) < 0)
			r = -ENOMEM;
		free(entries[i]);
	}
	if (r >= 0)
		*ret = TAKE(names);
	return r;
}

int bases_names(const struct volume *volume, json_t **ret, struct fault *fault)
{
	AUTO(close) int fd = open_folder(volume, volume->fd, REPOS_DIR);
	int r = fd < 0 ? fd : list_names(volume, fd, ret);

	if (fd == -ELOOP || fd == -ENOTDIR)
		return fault_say(fault, -ENOTDIR, "\"" REPOS_DIR "\" is a link or a file, not a folder");
	if (fd == -ENOENT) {
		*ret = json_array();
		r = *ret ? 0 : -ENOMEM;
	}
	return r < 0 ? fault_set(fault, r, "list \"" REPOS_DIR "\"") : 0;
}

int bases_each(struct volume *volume, int (*visit)(struct base *base, void *data, struct fault *fault),
	       void *data, struct fault *fault)
{
	json_t *names = NULL;
	int r = bases_names(volume, &names, fault);

	for (size_t i = 0; r >= 0 && i < json_array_size(names); i++) {
		AUTO(base_close) struct base *base = NULL;
		struct fault ignored;

		if (base_open(volume, json_string_value(json_array_get(names, i)), &base, &ignored) >= 0)
			r = visit(base, data, fault);
	}
	json_decref(names);
	return r < 0 ? r : 0;
}

static bool has_stash(const struct volume *volume, const char *id, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/" PRIVATE_DIR "/%s/logs/refs/stash", id, name);
	return safe_type(volume->contexts_fd, path) != 0;
}

int base_is_used_by(struct volume *volume, const char *name, const char *id, struct fault *fault)
{
	AUTO(json_decref) json_t *manifest = NULL;

	/* A context without its folder may only have been moved, and its stash needs the base. */
	if (context_is_missing(volume, id) && !has_stash(volume, id, name))
		return 0;
	if (manifest_peek(volume, id, &manifest, fault) < 0)
		return fault_wrap(fault, "context \"%s\"", id);
	return json_object_get(json_object_get(manifest, "worktrees"), name) != NULL;
}

int base_users(struct volume *volume, const char *name, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *ids = NULL, *users = json_array();
	int r = users ? list_names(volume, volume->contexts_fd, &ids) : -ENOMEM;

	if (r < 0)
		return fault_set(fault, r, "list the contexts");
	for (size_t i = 0; i < json_array_size(ids); i++) {
		json_t *id = json_array_get(ids, i);

		r = base_is_used_by(volume, name, json_string_value(id), fault);
		if (r < 0)
			return r;
		if (r > 0 && json_array_append(users, id) < 0)
			return fault_set(fault, -ENOMEM, "list the contexts");
	}
	*ret = TAKE(users);
	return 0;
}
