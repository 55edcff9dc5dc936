/* The submodules of lend.h. Any context may have written a .gitmodules, and a job the repository that it
 * names. */
#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "worktree/checkout/private-config.h"
#include "worktree/common/modules.h"
#include "worktree/common/ref-store.h"
#include "worktree/common/scrub.h"
#include "worktree/common/shallow.h"
#include "worktree/common/url.h"
#include "worktree/objects/objects.h"
#include "worktree/objects/walk.h"
#include "worktree/publish/lend.h"
#include "worktree/publish/submodule.h"

#define GITMODULES_MAX ((size_t)1 << 20)
#define MODULE_PATH_MAX 2048 /* of its repository, from the private copy */
#define MODULES_MAX 1000     /* of one worktree, at all depths */
#define LISTED_MAX 1000      /* in one .gitmodules */
#define REF_LINE_BYTES 96
#define REPOSITORY_COST ((struct amount){ 32768, 16 })
#define BORROWED_REFS "refs/borrowed/"
#define DRAFT "module-draft" /* in the records */

/* Git's own rule, and no name that would make two paths of one folder. */
static bool is_module_name(const char *name)
{
	for (const char *at = name;; at++) {
		size_t size = strcspn(at, "/");

		if (strspn(at, ".") >= size && size <= 2)
			return false;
		if (size > NAME_MAX || !*(at += size))
			return size <= NAME_MAX && !strpbrk(name, "\\\n") && !strstr(name, NESTED_GIT_NAME);
	}
}

/* Fills {NAME: {"path", "url"}}. */
static int note_setting(const git_config_entry *entry, void *listed)
{
	const char *name = text_after(entry->name, "submodule."), *key = name ? strrchr(name, '.') : NULL;

	if (!key || !entry->value || (!text_equal(key, ".path") && !text_equal(key, ".url")))
		return 0;
	if (!json_object_getn(listed, name, key - name) && json_object_size(listed) < LISTED_MAX)
		json_object_setn_new_nocheck(listed, name, key - name, json_object());
	json_object_set_new(json_object_getn(listed, name, key - name), key + 1,
			    json_string_nocheck(entry->value));
	return 0;
}

/* What a tree's .gitmodules lists, borrowed from a cache. One that can't be read lists nothing. */
static json_t *read_gitmodules(const struct worktree *worktree, const git_tree *tree, json_t *cache)
{
	const git_tree_entry *entry = git_tree_entry_byname(tree, ".gitmodules");
	AUTO(git_config_free) git_config *config = NULL;
	AUTO(git_blob_free) git_blob *blob = NULL;
	struct fault ignored;

	if (!entry)
		return NULL;
	const char *hex = OID_TEXT(git_tree_entry_id(entry));

	if (json_object_get(cache, hex) || json_object_set_new(cache, hex, json_object()) < 0 ||
	    git_blob_lookup(&blob, worktree->base->repository, git_tree_entry_id(entry)) < 0 ||
	    (size_t)git_blob_rawsize(blob) > GITMODULES_MAX)
		return json_object_get(cache, hex);
	AUTO(free) char *text = strndup(git_blob_rawcontent(blob), git_blob_rawsize(blob));

	if (text && private_parse_config(worktree, text, &config, &ignored) >= 0)
		git_config_foreach(config, note_setting, json_object_get(cache, hex));
	return json_object_get(cache, hex);
}

/* Adds to {NAME: {"url", "commits": {COMMIT: null}}} the submodules of one commit. */
static void note_tip(const struct worktree *worktree, const char *hex, json_t *cache, json_t *modules)
{
	AUTO(git_tree_free) git_tree *tree = NULL;
	const char *name;
	json_t *listed, *settings;

	if (commit_read_tree(worktree->base->repository, ref_oid(hex), &tree) < 0)
		return;
	listed = read_gitmodules(worktree, tree, cache);
	json_object_foreach (listed, name, settings) {
		git_tree_entry *entry = NULL;

		if (!is_module_name(name) ||
		    git_tree_entry_bypath(&entry, tree, ref_map_get(settings, "path")) < 0)
			continue;
		if (!json_object_get(modules, name) && json_object_size(modules) < LISTED_MAX)
			json_object_set_new_nocheck(modules, name,
						    json_pack("{s:O*, s:{}}", "url",
							      json_object_get(settings, "url"), "commits"));
		if (git_tree_entry_type(entry) == GIT_OBJECT_COMMIT)
			json_object_set_new(json_object_get(json_object_get(modules, name), "commits"),
					    OID_TEXT(git_tree_entry_id(entry)), json_null());
		git_tree_entry_free(entry);
	}
}

