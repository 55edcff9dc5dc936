#include "worktree/checkout/checkout.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/sendfile.h>

#include "base/path.h"
#include "worktree/checkout-script.h"
#include "worktree/checkout/private-copy.h"
#include "worktree/common/refs.h"
#include "worktree/manifest.h"
#include "worktree/objects/verify.h"

#define SPARSE_SIZE_MAX ((size_t)16 << 20)
#define WORKERS_MAX 4

/* Each slice's process reads the whole index, so a very large tree gets workers instead. */
#define SLICES_MAX 8
#define SLICE_PATHS_MIN 200
#define SLICED_PATHS_MAX 500000

DEFINE_AUTO(git_diff, git_diff_free)
DEFINE_AUTO(git_tree_entry, git_tree_entry_free)

/*
 * With workers, git makes every folder before it writes any file. On network storage those would lie idle
 * for so long that the view stops writing them behind.
 */
static int workers_wanted(const struct volume *volume)
{
	return volume->is_local ? WORKERS_MAX : 1;
}

/* 0: one git writes all. On network storage it is the sending that takes the time. */
static int slices_wanted(const struct volume *volume, size_t paths)
{
	if (!volume->is_local || paths < (size_t)2 * SLICE_PATHS_MIN || paths > SLICED_PATHS_MAX)
		return 0;
	return (int)MIN(paths / SLICE_PATHS_MIN, SLICES_MAX);
}

/* Takes over the array of further arguments. NULL without memory. */
static json_t *order_new(const struct worktree *worktree, json_t *more)
{
	AUTO(json_decref) json_t *rest = more;
	AUTO(json_decref)
	json_t *arguments = json_pack("[s, s, s, s, s, s, s, o]", "/bin/bash", "-c", CHECKOUT_SCRIPT,
				      "workfs", worktree->name, worktree->base->git_dir, worktree->admin,
				      json_sprintf("%d", workers_wanted(worktree->base->volume)));

	return json_array_extend(arguments, rest) < 0 ? NULL : json_pack("{s:O}", "arguments", arguments);
}

static bool entry_is_safe(const git_tree_entry *entry)
{
	const char *name = git_tree_entry_name(entry);

	return verify_name(name) && !strchr(name, '/') &&
	       !(git_tree_entry_filemode(entry) == GIT_FILEMODE_LINK && verify_is_gitmodules(name));
}

/* Git's checkout trusts much of what a repository holds. */
// NOLINTNEXTLINE(misc-no-recursion): CHECKOUT_DEPTH_MAX bounds it
static int tree_check(git_repository *repository, const git_oid *id, unsigned depth, size_t *count,
		      struct fault *fault)
{
	AUTO(json_decref) json_t *names = json_object();
	AUTO(git_tree_free) git_tree *tree = NULL;
	int r = git_tree_lookup(&tree, repository, id);

	if (r < 0)
		return git_fault(fault, r, "read tree %s", OID_TEXT(id));
	if (depth > CHECKOUT_DEPTH_MAX)
		return fault_say(fault, -E2BIG, "its folders are more than %d deep", CHECKOUT_DEPTH_MAX);
	for (size_t i = 0; i < git_tree_entrycount(tree); i++) {
		const git_tree_entry *entry = git_tree_entry_byindex(tree, i);
		const char *name = git_tree_entry_name(entry);

		if (!entry_is_safe(entry))
			return fault_say(fault, -EINVAL, "it holds the name \"%.300s\", which is not safe",
					 name);
		if (json_object_get(names, name))
			return fault_say(fault, -EINVAL, "one of its folders holds \"%.300s\" twice", name);
		if (++*count > CHECKOUT_ENTRIES_MAX)
			return fault_say(fault, -E2BIG, "it holds more than %d paths", CHECKOUT_ENTRIES_MAX);
		if (json_object_set_nocheck(names, name, json_true()) < 0)
			return fault_set(fault, -ENOMEM, "list its files");
		if (git_tree_entry_type(entry) == GIT_OBJECT_TREE &&
		    tree_check(repository, git_tree_entry_id(entry), depth + 1, count, fault) < 0)
			return fault->code;
	}
	return 0;
}

