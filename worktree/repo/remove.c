/* repo.remove: once nothing would be lost, one rename takes the base out of sight. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "base/jsonx.h"
#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/common/admin.h"
#include "worktree/common/refs.h"
#include "worktree/objects/walk.h"
#include "worktree/repo/folder.h"

DEFINE_AUTO(git_status_list, git_status_list_free)

/* Each is {commit in hex: the name of a ref}. */
struct tips {
	git_repository *repository;
	json_t *fetched, *own;
};

static int check_unused(const struct git_call *call, struct fault *fault)
{
	AUTO(json_decref) json_t *users = NULL;
	const char *first;

	if (base_users(call->volume, call->name, &users, fault) < 0)
		return fault->code;
	first = json_string_value(json_array_get(users, 0));
	if (!first)
		return 0;
	if (json_array_size(users) == 1)
		fault_say(fault, -EBUSY, "context \"%s\" has a worktree of it", first);
	else
		fault_say(fault, -EBUSY, "context \"%s\" and %zu more have worktrees of it", first,
			  json_array_size(users) - 1);
	return fault_remedy(fault, "first run: workfs worktree remove %s %s", first, call->name);
}

/* No context uses the base, so what is left of its pins keeps nobody's work. */
static bool is_pin(const char *name)
{
	const char *inside = path_beneath(name, "refs/workfs/contexts");
	const char *rest = inside ? strchr(inside, '/') : NULL;

	return (rest && !strcmp(rest, "/pins")) || path_beneath(name, HELD_DIR);
}

static int note_tip(const char *name, void *data)
{
	struct tips *tips = data;
	AUTO(git_reference_free) git_reference *reference = NULL;
	AUTO(git_object_free) git_object *commit = NULL;
	int r = is_pin(name) ? GIT_ENOTFOUND : git_reference_lookup(&reference, tips->repository, name);

	if (r >= 0)
		r = git_reference_peel(&commit, reference, GIT_OBJECT_COMMIT);
	/* It dangles, or names a tree or a blob. */
	if (r == GIT_ENOTFOUND || r == GIT_EPEEL || r == GIT_EINVALIDSPEC)
		return 0;
	if (r < 0)
		return r;
	r = json_object_set_new(path_beneath(name, "refs/remotes") ? tips->fetched : tips->own,
				git_oid_tostr_s(git_object_id(commit)), jsonx_string(name));
	if (r < 0)
		git_error_set_oom();
	return r;
}

static int check_commits(const struct base *base, struct fault *fault)
{
	AUTO(json_decref) json_t *fetched = json_object(), *own = json_object();
	struct tips tips = { base->repository, fetched, own };
	int r = note_tip("HEAD", &tips);

	if (r >= 0)
		r = git_reference_foreach_name(base->repository, note_tip, &tips);
	if (r < 0)
		return git_fault(fault, r, "read its refs");
	if (commits_remove_reachable(base->repository, fetched, own, fault) < 0)
		return fault->code;
	if (json_object_size(own) == 0)
		return 0;
	return fault_say(fault, -ENOTEMPTY, "%.300s%s commits that no remote-tracking branch has",
			 json_string_value(json_object_iter_value(json_object_iter(own))),
			 json_object_size(own) > 1 ? " and other refs have" : " has");
}

static int check_files(const struct base *base, struct fault *fault)
{
	AUTO(git_status_list_free) git_status_list *changes = NULL;
	AUTO(git_index_free) git_index *index = NULL;
	git_status_options options;
	int r;

	if (git_repository_is_bare(base->repository))
		return 0;
	git_status_options_init(&options, GIT_STATUS_OPTIONS_VERSION);
	options.flags = GIT_STATUS_OPT_INCLUDE_UNTRACKED | GIT_STATUS_OPT_INCLUDE_IGNORED;
	r = git_repository_index(&index, base->repository)
		    ?: git_status_list_new(&changes, base->repository, &options);
	if (r < 0)
		return git_fault(fault, r, "look for changes in its checkout");
	for (size_t i = 0; i < git_status_list_entrycount(changes); i++) {
		const git_status_entry *entry = git_status_byindex(changes, i);
		const char *path = (entry->index_to_workdir ?: entry->head_to_index)->new_file.path;
		const git_index_entry *listed = git_index_get_bypath(index, path, 0);

		/* libgit2 takes what a sparse checkout leaves out for deleted. */
		if (entry->status != GIT_STATUS_WT_DELETED || !listed ||
		    !(listed->flags_extended & GIT_INDEX_ENTRY_SKIP_WORKTREE))
			return fault_say(fault, -ENOTEMPTY, "its checkout has %s, such as \"%.300s\"",
					 entry->status == GIT_STATUS_IGNORED ? "ignored files"
									     : "uncommitted changes",
					 path);
	}
	return 0;
}

