/* One submodule of a base. Its name and URL come from a committed file, and so from anyone. */
#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "worktree/common/modules.h"
#include "worktree/common/refs.h"
#include "worktree/common/scrub.h"
#include "worktree/common/url.h"
#include "worktree/repo/contents.h"
#include "worktree/repo/folder.h"
#include "worktree/repo/survey.h"

/* Then a commit that a tip has named. Contexts borrow it, whatever becomes of the submodule's branches. */
#define WANTED_PREFIX "refs/workfs/wanted/"
#define NAME_SIZE_MAX 1024

/* Its folder must lie in "modules", and not inside another submodule's, where it could become a hook. */
static int find_git_dir(const struct holder *parent, const char *name, char path[PATH_MAX],
			struct fault *fault)
{
	size_t size = snprintf(path, PATH_MAX, "%s/" MODULES_NAME, parent->source->git_dir);
	char head[PATH_MAX + 8];

	if (strlen(name) > NAME_SIZE_MAX || size + strlen(name) + 2 > PATH_MAX)
		return fault_say(fault, -ENAMETOOLONG, "its name is too long");
	for (const char *part = name;; part++) {
		size_t length = strcspn(part, "/");

		snprintf(head, sizeof(head), "%s/HEAD", path);
		if (length == 0 || (length <= 2 && strspn(part, ".") == length) || strchr(name, '\\') ||
		    (length == 4 && text_after(part, "HEAD")) || access(head, F_OK) == 0)
			return fault_say(fault, -EINVAL, "its name would put it outside its own folder");
		size += snprintf(path + size, PATH_MAX - size, "/%.*s", (int)length, part);
		part += length;
		if (!*part)
			return 0;
	}
}

/* A folder's relative submodules lie beside it, or else beside its own remote. */
static char *find_url(const struct source *parent, const char *url, bool *ret_may_be_local)
{
	bool is_relative = text_after(url, "./") || text_after(url, "../");
	AUTO(free) char *near = is_relative ? url_resolve(parent->folder ?: parent->url, url) : strdup(url);
	AUTO(free)
	char *origin = parent->folder ? repo_setting(parent->repository, "remote.origin.url") : NULL;

	*ret_may_be_local = parent->folder;
	if (is_relative && origin && !parent->is_job_writable && (!near || access(near, F_OK) < 0))
		return url_resolve(origin, url);
	return TAKE(near);
}

/* *ret_url is for its config, and *ret_from is where to fetch from now. Both are the caller's in any case. */
static int choose_source(const struct holder *parent, const char *name, const json_t *module, char **ret_url,
			 char **ret_from, struct fault *fault)
{
	char key[NAME_SIZE_MAX + 32];
	bool may_be_local, is_chosen;

	snprintf(key, sizeof(key), "submodule.%s.url", name);
	*ret_url = repo_setting(parent->repository, key);
	is_chosen = may_be_local = *ret_url;
	if (!is_chosen)
		*ret_url = find_url(parent->source, ref_map_get(module, "url"), &may_be_local);
	*ret_from = folder_find_module(parent->source, name, ref_map_get(module, "path"));
	if (*ret_from && (!*ret_url || source_check(*ret_url, fault) < 0 ||
			  (!is_chosen && parent->source->is_job_writable))) {
		free(*ret_url);
		*ret_url = strdup(*ret_from);
	}
	if (!*ret_url || source_check(*ret_url, fault) < 0)
		return fault_say(fault, -EINVAL, "it has no URL that can be used");
	if (*ret_from)
		return 0;
	if (!is_chosen && parent->source->is_job_writable)
		fault_say(fault, -EPERM, "the source lacks it, and a job may have written its URL");
	else if (!is_chosen && json_is_true(json_object_get(module, "is_of_side_branch")))
		fault_say(fault, -EPERM, "only a side branch names it, which a job may have pushed");
	else if (!may_be_local && source_path(*ret_url))
		fault_say(fault, -EPERM, "a remote repository may not name a folder of this machine");
	else
		return (*ret_from = strdup(*ret_url)) ? 0 : fault_set(fault, -ENOMEM, "read its URL");
	return fault_remedy(fault,
			    "to allow it, set submodule.NAME.url in the config of the repository above");
}

static bool has_commit(git_repository *repository, const char *hex)
{
	AUTO(git_commit_free) git_commit *commit = NULL;
	git_oid id = ref_oid(hex);

	return git_commit_lookup(&commit, repository, &id) == 0;
}

/* The branches first, which is all that some servers give. One unknown commit would fail a fetch of several.
 */
static int fetch_commits(const struct holder *holder, json_t *commits, bool is_shallow, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer lines = { 0 };
	bool has_branches = is_shallow;
	const char *hex;
	json_t *unused;
	int result = 0;

	json_object_foreach (commits, hex, unused) {
		AUTO(git_reference_free) git_reference *kept = NULL;
		git_oid id = ref_oid(hex);
		char name[128];

		if (!has_branches && !has_commit(holder->repository, hex)) {
			has_branches = true;
			if (lines_add(&lines, "+refs/heads/*:refs/remotes/" DEFAULT_REMOTE "/*", fault) < 0 ||
			    source_fetch(holder->source, &lines, NULL, NULL, fault) < 0)
				return fault->code;
		}
		buffer_clear(&lines);
		if (!has_commit(holder->repository, hex) &&
		    (lines_add(&lines, hex, fault) < 0 ||
		     source_fetch(holder->source, &lines, "--no-tags", is_shallow ? "--depth=1" : NULL,
				  fault) < 0)) {
			result = fault_wrap(fault, "fetch commit %.12s", hex);
			continue;
		}
		snprintf(name, sizeof(name), WANTED_PREFIX "%s", hex);
		int r = has_commit(holder->repository, hex)
				? git_reference_create(&kept, holder->repository, name, &id, false, NULL)
				: GIT_ENOTFOUND;

		if (r < 0 && r != GIT_EEXISTS)
			result = git_fault(fault, r, "keep commit %.12s", hex);
		else if (json_object_set_new(holder->tips, hex, json_null()) < 0)
			return fault_set(fault, -ENOMEM, "list its commits");
	}
	return result;
}

