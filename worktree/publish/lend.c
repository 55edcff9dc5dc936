#include "worktree/publish/lend.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "fs/volume/storage.h"
#include "worktree/checkout/private-config.h"
#include "worktree/common/modules.h"
#include "worktree/common/refs.h"
#include "worktree/objects/lfs.h"
#include "worktree/publish/submodule.h"

#define TIPS_MAX 2000
#define LINKS_MAX 10000 /* in one repository, besides those that its likeliest tips need */
#define LIKELIEST_TIPS 3
#define LINK_COST ((struct amount){ 256, 3 }) /* with its two folders */

bool lend_spend(struct lending *lending, struct amount cost)
{
	if (cost.bytes > lending->room.bytes || cost.inodes > lending->room.inodes)
		return false;
	lending->room = amount_sub(lending->room, cost);
	return true;
}

void borrower_way(const struct borrower *borrower, int names, char way[PATH_MAX])
{
	size_t size = 0;

	for (const char *at = borrower->path; *at; at++)
		names += *at == '/';
	while (names-- > 0 && size < PATH_MAX - 64)
		size += snprintf(way + size, PATH_MAX - size, "../");
	snprintf(way + size, PATH_MAX - size, BORROWED_LINK);
}

/* Keeps the LFS objects of a git folder in the base for the context, and adds them to a map (lfs_list).
 * It leaves out those of which own_fd, if that is not negative, has a copy. */
static int keep_lfs(const struct lending *lending, int git_fd, int own_fd, json_t *map, struct fault *fault)
{
	AUTO(json_decref) json_t *found = json_object();
	char path[LFS_PATH_SIZE];
	const char *hex;
	json_t *size;

	if (!lending->worktree->context->volume->is_local)
		storage_refresh_path(git_fd, "lfs/objects/");
	if (lfs_list(git_fd, NULL, found, fault) < 0)
		return fault->code;
	if (json_object_size(found) == 0)
		return 0;
	AUTO(close) int fd = safe_make_dir(lending->worktree->admin_fd, LENT_DIR, fault);

	if (fd < 0)
		return fd;
	json_object_foreach (found, hex, size) {
		lfs_path(hex, path);
		int r = own_fd >= 0 && safe_type(own_fd, path) == S_IFREG ? 0
									  : pool_link(git_fd, path, fd, hex);

		if (r < 0 || json_object_set(map, hex, size) < 0)
			return fault_set(fault, r ?: -ENOMEM, "keep LFS object %s", hex);
	}
	return 0;
}

struct choice {
	json_t *pointers; /* from the id of each object's pointer to its hash */
	json_t *chosen, *trees;
};

static int choose_entry(const char *root, const git_tree_entry *entry, void *data)
{
	const struct choice *choice = data;
	const char *id = OID_TEXT(git_tree_entry_id(entry)), *hex = ref_map_get(choice->pointers, id);

	(void)root;
	/* A result of 1 skips a tree that has been read. */
	if (git_tree_entry_type(entry) == GIT_OBJECT_TREE)
		return json_object_get(choice->trees, id)
			       ? 1
			       : json_object_set_new(choice->trees, id, json_null());
	return *hex ? json_object_set_new(choice->chosen, hex, json_null()) : 0;
}

/* Links count toward the quota, so of very many objects it takes first those that a checkout needs. */
static int choose_objects(const struct borrower *borrower, json_t *objects, json_t *chosen)
{
	AUTO(json_decref) json_t *pointers = json_object(), *trees = json_object();
	void *tip = json_object_size(objects) > LINKS_MAX ? json_object_iter(borrower->tips) : NULL;
	const char *hex;
	json_t *size;
	git_oid id;

	json_object_foreach (objects, hex, size)
		if (tip && (lfs_pointer_id(hex, json_integer_value(size), &id) < 0 ||
			    json_object_set_new(pointers, OID_TEXT(&id), json_string(hex)) < 0))
			return -ENOMEM;
	for (int i = 0; tip && i < LIKELIEST_TIPS; i++, tip = json_object_iter_next(borrower->tips, tip)) {
		AUTO(git_tree_free) git_tree *tree = NULL;

		id = ref_oid(json_object_iter_key(tip));
		if (commit_read_tree(borrower->worktree.base->repository, id, &tree) >= 0)
			git_tree_walk(tree, GIT_TREEWALK_PRE, choose_entry,
				      &(struct choice){ pointers, chosen, trees });
	}
	json_object_foreach (objects, hex, size)
		if (json_object_size(chosen) < LINKS_MAX && json_object_set_new(chosen, hex, json_null()) < 0)
			return -ENOMEM;
	return 0;
}

/* What has the name already is the job's own copy, or such a link. */
static int link_object(struct lending *lending, int git_fd, const char *way, const char *hex,
		       struct fault *fault)
{
	char path[LFS_PATH_SIZE], target[PATH_MAX + LFS_PATH_SIZE];