/* Its refs say nothing about whether a remote has any of these. */
static int check_stores(const struct base *base, struct fault *fault)
{
	static const struct {
		const char *path, *what;
	} stores[] = { { "lfs/objects", "LFS objects" },
		       { "modules", "the repositories of submodules" },
		       { MODULES_DIR, "published commits of submodules" } };

	for (size_t i = 0; i < COUNT_OF(stores); i++)
		if (safe_has_entries(base->git_fd, stores[i].path, NULL))
			return fault_say(fault, -ENOTEMPTY,
					 "\"%s/%s\" holds %s, which may exist nowhere else", base->git_dir,
					 stores[i].path, stores[i].what);
	return 0;
}

/* A worktree that someone added with git has its HEAD and its index here. */
static int check_worktrees(const struct base *base, struct fault *fault)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(base->git_fd, "worktrees");
	struct dirent *entry;

	while (dir && dir_next(dir, &entry) > 0)
		if (!text_after(entry->d_name, ADMIN_PREFIX))
			return fault_say(fault, -ENOTEMPTY, "it has the git worktree \"%s\"", entry->d_name);
	return 0;
}

/* Returns the in-use lock, held exclusively, unless something would be lost. */
static int lock_if_expendable(const struct git_call *call, struct fault *fault)
{
	AUTO(base_close) struct base *base = NULL;
	int r;

	if (call->force)
		return base_lock(call->volume, call->name, BASE_USE_LOCK, LOCK_EX, fault);
	if (base_open(call->volume, call->name, &base, fault) < 0)
		return fault_remedy(fault, "to remove it unchecked, use --force");
	r = storage_flock(call->volume, base->use_fd, LOCK_EX);
	if (r < 0)
		return fault_set(fault, r, "lock it");
	if (check_commits(base, fault) < 0 || check_stores(base, fault) < 0 || check_files(base, fault) < 0 ||
	    check_worktrees(base, fault) < 0)
		return fault_remedy(fault, "push or save that work first, or drop it with --force");
	return fd_take(&base->use_fd);
}

static int detach(const struct git_call *call, const struct repo_edit *edit, struct fault *fault)
{
	AUTO(close)
	int folder_fd = base_open_folder(call->volume, call->name, fault), use_fd = -1;
	char lock_name[NAME_MAX + 1];

	if (folder_fd < 0 || check_unused(call, fault) < 0)
		return fault->code;
	use_fd = lock_if_expendable(call, fault);
	/* A worktree may have been on its way in. */
	if (use_fd < 0 || check_unused(call, fault) < 0 ||
	    repo_edit_move(edit, call->volume, call->name, false, fault) < 0)
		return fault->code;
	snprintf(lock_name, sizeof(lock_name), "%s." BASE_USE_LOCK, call->name);
	unlinkat(edit->dir_fd, lock_name, 0);
	return 0;
}

int repo_remove(const struct git_call *call, json_t **ret, struct fault *fault)
{
	AUTO(repo_edit_end) struct repo_edit edit = REPO_EDIT_NONE;

	if (repo_edit_begin(call->volume, call->name, &edit, fault) < 0 || detach(call, &edit, fault) < 0)
		return fault_wrap(fault, "remove repository \"%s\"", call->name);
	*ret = json_pack("{s:s, s:b}", "name", call->name, "removed", true);
	return *ret ? 0 : fault_set(fault, -ENOMEM, "describe the removal");
}