static char *resolve_url(const char *above, const char *url)
{
	if (above && (text_after(url, "../") || text_after(url, "./")))
		return url_resolve(above, url);
	return *url ? scrub_url(url) : NULL;
}

/* Lists a lender's refs and pools its objects, in that order, since a fetch may be adding to both. */
static int take_lender(struct lending *lending, int fd, json_t *refs, struct fault *fault)
{
	static const char *const kinds[] = { "refs/heads/", "refs/remotes/", "refs/tags/" };
	AUTO(refs_clear) struct refs store = { .fd = fd };

	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		if (refs_list(&store, kinds[i], refs, fault) < 0)
			return fault->code;
	if (pool_add(lending->worktree->base, fd, fault) < 0)
		return fault->code;
	return pool_open(lending->worktree->base, &lending->pool, fault);
}

static void drop_unpooled(const struct base *pool, json_t *map)
{
	const char *key;
	json_t *value;
	void *next;

	json_object_foreach_safe (map, next, key, value)
		if (!pool_has(pool, json_string_value(value) ?: key))
			json_object_del(map, key);
}

/* HEAD comes last, since by that a later call knows that the repository is whole. */
static int create(const struct lending *lending, const struct borrower *module, json_t *refs,
		  const char *origin_head, struct fault *fault)
{
	const struct base *base = lending->worktree->base;
	int fd = module->worktree.private_fd;
	AUTO(close) int refs_fd = safe_make_dir(fd, "refs/heads", fault);
	AUTO(buffer_clear) struct buffer text = { 0 };
	char lender[2 * PATH_MAX];

	snprintf(lender, sizeof(lender), "%s/%s/%s", base->volume->path, base->git_dir, module->lender_path);
	if (refs_fd < 0 ||
	    private_write_module_config(&module->worktree, module->lender_fd < 0 ? NULL : lender, module->url,
					fault) < 0)
		return fault->code;
	if (ref_map_format(refs, &text) < 0)
		return fault_set(fault, -ENOMEM, "list its refs");
	if (safe_write(fd, "packed-refs", buffer_front(&text), buffer_size(&text), fault) < 0 ||
	    (text_after(origin_head, "ref: ") && json_object_get(refs, origin_head + strlen("ref: ")) &&
	     safe_printf(fd, "refs/remotes/origin/HEAD", fault, "%s\n", origin_head) < 0))
		return fault->code;
	return safe_printf(fd, "HEAD", fault, "%s\n", json_object_iter_key(json_object_iter(module->tips)));
}

/* As a fetch would, but that it takes no ref back: the job may have fetched or pushed since the base did. */
static int update_refs(const struct borrower *module, json_t *refs, struct fault *fault)
{
	AUTO(ref_store_clear) struct ref_store store = ref_store_of(&module->worktree, SIDE_PRIVATE);
	AUTO(json_decref) json_t *own = json_object(), *added = json_object();
	const char *name;
	json_t *entry;

	if (refs_list(&store.refs, "refs/", own, fault) < 0)
		return fault->code;
	json_object_foreach (refs, name, entry) {
		const char *old = ref_map_get(own, name), *value = json_string_value(entry);
		int r = 0;

		if (!*old && !text_after(name, "refs/heads/"))
			r = ref_map_set(added, name, value, fault);
		else if (text_after(name, "refs/remotes/") && !text_equal(old, value) &&
			 (r = commit_reaches(module->worktree.base, value, old, fault)) > 0)
			r = ref_store_swap(&store, name, old, value, fault);
		if (r < 0 && r != -EAGAIN)
			return r;
	}
	return json_object_size(added) > 0 ? ref_store_create_packed(&store, added, fault) : 0;
}

static int write_alternates(const struct borrower *module, struct fault *fault)
{
	AUTO(free)
	char *old = NULL, *for_lfs = alternates_for_lfs(NULL, module->worktree.name, POOL_DIR "/objects");
	char way[PATH_MAX];
	size_t size = 0;

	if (!for_lfs)
		return fault_set(fault, -ENOMEM, "write \"" ALTERNATES_FILE "\"");
	borrower_way(module, 1, way);
	safe_read(module->worktree.private_fd, ALTERNATES_FILE, GITMODULES_MAX, &old, &size);
	if (old && strstr(old, way))
		return 0;
	return safe_printf(module->worktree.private_fd, ALTERNATES_FILE, fault,
			   "%s/" POOL_DIR "/objects\n%s%s", way, for_lfs, old ?: "");
}