/* The URL of one that we made follows its parent's. A password that it inherits from there is not stored. */
static int open_repository(const char *path, bool is_new, const char *url, git_repository **ret,
			   struct fault *fault)
{
	AUTO(free) char *shown = source_path(url) || text_after(url, "ssh://") ? strdup(url) : scrub_url(url);
	AUTO(git_config_free) git_config *config = NULL;
	int is_ours = is_new;
	int r = is_new ? git_repository_init(ret, path, true) : git_repository_open_bare(ret, path);

	if (r >= 0)
		r = git_repository_config(&config, *ret);
	if (r >= 0 && is_new)
		r = git_config_set_bool(config, "core.bare", false)
			?: git_config_set_bool(config, "workfs.followsParent", true)
			?: git_config_set_string(config, "remote." DEFAULT_REMOTE ".fetch", "+refs/heads/*:refs/remotes/" DEFAULT_REMOTE "/*");
	if (r >= 0 && shown &&
	    (is_new || git_config_get_bool(&is_ours, config, "workfs.followsParent") == 0) && is_ours)
		r = git_config_set_string(config, "remote." DEFAULT_REMOTE ".url", shown);
	return r < 0 ? git_fault(fault, r, "open its repository") : 0;
}

/* Returns how many of its commits it has. If it lacks some, trouble says why. */
static int fill(const struct holder *parent, const json_t *module, const char *git_dir, bool is_new,
		const char *const urls[2], struct fault *trouble)
{
	AUTO(git_repository_free) git_repository *repository = NULL;
	AUTO(source_close)
	struct source source = { .runner = parent->source->runner,
				 .git_dir = git_dir,
				 .remote = DEFAULT_REMOTE };
	AUTO(json_decref) json_t *tips = json_object();
	AUTO(free) char *configured = NULL;
	char path[PATH_MAX];
	struct fault fault;

	snprintf(path, sizeof(path), "%s/%s", parent->path, ref_map_get(module, "path"));
	if (open_repository(git_dir, is_new, urls[0], &repository, trouble) < 0)
		return 0;
	configured = repo_setting(repository, "remote." DEFAULT_REMOTE ".url");
	if (source_open(&source, urls[1], configured, trouble) < 0)
		return 0;
	source.is_job_writable |= parent->source->is_job_writable;
	folder_find_files(parent->source, ref_map_get(module, "path"), &source);
	folder_warn_left_out(&source, path);
	struct holder holder = { &source,           repository,           tips,         NULL, path,
				 parent->level + 1, parent->module_count, parent->bring };

	trouble->code = fetch_commits(
		&holder, json_object_get(module, "commits"),
		git_repository_is_shallow(is_new ? parent->repository : repository) == 1, trouble);
	if (json_object_size(tips) == 0)
		return 0;
	git_oid first = ref_oid(json_object_iter_key(json_object_iter(tips)));
	int r = is_new ? git_repository_set_head_detached(repository, &first) : 0;

	if (r < 0 ? git_fault(&fault, r, "set its HEAD") : holder.bring(&holder, &fault) < 0)
		*trouble = fault;
	return (int)json_object_size(tips);
}

/*
 * A new one is made in the scratch folder, and kept only if it has a commit that was asked for: to name a URL
 * must not be enough to have a private repository fetched to where jobs can read it.
 */
int submodule_bring(const struct holder *parent, const char *name, const json_t *module, struct fault *fault)
{
	AUTO(free) char *url = NULL, *from = NULL;
	AUTO(close) int top_fd = -1, dir_fd = -1;
	char git_dir[PATH_MAX], draft[PATH_MAX];

	if (parent->level == SUBMODULE_DEPTH_MAX || ++*parent->module_count > SUBMODULES_MAX)
		return fault_say(fault, -E2BIG, "a base can have %d submodules, %d deep", SUBMODULES_MAX,
				 SUBMODULE_DEPTH_MAX);
	if (find_git_dir(parent, name, git_dir, fault) < 0 ||
	    choose_source(parent, name, module, &url, &from, fault) < 0 || !url)
		return fault->code;
	bool is_new = access(git_dir, F_OK) < 0;

	if (fill(parent, module, is_new ? runner_name(parent->source->runner, draft) : git_dir, is_new,
		 (const char *[]){ url, from }, fault) == 0 ||
	    !is_new)
		return fault->code;
	top_fd = errno_result(open(parent->source->git_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	dir_fd =
		top_fd < 0 ? top_fd : safe_make_parent(top_fd, git_dir + strlen(parent->source->git_dir) + 1);
	if (dir_fd < 0 || repo_flush(draft, fault) < 0)
		return dir_fd < 0 ? fault_set(fault, dir_fd, "make its folder") : fault->code;
	if (rename(draft, git_dir) < 0 || dir_sync(dir_fd) < 0)
		return fault_set(fault, -errno, "move it into place");
	return fault->code;
}
