#include "worktree/checkout/shield.h"

#include <stdio.h>

#include "worktree/checkout/checkout.h"
#include "worktree/checkout/index-file.h"
#include "worktree/checkout/private-copy.h"
#include "worktree/checkout/private-refs.h"
#include "worktree/checkout/split.h"
#include "worktree/common/refs.h"

#define SHIELDED_FORMAT "1"
#define SHIELDED_SIZE_MAX ((size_t)256 << 20)
#define MODULES_DEPTH_MAX 16
#define MODULES_MAX 10000

struct shielding {
	const struct worktree *worktree;
	const struct rules *rules;
	int files_fd, module_count;
	json_t *listed, *shielded; /* their keys are the paths in SHIELDED_FILE, and those that are to be */
};

static void auto_shielding_clear(struct shielding *shielding)
{
	fd_close(&shielding->files_fd);
	json_decref(shielding->listed);
	json_decref(shielding->shielded);
}

/* Returns whether the file may be replaced. */
static bool list_read(struct shielding *shielding)
{
	AUTO(free) char *text = NULL;
	size_t size;

	if (safe_read(shielding->worktree->private_fd, SHIELDED_FILE, SHIELDED_SIZE_MAX, &text, &size) < 0)
		return true;
	for (size_t at = strlen(text) + 1; at < size; at += strlen(text + at) + 1)
		json_object_set_nocheck(shielding->listed, text + at, json_true());
	return strtol(text, NULL, 10) <= strtol(SHIELDED_FORMAT, NULL, 10);
}

static int list_write(const struct worktree *worktree, json_t *paths, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer text = { 0 };
	int r = buffer_append(&text, SHIELDED_FORMAT, sizeof(SHIELDED_FORMAT));
	const char *path;
	json_t *unused;

	if (json_object_size(paths) == 0) {
		safe_unlink(worktree->private_fd, SHIELDED_FILE, 0);
		return 0;
	}
	json_object_foreach (paths, path, unused)
		r = r ?: buffer_append(&text, path, strlen(path) + 1);
	if (r < 0)
		return fault_set(fault, r, "list the files that jobs may not read");
	return safe_write(worktree->private_fd, SHIELDED_FILE, buffer_front(&text), buffer_size(&text),
			  fault);
}

/* Returns whether it has changed the entry. */
static bool entry_follow(struct shielding *shielding, git_index_entry *entry, const char *path)
{
	bool is_denied = worktree_path_denied(shielding->worktree, shielding->rules, path) & DENY_READ;
	uint16_t flags = entry->flags, extended = entry->flags_extended;
	char stored[PATH_MAX];

	if (!is_denied && !json_object_get(shielding->listed, path))
		return false;
	bool exists = split_stored_path(shielding->files_fd, path, stored) == 0 &&
		      safe_type(shielding->files_fd, stored);

	if (is_denied && exists) {
		json_object_set_nocheck(shielding->shielded, path, json_true());
		entry->flags |= GIT_INDEX_ENTRY_VALID;
		entry->flags_extended |= GIT_INDEX_ENTRY_SKIP_WORKTREE;
	} else if (json_object_get(shielding->listed, path)) {
		entry->flags &= ~GIT_INDEX_ENTRY_VALID;
		/* Outside a sparse checkout, one that is missing was not deleted. */
		if (exists || !private_admin_has(shielding->worktree, SPARSE_FILE))
			entry->flags_extended &= ~GIT_INDEX_ENTRY_SKIP_WORKTREE;
	}
	return entry->flags != flags || entry->flags_extended != extended;
}

static bool entries_follow(struct shielding *shielding, git_index *index, const char *prefix)
{
	bool is_changed = false;

	for (size_t i = 0; i < git_index_entrycount(index); i++) {
		git_index_entry *entry = (git_index_entry *)git_index_get_byindex(index, i);
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s%s", prefix, entry->path);
		if (entry->mode != GIT_FILEMODE_COMMIT && git_index_entry_stage(entry) == 0)
			is_changed |= entry_follow(shielding, entry, path);
	}
	return is_changed;
}