/* Takes out of a map whose keys are commits those that no tip leads to. */
static int keep_reachable(const struct base *pool, json_t *tips, json_t *map, struct fault *fault)
{
	AUTO(json_decref) json_t *others = json_copy(map);
	const char *hex;
	json_t *unused;

	if (commits_remove_reachable(pool->repository, tips, others, fault) < 0)
		return fault->code;
	json_object_foreach (others, hex, unused)
		json_object_del(map, hex);
	return 0;
}

/* Where the job has fetched a commit itself, its own "shallow" is right about it. */
static int copy_shallow(const struct borrower *module, json_t *tips, struct fault *fault)
{
	AUTO(objects_clear) struct objects objects = OBJECTS_OF(module->worktree.private_fd);
	AUTO(json_decref) json_t *shallow = json_object();
	const struct base *pool = module->worktree.base;
	const char *hex;
	json_t *unused;
	void *next;

	if (shallow_read(pool->git_fd, shallow, fault) < 0 || keep_reachable(pool, tips, shallow, fault) < 0)
		return fault->code;
	json_object_foreach_safe (shallow, next, hex, unused) {
		AUTO(object_clear) struct object object = { 0 };
		git_oid id = ref_oid(hex);

		if (objects_read(&objects, &id, &object, fault) >= 0)
			json_object_del(shallow, hex);
	}
	return shallow_add(&module->worktree, SIDE_PRIVATE, shallow, fault);
}

/* The LFS objects that contexts have published with commits of this submodule, and its lender's. */
static int lend_module_lfs(struct lending *lending, const struct borrower *module, struct fault *fault)
{
	AUTO(json_decref) json_t *stored = json_copy(lending->stored), *objects = json_object();
	const char *hex;
	json_t *some;

	if (keep_reachable(&lending->pool, module->tips, stored, fault) < 0)
		return fault->code;
	json_object_foreach (stored, hex, some)
		if (json_object_update(objects, some) < 0)
			return fault_set(fault, -ENOMEM, "list LFS objects");
	return lend_lfs(lending, module, objects, fault);
}

/* Git fetches a commit that no ref leads to, even if it has it. So each tip gets a ref. */
static int fill(struct lending *lending, struct borrower *module, json_t *refs, struct fault *fault)
{
	AUTO(json_decref) json_t *values = json_object();
	char origin_head[REF_VALUE_SIZE], name[sizeof(BORROWED_REFS) + GIT_OID_HEXSZ];
	const char *key;
	json_t *value;

	snprintf(origin_head, sizeof(origin_head), "%s", ref_map_get(refs, "refs/remotes/origin/HEAD"));
	drop_unpooled(&lending->pool, refs);
	json_object_foreach (module->tips, key, value) {
		snprintf(name, sizeof(name), BORROWED_REFS "%s", key);
		if (ref_map_set(refs, name, key, fault) < 0)
			return fault->code;
	}
	json_object_foreach (refs, key, value)
		if (!text_after(key, "refs/tags/"))
			json_object_set_new(values, json_string_value(value), json_null());
	lockfiles_recover(&module->worktree);
	if (write_alternates(module, fault) < 0 || copy_shallow(module, values, fault) < 0)
		return fault->code;
	if (safe_type(module->worktree.private_fd, "HEAD")
		    ? update_refs(module, refs, fault) < 0
		    : create(lending, module, refs, origin_head, fault) < 0)
		return fault->code;
	if (lend_module_lfs(lending, module, fault) < 0)
		return fault->code;
	/* Its branches have submodules too. */
	return json_object_update_missing(module->tips, values) < 0
		       ? fault_set(fault, -ENOMEM, "list its commits")
		       : 0;
}

/* The pool would not get what a repository borrows in turn. */
static int open_lender(const struct base *base, const char *path)
{
	AUTO(close) int fd = open_beneath(base->git_fd, path, O_RDONLY | O_DIRECTORY, 0);
	int64_t size = 0;
	AUTO(close) int alternates_fd = safe_open(fd, ALTERNATES_FILE, &size);
	bool borrows = alternates_fd >= 0 && size > 0;

	return fd >= 0 && safe_type(fd, "objects") == S_IFDIR && !borrows ? fd_take(&fd) : -ENOENT;
}

/* The URL by which a clone of the worktree finds it. False if that could not stand as it is in a pattern. */
static bool name_url(const struct lending *lending, const struct borrower *module, char url[PATH_MAX])
{
	const char *path = module->path + strlen(ADMIN_PATH(lending->worktree, ""));

	snprintf(url, PATH_MAX, MODULE_URL "%s/%.*s", lending->worktree->name, (int)strlen(path) - 1, path);
	return !strpbrk(url, "\"*?[%#");
}