	if (safe_type(git_fd, lfs_path(hex, path)) || !lend_spend(lending, LINK_COST))
		return 0;
	AUTO(close) int fd = safe_make_dir_for(git_fd, path, fault);

	/* A job may have put a file or a link in the place of a folder. */
	if (fd < 0)
		return fd == -ENOTDIR || fd == -ELOOP ? 0 : fd;
	snprintf(target, sizeof(target), "%s/" LENT_DIR "/%s", way, hex);
	return symlinkat(target, fd, hex) < 0 && errno != EEXIST
		       ? fault_set(fault, -errno, "link LFS object %s", hex)
		       : 0;
}

int lend_lfs(struct lending *lending, const struct borrower *borrower, json_t *more, struct fault *fault)
{
	AUTO(json_decref) json_t *objects = more ? json_copy(more) : json_object(), *chosen = json_object();
	char way[PATH_MAX];
	const char *hex;
	json_t *unused;

	if (borrower->lender_fd >= 0 &&
	    keep_lfs(lending, borrower->lender_fd, borrower->worktree.private_fd, objects, fault) < 0)
		return fault->code;
	if (choose_objects(borrower, objects, chosen) < 0)
		return fault_set(fault, -ENOMEM, "list LFS objects");
	borrower_way(borrower, 4, way);
	json_object_foreach (chosen, hex, unused)
		if (link_object(lending, borrower->worktree.private_fd, way, hex, fault) < 0)
			return fault->code;
	if (json_object_size(chosen) == 0 && !safe_type(borrower->lender_fd, "lfs/objects"))
		return 0;
	return private_add_lfs(&borrower->worktree, fault);
}

static int note_store(struct lending *lending, int fd, struct fault *fault)
{
	AUTO(json_decref) json_t *objects = json_object(), *commits = json_object();
	const char *hex;
	json_t *unused;

	if (submodule_pool_store(lending->worktree->base, fd, fault) < 0 ||
	    keep_lfs(lending, fd, -1, objects, fault) < 0 ||
	    (json_object_size(objects) > 0 && submodule_list_store(fd, commits, fault) < 0))
		return fault->code;
	json_object_foreach (commits, hex, unused) {
		json_t *known = json_object_get(lending->stored, hex);

		if ((known ? json_object_update(known, objects)
			   : json_object_set(lending->stored, hex, objects)) < 0)
			return fault_set(fault, -ENOMEM, "list LFS objects");
	}
	return 0;
}

static int note_stores(struct lending *lending, struct fault *fault)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(lending->worktree->base->git_fd, MODULES_DIR);
	struct dirent *entry;

	while (dir && dir_next(dir, &entry) > 0) {
		AUTO(close) int fd = open_beneath(dirfd(dir), entry->d_name, O_RDONLY | O_DIRECTORY, 0);

		if (fd >= 0 && text_equal(strrchr(entry->d_name, '.') ?: "", ".git") &&
		    safe_type(fd, "HEAD") && note_store(lending, fd, fault) < 0)
			return fault_wrap(fault, "read \"" MODULES_DIR "/%s\"", entry->d_name);
	}
	return 0;
}

int lend_stores(struct worktree *worktree, struct fault *fault)
{
	AUTO(json_decref) json_t *stored = json_object();

	return note_stores(&(struct lending){ .worktree = worktree, .stored = stored }, fault);
}

int lend_as_to(const struct worktree *worktree, const char *other_id, struct fault *fault)
{
	char path[PATH_MAX];
	struct dirent *entry;

	snprintf(path, sizeof(path), "worktrees/" ADMIN_PREFIX "%s/" LENT_DIR, other_id);
	AUTO(closedir) DIR *dir = dir_open_beneath(worktree->base->git_fd, path);
	AUTO(close) int fd = dir ? safe_make_dir(worktree->admin_fd, LENT_DIR, fault) : -1;
	int r = dir ? fd : 0;

	while (dir && r >= 0 && (r = dir_next(dir, &entry)) > 0)
		if (strlen(entry->d_name) == LFS_HEX_SIZE)
			r = pool_link(dirfd(dir), entry->d_name, fd, entry->d_name);
	return r < 0 ? fault_set(fault, r, "keep the LFS objects that it borrows") : 0;
}

static void add_tip(json_t *tips, const char *value)
{
	if (ref_is_direct(value) && json_object_size(tips) < TIPS_MAX)
		json_object_set_new(tips, value, json_null());
}