static int folders_take(const git_tree *tree, const json_t *folders, json_t *arguments, struct fault *fault)
{
	if (json_array_size(folders) > SPARSE_FOLDERS_MAX)
		return fault_say(fault, -E2BIG, "--sparse may be given %d times", SPARSE_FOLDERS_MAX);
	for (size_t i = 0; i < json_array_size(folders); i++) {
		AUTO(git_tree_entry_free) git_tree_entry *entry = NULL;
		AUTO(free) char *text = NULL;

		if (jsonx_bytes_get(json_array_get(folders, i), &text) < 0 || strchr(text, '\n'))
			return fault_say(fault, -EINVAL, "--sparse must name a folder, without a line break");
		const char *folder = text_after(text, "./") ?: text;

		if (git_tree_entry_bypath(&entry, tree, folder) < 0 ||
		    git_tree_entry_type(entry) == GIT_OBJECT_BLOB) {
			fault_say(fault, -ENOENT, "the commit has no folder \"%.300s\"", text);
			return fault_remedy(fault, "give --sparse a path from the top of the repository");
		}
		if (json_array_append_new(arguments, jsonx_bytes(folder)) < 0)
			return fault_set(fault, -ENOMEM, "list the folders");
	}
	return 0;
}

/* git sparse-checkout keeps its settings in config.worktree, which libgit2 1.5 does not read. */
static bool base_flag(const struct base *base, const char *key, bool otherwise)
{
	static const char *const files[] = { "config.worktree", "config" };

	for (size_t i = 0; i < COUNT_OF(files); i++) {
		AUTO(git_config_free) git_config *config = NULL;
		char path[PATH_MAX];
		int value;

		snprintf(path, sizeof(path), "%s%s", git_repository_commondir(base->repository), files[i]);
		if (git_config_open_ondisk(&config, path) == 0 &&
		    git_config_get_bool(&value, config, key) == 0)
			return value;
	}
	return otherwise;
}

/* Gives the job's git the base's patterns, if those are in use. *ret is then checkout.sh's SPARSE. */
static int patterns_inherit(const struct worktree *worktree, const char **ret, struct fault *fault)
{
	AUTO(free) char *text = NULL;
	size_t size;
	int r = safe_read(worktree->base->git_fd, SPARSE_FILE, SPARSE_SIZE_MAX, &text, &size);

	if (r == -ENOENT || r == -ENOTDIR || !base_flag(worktree->base, "core.sparseCheckout", true))
		return 0;
	if (r < 0)
		return fault_set(fault, r, "read the base's \"" SPARSE_FILE "\"");
	*ret = base_flag(worktree->base, "core.sparseCheckoutCone", false) ? "cone" : "no-cone";
	return safe_write(worktree->private_fd, ADMIN_PATH(worktree, SPARSE_FILE), text, size, fault);
}

/* Copies what the base's source had not committed to where checkout.sh finds it. Returns 1, or 0 if there is
 * none. */
static int patch_hand_over(const struct worktree *worktree, struct fault *fault)
{
	int64_t left = 0;
	AUTO(close) int from_fd = safe_open(worktree->base->git_fd, LEFT_OUT_FILE, &left), to_fd = -1;
	int r = from_fd;

	if (r == -ENOENT)
		return 0;
	if (r >= 0)
		r = to_fd =
			open_beneath(worktree->private_fd, LEFT_OUT_FILE, O_WRONLY | O_CREAT | O_EXCL, 0644);
	while (r >= 0 && left > 0) {
		r = errno_result(sendfile(to_fd, from_fd, NULL, MIN(left, INT_MAX))) ?: -EIO;
		left -= r;
	}
	return r < 0 ? fault_set(fault, r, "copy \"" LEFT_OUT_FILE "\"") : 1;
}

int order_add(const struct worktree *worktree, const json_t *request, const git_oid *commit, json_t **ret,
	      struct fault *fault)
{
	git_repository *repository = worktree->base->repository;
	const json_t *folders = json_object_get(request, "sparse");
	const char *sparse = json_array_size(folders) > 0 ? "folders" : "";
	AUTO(json_decref) json_t *arguments = NULL, *order = NULL;
	AUTO(git_tree_free) git_tree *tree = NULL;
	size_t paths = 0;
	int r = commit_read_tree(repository, *commit, &tree);

	if (r < 0)
		return git_fault(fault, r, "read commit %s", OID_TEXT(commit));
	if (tree_check(repository, git_tree_id(tree), 0, &paths, fault) < 0)
		return fault_wrap(fault, "check out commit %s", OID_TEXT(commit));
	if (!*sparse && patterns_inherit(worktree, &sparse, fault) < 0)
		return fault->code;
	bool carries = json_is_true(json_object_get(request, "carry"));

	r = carries ? patch_hand_over(worktree, fault) : 0;
	if (r < 0)
		return r;
	int slices = *sparse || r > 0 ? 0 : slices_wanted(worktree->base->volume, paths);