/* Writes what a clone of the borrower needs (manifest.c): the filter, and settings for its submodules. */
static int write_clone_config(struct lending *lending, const struct borrower *borrower,
			      const struct buffer *settings, struct fault *fault)
{
	char url[PATH_MAX], name[32], text[2 * PATH_MAX];

	snprintf(name, sizeof(name), LENT_DIR "/clone-%d", borrower->number);
	if (borrower->depth > 0 && name_url(lending, borrower, url) &&
	    buffer_append(&lending->clones, text,
			  snprintf(text, sizeof(text), IF_CLONE_OF "%s\"]\n\tpath = %s\n", url,
				   basename(name))) < 0)
		return fault_set(fault, -ENOMEM, "write \"%s\"", name);
	if (lending->module_count == 0 && !safe_type(lending->worktree->admin_fd, LENT_DIR))
		return 0;
	return safe_printf(lending->worktree->admin_fd, name, fault, "%s%s%.*s", private_lfs_filter(),
			   borrower->depth > 0 ? "[protocol \"file\"]\n\tallow = always\n" : "",
			   (int)buffer_size(settings), buffer_front(settings) ?: "");
}

// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static int lend_module(struct lending *lending, struct borrower *module, struct fault *fault)
{
	AUTO(close) int lender_fd = open_lender(lending->worktree->base, module->lender_path);
	AUTO(json_decref) json_t *refs = json_object();

	if (lender_fd >= 0 && take_lender(lending, lender_fd, refs, fault) < 0)
		return fault->code;
	drop_unpooled(&lending->pool, module->tips);
	if (json_object_size(module->tips) == 0 || lending->module_count == MODULES_MAX)
		return 0;
	size_t ref_count = json_object_size(refs) + json_object_size(module->tips);
	struct amount cost = { (int64_t)ref_count * REF_LINE_BYTES, 0 };

	if (!safe_type(lending->worktree->private_fd, module->path))
		cost = amount_add(cost, REPOSITORY_COST);
	if (!lend_spend(lending, cost))
		return 0;
	module->number = ++lending->module_count;
	AUTO(close) int fd = safe_make_dir(lending->worktree->private_fd, module->path, fault);
	AUTO(close) int records_fd = fd < 0 ? fd : safe_make_dir(lending->worktree->records_fd, DRAFT, fault);

	if (records_fd < 0)
		return records_fd;
	module->lender_fd = lender_fd;
	module->worktree.private_fd = fd;
	module->worktree.records_fd = records_fd;
	if (fill(lending, module, refs, fault) < 0)
		return fault->code;
	return lend_modules(lending, module, fault);
}

/* What a job has damaged or locked in one submodule's repository concerns only that one. */
static bool is_jobs_doing(int code)
{
	return code == -ENOTDIR || code == -ELOOP || code == -EISDIR || code == -EBADMSG || code == -EBUSY;
}

// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
int lend_modules(struct lending *lending, const struct borrower *borrower, struct fault *fault)
{
	AUTO(json_decref) json_t *cache = json_object(), *modules = json_object();
	const char *above = borrower->depth > 0 ? borrower->path : ADMIN_PATH(lending->worktree, ""), *key;
	char path[MODULE_PATH_MAX], lender_path[MODULE_PATH_MAX], local[PATH_MAX], text[2 * PATH_MAX];
	AUTO(buffer_clear) struct buffer settings = { 0 };
	json_t *value;

	json_object_foreach (borrower->tips, key, value)
		if (borrower->depth < NESTING_MAX)
			note_tip(&borrower->worktree, key, cache, modules);
	json_object_foreach (modules, key, value) {
		AUTO(free) char *url = resolve_url(borrower->url, ref_map_get(value, "url"));
		struct borrower module = { .worktree = submodule_as_worktree(lending->worktree,
									     &lending->pool, -1),
					   .path = path,
					   .lender_path = lender_path,
					   .url = url,
					   .tips = json_object_get(value, "commits"),
					   .depth = borrower->depth + 1 };

		snprintf(lender_path, sizeof(lender_path), "%s" MODULES_NAME "/%s/", borrower->lender_path,
			 key);
		if (snprintf(path, sizeof(path), "%s" MODULES_NAME "/%s/", above, key) < MODULE_PATH_MAX &&
		    lend_module(lending, &module, fault) < 0 && !is_jobs_doing(fault->code))
			return fault_wrap(fault, "submodule \"%.200s\"", key);
		if (module.number > 0 && name_url(lending, &module, local) &&
		    buffer_append(&settings, text,
				  snprintf(text, sizeof(text), "[submodule \"%s\"]\n\turl = \"%s\"\n", key,
					   local)) < 0)
			return fault_set(fault, -ENOMEM, "list submodules");
	}
	return write_clone_config(lending, borrower, &settings, fault);
}