/* Refs that can't be read are for a repair to tell of. */
static void list_tips(const struct worktree *worktree, json_t *tips)
{
	static const char *const kinds[] = { "refs/heads/", "refs/remotes/", "refs/tags/" };
	AUTO(refs_clear) struct refs own = { .fd = worktree->private_fd };
	AUTO(refs_clear) struct refs base = { .fd = worktree->base->git_fd };
	AUTO(json_decref) json_t *all = json_object();
	char last[REF_VALUE_SIZE], value[REF_VALUE_SIZE];
	struct fault ignored;
	const char *name;
	json_t *entry;

	if (refs_resolve(&own, ADMIN_PATH(worktree, "HEAD"), last, value, &ignored) >= 0)
		add_tip(tips, value);
	if (refs_get(&base, worktree->branch, value, &ignored) >= 0)
		add_tip(tips, value);
	if (refs_get(&own, worktree->branch, value, &ignored) >= 0)
		add_tip(tips, value);
	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		refs_list(&own, kinds[i], all, &ignored);
	json_object_foreach (all, name, entry)
		add_tip(tips, json_string_value(entry));
}

/* It is the one path that depends on whether the base is bare, which an import may change. */
static int write_link(const struct worktree *worktree, struct fault *fault)
{
	char target[PATH_MAX], old[PATH_MAX] = "";

	snprintf(target, sizeof(target), "%s../" BORROWED_DIR "/%s",
		 strchr(worktree->base->git_dir + sizeof(REPOS_DIR), '/') ? "../" : "", worktree->name);
	if (readlinkat(worktree->private_fd, BORROWED_LINK, old, sizeof(old) - 1) > 0 &&
	    !text_equal(old, target))
		unlinkat(worktree->private_fd, BORROWED_LINK, 0);
	return symlinkat(target, worktree->private_fd, BORROWED_LINK) < 0 && errno != EEXIST
		       ? fault_set(fault, -errno, "make the link \"" BORROWED_LINK "\"")
		       : 0;
}

/*
 * Without FUSE, a sandbox that was built ahead has no mount for a folder that is newer. A new generation of
 * the manifest has it replaced.
 */
static int record(struct worktree *worktree, bool has_pool, struct fault *fault)
{
	bool has_lent = safe_type(worktree->admin_fd, LENT_DIR);
	AUTO(free) char *old = NULL;
	char text[32];
	size_t size;

	snprintf(text, sizeof(text), "1%s%s\n", has_pool ? " pool" : "", has_lent ? " lent" : "");
	if ((has_pool || has_lent) && write_link(worktree, fault) < 0)
		return fault->code;
	if (safe_read(worktree->records_fd, LENT_RECORD, sizeof(text), &old, &size) >= 0 &&
	    text_equal(old, text))
		return 0;
	if ((has_pool || has_lent) && worktree_is(worktree, "ready") &&
	    worktree_set_state(worktree, "ready", fault) < 0)
		return fault->code;
	return safe_printf(worktree->records_fd, LENT_RECORD, fault, "%s", text);
}

static int lend(struct lending *lending, struct borrower *top, struct fault *fault)
{
	struct worktree *worktree = lending->worktree;
	AUTO(charges_clear) struct charges charges = { 0 };
	int git_fd = worktree->base->git_fd;
	bool has_modules = safe_type(git_fd, MODULES_NAME) || safe_type(git_fd, MODULES_DIR);

	if (private_add_tree_hooks(worktree, fault) < 0)
		return fault->code;
	if (!has_modules && !safe_type(git_fd, "lfs") && !safe_type(worktree->admin_fd, LENT_DIR))
		return record(worktree, false, fault);
	if (charges_open(&charges, worktree, fault) < 0)
		return fault->code;
	lending->room = charges_room(&charges);
	list_tips(worktree, top->tips);
	top->url = private_origin_url(worktree);
	if (lend_lfs(lending, top, NULL, fault) < 0 || note_stores(lending, fault) < 0 ||
	    pool_open(worktree->base, &lending->pool, fault) < 0 || lend_modules(lending, top, fault) < 0)
		return fault->code;
	if (lending->module_count > 0 &&
	    safe_write(worktree->admin_fd, LENT_DIR "/" CLONES_CONFIG, buffer_front(&lending->clones),
		       buffer_size(&lending->clones), fault) < 0)
		return fault->code;
	return record(worktree, safe_type(git_fd, POOL_DIR), fault);
}

int lend_all(struct worktree *worktree, struct fault *fault)
{
	AUTO(json_decref) json_t *stored = json_object(), *tips = json_object();
	struct lending lending = { .worktree = worktree, .pool = POOL_NONE, .stored = stored };
	struct borrower top = { .worktree = *worktree,
				.path = "",
				.lender_fd = worktree->base->git_fd,
				.lender_path = "",
				.tips = tips };
	int r = lend(&lending, &top, fault);

	free(top.url);
	buffer_clear(&lending.clones);
	auto_pool_close(&lending.pool);
	return r < 0 ? fault_wrap(fault, "lend it the LFS objects and submodules") : 0;
}