	arguments = json_pack("[s, o, s, s]", "add", json_sprintf("%d", slices), sparse,
			      carries ? LEFT_OUT_FILE : "");
	if (folders_take(tree, folders, arguments, fault) < 0)
		return fault->code;
	order = order_new(worktree, TAKE(arguments));
	if (json_object_set(order, "aside", json_object_get(worktree_entry(worktree), MANIFEST_ASIDE)) < 0)
		return fault_set(fault, -ENOMEM, "plan the checkout");
	*ret = TAKE(order);
	return 0;
}

static char *view_path(const struct worktree *worktree, const char *path, char ret[PATH_MAX])
{
	snprintf(ret, PATH_MAX, "%s/" WORKTREES_DIR "/%s/%s", worktree->context->id, worktree->name, path);
	return ret;
}

unsigned worktree_path_denied(const struct worktree *worktree, const struct rules *rules, const char *path)
{
	return rules ? rules_denied(rules, view_path(worktree, path, (char[PATH_MAX]){ 0 })) : 0;
}

/* Git may have to make or remove the folders above a file too. */
static int exempt_add(const struct worktree *worktree, const struct rules *rules, const char *path,
		      json_t *exempt, struct fault *fault)
{
	char full[PATH_MAX], *slash;
	size_t top = strlen(view_path(worktree, "", full));

	view_path(worktree, path, full);
	while (rules && strlen(full) >= top && rules_denied(rules, full) && !json_object_get(exempt, full)) {
		if (json_object_size(exempt) == EXEMPT_PATHS_MAX)
			return fault_say(fault, -E2BIG, "it changes over %d paths that are under file rules",
					 EXEMPT_PATHS_MAX);
		if (json_object_set_new_nocheck(exempt, full, jsonx_bytes(full)) < 0)
			return fault_set(fault, -ENOMEM, "list the changes");
		if ((slash = strrchr(full, '/')))
			*slash = 0;
	}
	return 0;
}

static int changes_read(const struct worktree *worktree, const char *from, const char *to, git_diff **ret,
			struct fault *fault)
{
	git_repository *repository = worktree->base->repository;
	git_diff_options options = { .version = GIT_DIFF_OPTIONS_VERSION,
				     .ignore_submodules = GIT_SUBMODULE_IGNORE_NONE };
	AUTO(git_tree_free) git_tree *old = NULL, *new = NULL;
	int r = commit_read_tree(repository, ref_oid(from), &old)
			?: commit_read_tree(repository, ref_oid(to), &new);

	if (r == 0 && tree_check(repository, git_tree_id(new), 0, &(size_t){ 0 }, fault) < 0)
		return fault_wrap(fault, "check out commit %s", to);
	r = r ?: git_diff_tree_to_tree(ret, repository, old, new, &options);
	return r < 0 ? git_fault(fault, r, "compare commits %s and %s", from, to) : 0;
}

/* Submodules are checked and updated under the job's own config, and so never by a run that has exemptions.
 */
int orders_forward(const struct worktree *worktree, const struct rules *rules, const char *branch,
		   const char *from, const char *to, json_t **ret, struct fault *fault)
{
	AUTO(json_decref) json_t *exempt = json_object(), *paths = json_array(), *orders = json_array();
	AUTO(git_diff_free) git_diff *diff = NULL;
	const char *stages[] = { NULL, "files", NULL }, *key;
	json_t *path;
	int r = 0;

	if (changes_read(worktree, from, to, &diff, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < git_diff_num_deltas(diff); i++) {
		const git_diff_delta *delta = git_diff_get_delta(diff, i);

		if (delta->new_file.mode == GIT_FILEMODE_COMMIT)
			stages[2] = "submodules";
		else if (delta->old_file.mode == GIT_FILEMODE_COMMIT)
			stages[0] = "leaving";
		if (exempt_add(worktree, rules, delta->new_file.path, exempt, fault) < 0)
			return fault->code;
	}
	json_object_foreach (exempt, key, path)
		r |= json_array_append(paths, path);
	if (json_array_size(paths) > 0)
		stages[1] = "files exempt";
	else if (TAKE(stages[2]))
		stages[1] = "files submodules";
	for (size_t i = 0; i < COUNT_OF(stages); i++)
		if (stages[i])
			r |= json_array_append_new(
				orders,
				order_new(worktree, json_pack("[s, o, s, s, s]", "forward",
							      jsonx_bytes(branch), from, to, stages[i])));
	if (r < 0 || json_object_set(json_array_get(orders, stages[0] ? 1 : 0), "exempt", paths) < 0)
		return fault_set(fault, -ENOMEM, "plan the checkout");
	*ret = TAKE(orders);
	return 0;
}
