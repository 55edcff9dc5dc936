#include "worktree/publish/needs.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/path.h"
#include "worktree/common/modules.h"
#include "worktree/common/refs.h"
#include "worktree/objects/charges.h"
#include "worktree/objects/lfs.h"
#include "worktree/objects/objects.h"
#include "worktree/objects/pool.h"
#include "worktree/publish/nested.h"
#include "worktree/publish/submodule.h"

#define TAG_START "object "
#define TAG_CHAIN_MAX 64

static int publish_from(struct needs *needs, const struct worktree *from, json_t *map, int depth,
			struct fault *fault);

void auto_needs_clear(struct needs *needs)
{
	for (size_t i = 0; i < COUNT_OF(needs->repositories); i++)
		json_decref(TAKE(needs->repositories[i]));
}

/* Moves from pending to found the commits that the repository has, sound or not. */
static int take_present(int git_fd, json_t *pending, json_t *found, struct fault *fault)
{
	AUTO(objects_clear) struct objects objects = OBJECTS_OF(git_fd);
	const char *hex;
	json_t *name;
	void *next;

	json_object_foreach_safe (pending, next, hex, name) {
		AUTO(object_clear) struct object object = { 0 };
		git_oid id = ref_oid(hex);
		int result = objects_read(&objects, &id, &object, fault);

		/* A damaged pack of an unrelated repository gives -EBADMSG too, so the search goes on. */
		if (result == -EBADMSG && json_object_set_new(pending, hex, json_false()) < 0)
			return fault_set(fault, -ENOMEM, "list submodules");
		if (result == -ENOENT || result == -EBADMSG)
			continue;
		if (result < 0)
			return result;
		if (json_object_set_new(found, hex, json_null()) < 0)
			return fault_set(fault, -ENOMEM, "list submodules");
		json_object_del(pending, hex);
	}
	return 0;
}

/* A submodule's own needs go first: once its commits are in the store, no walk finds those again. */
// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static int publish_module(struct needs *needs, int git_fd, json_t *pending, int depth, struct fault *fault)
{
	AUTO(json_decref) json_t *found = json_object();
	AUTO(submodule_close) struct submodule *submodule = NULL;
	const char *hex;
	json_t *unused;
	void *next;
	int result = take_present(git_fd, pending, found, fault);

	if (result < 0 || json_object_size(found) == 0)
		return result;
	if (depth == NESTING_MAX)
		return fault_say(fault, -E2BIG, "submodules are nested more than %d deep", NESTING_MAX);
	if ((result = submodule_open(needs->worktree, git_fd, depth, &submodule, fault)) < 0)
		return result;
	json_object_foreach_safe (found, next, hex, unused) {
		git_oid id = ref_oid(hex);

		if (submodule_is_upstream(submodule, &id))
			json_object_del(found, hex);
		else if (walk_from(submodule->walk, &id, GIT_OBJECT_COMMIT, fault) < 0 ||
			 publish_from(needs, &submodule->worktree, walk_needs(submodule->walk), depth + 1,
				      fault) < 0)
			return fault_wrap(fault, "commit %s", hex);
	}
	if (walk_byte_count(submodule->walk) > needs->budget)
		return fault_say(fault, -EFBIG, "its objects are past the limit on one publish");
	needs->budget -= walk_byte_count(submodule->walk);
	return submodule_commit(submodule, found, fault);
}

/* What the pool has needs no copy, and only an import gives it a branch. */
// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static int take_pooled(struct needs *needs, json_t *pending, int depth, struct fault *fault)
{
	AUTO(pool_close) struct base pool = POOL_NONE;
	const char *hex;
	json_t *unused;
	void *next;
	int result = json_object_size(pending) > 0 ? pool_open(needs->worktree->base, &pool, fault) : 0;

	if (result <= 0)
		return result;
	if (needs->is_import)
		return publish_module(needs, pool.git_fd, pending, depth, fault);
	json_object_foreach_safe (pending, next, hex, unused)
		if (pool_has(&pool, hex))
			json_object_del(pending, hex);
	return 0;
}

/* Git keeps a submodule's repository in the private copy. Only a repository that was added as it is lies
 * among the context's files. */
// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static int publish_commits(struct needs *needs, json_t *pending, int depth, struct fault *fault)
{
	const int roots[] = { needs->worktree->private_fd, needs->worktree->context->fd };
	const char *hex;
	json_t *state;

	for (size_t root = 0; root < COUNT_OF(roots) && json_object_size(pending) > 0; root++) {
		json_t **paths = &needs->repositories[root];

		if (!*paths && nested_find(roots[root], paths, fault) < 0)
			return fault->code;
		for (size_t i = 0; i < json_array_size(*paths) && json_object_size(pending) > 0; i++) {
			const char *path = json_string_value(json_array_get(*paths, i));
			AUTO(close) int fd = open_beneath(roots[root], path, O_RDONLY | O_DIRECTORY, 0);

			if (fd >= 0 && publish_module(needs, fd, pending, depth, fault) < 0)
				return fault_wrap(fault, "submodule \"%.200s\"", path);
		}
		if (root == 0 && take_pooled(needs, pending, depth, fault) < 0)
			return fault->code;
	}
	json_object_foreach (pending, hex, state)
		if (json_is_false(state))
			return fault_say(fault, -EBADMSG, "commit %s of a submodule is corrupt", hex);
	return 0;
}

// NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it
static int publish_from(struct needs *needs, const struct worktree *from, json_t *map, int depth,
			struct fault *fault)
{
	AUTO(json_decref) json_t *pending = json_object();
	const char *hex;
	json_t *size;

	json_object_foreach (map, hex, size) {
		struct lfs_pointer pointer = { .size = json_integer_value(size) };
		int result;

		if (json_is_integer(size)) {
			snprintf(pointer.hex, sizeof(pointer.hex), "%s", hex);
			result = lfs_publish(from, &pointer, &needs->budget, fault);
		} else if ((result = submodule_is_published(needs->worktree, hex, fault)) == 0 &&
			   json_object_set_new(pending, hex, json_null()) < 0) {
			result = fault_set(fault, -ENOMEM, "list submodules");
		}
		if (result < 0)
			return result;
	}
	return publish_commits(needs, pending, depth, fault);
}

int needs_publish(struct needs *needs, json_t *map, struct fault *fault)
{
	return publish_from(needs, needs->worktree, map, 0, fault);
}

struct listing {
	json_t *map, *trees;
};

/* A result of 1 skips a tree that has been read. */
static int note_entry(const char *root, const git_tree_entry *entry, void *data)
{
	struct listing *listing = data;
	git_object_t type = git_tree_entry_type(entry);
	json_t *set = type == GIT_OBJECT_TREE ? listing->trees : listing->map;

	(void)root;
	if (type == GIT_OBJECT_BLOB)
		return 0;
	const char *hex = OID_TEXT(git_tree_entry_id(entry));

	return json_object_get(set, hex) ? 1 : json_object_set_new(set, hex, json_null());
}

static int restore_each(const struct worktree *worktree, json_t *objects, struct fault *fault)
{
	int64_t budget = INT64_MAX;
	const char *hex;
	json_t *size;

	json_object_foreach (objects, hex, size) {
		struct lfs_pointer pointer = { .size = json_integer_value(size) };

		snprintf(pointer.hex, sizeof(pointer.hex), "%s", hex);
		if (lfs_publish(worktree, &pointer, &budget, fault) < 0 && fault->code != -EBADMSG)
			return fault->code;
	}
	return 0;
}

/* They are charged, since the context may stay, but never refused, since it may be about to go. */
int needs_restore_lfs(struct worktree *worktree, struct fault *fault)
{
	AUTO(json_decref) json_t *objects = json_object();
	AUTO(charges_clear) struct charges charges = { 0 };
	struct fault ignored;

	if (lfs_list(worktree->private_fd, worktree->base->odb, objects, fault) < 0)
		return fault->code;
	if (json_object_size(objects) == 0 || charges_open(&charges, worktree, &ignored) < 0)
		return restore_each(worktree, objects, fault);
	charges.is_pinning = true;
	worktree->charges = &charges;
	int result = restore_each(worktree, objects, fault);

	worktree->charges = NULL;
	charges_save(&charges, &ignored);
	return result;
}

/* Follows tags from *id. False unless they lead to a commit that can be read. */
static bool peel_to_commit(struct objects *objects, git_oid *id, struct fault *fault)
{
	for (int i = 0; i <= TAG_CHAIN_MAX; i++) {
		AUTO(object_clear) struct object object = { 0 };

		if (objects_read(objects, id, &object, fault) < 0)
			return false;
		if (object.type != GIT_OBJECT_TAG)
			return object.type == GIT_OBJECT_COMMIT;
		if (object.size < strlen(TAG_START) + GIT_OID_HEXSZ ||
		    git_oid_fromstrn(id, (const char *)object.data + strlen(TAG_START), GIT_OID_HEXSZ) < 0)
			return false;
	}
	return false;
}