/* Finds the index of a submodule whose repository is in the private copy. prefix ends with a slash. */
static bool module_find(const struct shielding *shielding, const char *prefix, char ret[PATH_MAX])
{
	const char *git_dir = shielding->worktree->base->git_dir, *rest;
	AUTO(free) char *link = NULL;
	size_t size;

	if (snprintf(ret, PATH_MAX, "%s" NESTED_GIT_NAME, prefix) >= PATH_MAX ||
	    safe_read(shielding->files_fd, ret, PATH_MAX, &link, &size) < 0 ||
	    !(rest = strstr(link, git_dir)))
		return false;
	rest += strlen(git_dir);
	snprintf(ret, PATH_MAX, "%.*s/index", (int)strcspn(rest + (*rest == '/'), "\n"),
		 rest + (*rest == '/'));
	return *rest == '/';
}

/* The list comes first, so that no crash leaves bits that it lacks. */
static int index_change(struct shielding *shielding, const char *path, const char *prefix,
			struct fault *fault)
{
	AUTO(json_decref) json_t *both = json_copy(shielding->listed);
	AUTO(index_file_close) struct index_file file = { 0 };

	if (index_file_open_at(&file, shielding->worktree, SIDE_PRIVATE, path, fault) < 0)
		return fault->code;
	entries_follow(shielding, file.index, prefix);
	if (json_object_update(both, shielding->shielded) < 0)
		return fault_set(fault, -ENOMEM, "list the files that jobs may not read");
	return list_write(shielding->worktree, both, fault) ?: index_file_commit(&file, fault);
}

/* An index that is as it should be needs no lock, which a running git may hold. */
// NOLINTNEXTLINE(misc-no-recursion): MODULES_DEPTH_MAX bounds it
static int index_follow(struct shielding *shielding, const char *path, const char *prefix, int depth,
			struct fault *fault)
{
	AUTO(git_index_free) git_index *index = NULL;
	int r = index_read_at(shielding->worktree, SIDE_PRIVATE, path, &index, fault);

	if (r < 0)
		return r == -EBADMSG || depth > 0 ? 0 : r;
	if (entries_follow(shielding, index, prefix) && index_change(shielding, path, prefix, fault) < 0)
		return fault->code;
	for (size_t i = 0; depth < MODULES_DEPTH_MAX && i < git_index_entrycount(index); i++) {
		const git_index_entry *entry = git_index_get_byindex(index, i);
		char inner_prefix[PATH_MAX], inner_path[PATH_MAX];

		if (entry->mode != GIT_FILEMODE_COMMIT || ++shielding->module_count > MODULES_MAX)
			continue;
		snprintf(inner_prefix, sizeof(inner_prefix), "%s%s/", prefix, entry->path);
		if (module_find(shielding, inner_prefix, inner_path) &&
		    index_follow(shielding, inner_path, inner_prefix, depth + 1, fault) < 0)
			return fault->code;
	}
	return 0;
}

int shield_follow(const struct worktree *worktree, const struct rules *rules, struct fault *fault)
{
	AUTO(shielding_clear)
	struct shielding shielding = { .worktree = worktree,
				       .rules = rules,
				       .files_fd = worktree_open_files(worktree),
				       .listed = json_object(),
				       .shielded = json_object() };

	if (!shielding.listed || !shielding.shielded)
		return fault_set(fault, -ENOMEM, "list the files that jobs may not read");
	if (shielding.files_fd < 0 || !list_read(&shielding))
		return 0;
	lockfiles_recover(worktree);
	if (index_follow(&shielding, ADMIN_PATH(worktree, "index"), "", 0, fault) < 0)
		return fault->code;
	return json_equal(shielding.listed, shielding.shielded)
		       ? 0
		       : list_write(worktree, shielding.shielded, fault);
}