/* Notes the commits of a repository's branches and tags that the pool lacks, each with the name of one. */
static int note_module_refs(int git_fd, const char *path, const struct base *pool, json_t *names,
			    struct fault *fault)
{
	AUTO(objects_clear) struct objects objects = OBJECTS_OF(git_fd);
	AUTO(refs_clear) struct refs refs = { .fd = git_fd };
	AUTO(json_decref) json_t *tips = json_object();
	const char *name;
	json_t *value;

	if (refs_list(&refs, "refs/heads/", tips, fault) < 0 ||
	    refs_list(&refs, "refs/tags/", tips, fault) < 0)
		return fault->code;
	json_object_foreach (tips, name, value) {
		const char *hex = json_string_value(value);
		git_oid id = ref_oid(hex);
		char text[PATH_MAX];

		if (!ref_is_direct(hex) || pool_has(pool, hex) || !peel_to_commit(&objects, &id, fault))
			continue;
		snprintf(text, sizeof(text), "has %.300s of submodule \"%.*s\"", name,
			 (int)strnlen(path, 300) - 1, path);
		if (json_object_set_new(names, OID_TEXT(&id), jsonx_string(text)) < 0)
			return fault_set(fault, -ENOMEM, "list submodules");
	}
	return 0;
}

int needs_keep_modules(const struct worktree *worktree, json_t *kept, struct fault *fault)
{
	AUTO(close)
	int dir_fd = open_beneath(worktree->private_fd, ADMIN_PATH(worktree, MODULES_NAME),
				  O_RDONLY | O_DIRECTORY, 0);
	AUTO(json_decref) json_t *paths = NULL, *names = json_object();
	AUTO(needs_clear) struct needs needs = NEEDS_OF(worktree);
	AUTO(pool_close) struct base pool = POOL_NONE;
	char where[PATH_MAX];
	const char *hex;
	json_t *name;

	if (dir_fd < 0)
		return 0;
	if (nested_find(dir_fd, &paths, fault) < 0 || pool_open(worktree->base, &pool, fault) < 0)
		return fault->code;
	for (size_t i = 0; i < json_array_size(paths); i++) {
		const char *path = json_string_value(json_array_get(paths, i));
		AUTO(close) int fd = open_beneath(dir_fd, path, O_RDONLY | O_DIRECTORY, 0);

		if (fd >= 0 && note_module_refs(fd, path, &pool, names, fault) < 0)
			return fault->code;
	}
	/* Any value but a size stands for a commit. */
	if (needs_publish(&needs, names, fault) < 0)
		return fault->code;
	json_object_foreach (names, hex, name) {
		snprintf(where, sizeof(where), SUBMODULE_STORE_FORMAT ":commit-%s", worktree->context->id,
			 hex);
		if (submodule_is_published(worktree, hex, fault) > 0 &&
		    json_object_set(kept, where, name) < 0)
			return fault_set(fault, -ENOMEM, "list submodules");
	}
	return 0;
}

int needs_catch_up(struct needs *needs, json_t *tips, struct fault *fault)
{
	AUTO(json_decref) json_t *map = json_object(), *trees = json_object();
	git_repository *repository = needs->worktree->base->repository;
	const char *name;
	json_t *value;

	json_object_foreach (tips, name, value) {
		AUTO(git_object_free) git_object *tip = NULL, *tree = NULL;
		git_oid id = ref_oid(json_string_value(value));

		/* A tag may lead to a blob. */
		if (git_object_lookup(&tip, repository, &id, GIT_OBJECT_ANY) < 0 ||
		    git_object_peel(&tree, tip, GIT_OBJECT_TREE) < 0)
			continue;
		int result = git_tree_walk((git_tree *)tree, GIT_TREEWALK_PRE, note_entry,
					   &(struct listing){ map, trees });

		if (result < 0)
			return git_fault(fault, result, "read the files of \"%s\"", name);
	}
	if (lfs_list(needs->worktree->private_fd, needs->worktree->base->odb, map, fault) < 0)
		return fault->code;
	return needs_publish(needs, map, fault);
}
