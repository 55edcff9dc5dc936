/* What the repositories of a context's submodules borrow from the base's pool, for an archive. */
#include <fcntl.h>

#include "base/path.h"
#include "worktree/objects/intake.h"
#include "worktree/objects/objects.h"
#include "worktree/objects/pool.h"
#include "worktree/publish/nested.h"
#include "worktree/publish/submodule.h"
#include "worktree/transfer/transfer.h"

static void note_commits(const struct base *pool, json_t *ids, json_t *map)
{
	const char *hex;
	json_t *unused;

	json_object_foreach (ids, hex, unused) {
		AUTO(git_object_free) git_object *object = NULL, *commit = NULL;
		git_oid id = ref_oid(hex);
		git_object_t type;
		size_t size;

		if (git_odb_read_header(&size, &type, pool->odb, &id) >= 0 && type != GIT_OBJECT_BLOB &&
		    git_object_lookup(&object, pool->repository, &id, type) >= 0 &&
		    git_object_peel(&commit, object, GIT_OBJECT_COMMIT) >= 0)
			json_object_set_new(map, OID_TEXT(git_object_id(commit)), json_null());
	}
}

/* Adds to ids what a tree or a tag leads to. Returns whether the object is one to copy. */
static bool note_links(const struct base *pool, const git_oid *id, json_t *ids)
{
	AUTO(git_object_free) git_object *object = NULL;

	if (git_object_lookup(&object, pool->repository, id, GIT_OBJECT_ANY) < 0)
		return false;
	git_object_t type = git_object_type(object);

	if (type == GIT_OBJECT_TAG)
		json_object_set_new(ids, OID_TEXT(git_tag_target_id((git_tag *)object)), json_null());
	for (size_t i = 0; type == GIT_OBJECT_TREE && i < git_tree_entrycount((git_tree *)object); i++)
		json_object_set_new(
			ids, OID_TEXT(git_tree_entry_id(git_tree_entry_byindex((git_tree *)object, i))),
			json_null());
	return type != GIT_OBJECT_COMMIT;
}

/* Git does not write a file that an alternate has, even if only as part of another history. */
static int keep_unexported(const struct worktree *module, json_t *ids, git_odb *exported, struct fault *fault)
{
	AUTO(objects_clear) struct objects own = OBJECTS_OF(module->private_fd);
	AUTO(json_decref) json_t *lacking = json_object();

	/* jansson keeps keys in the order of their insertion, so this is a queue. */
	for (void *at = json_object_iter(ids); at; at = json_object_iter_next(ids, at)) {
		AUTO(object_clear) struct object object = { 0 };
		git_oid id = ref_oid(json_object_iter_key(at));

		if (!git_odb_exists(exported, &id) && note_links(module->base, &id, ids) &&
		    objects_read(&own, &id, &object, fault) < 0 &&
		    json_object_set_new(lacking, OID_TEXT(&id), json_null()) < 0)
			return fault_set(fault, -ENOMEM, "list objects");
	}
	return intake_keep_privately(module, lacking, fault);
}

int transfer_borrowed_modules(const struct worktree *worktree, json_t *map, git_odb *exported,
			      struct fault *fault)
{
	AUTO(pool_close) struct base pool = POOL_NONE;
	AUTO(json_decref) json_t *paths = NULL;
	int r = pool_open(worktree->base, &pool, fault);

	if (r <= 0 || (r = nested_find(worktree->private_fd, &paths, fault)) < 0)
		return r;
	for (size_t i = 0; i < json_array_size(paths); i++) {
		const char *path = json_string_value(json_array_get(paths, i));
		AUTO(close) int fd = open_beneath(worktree->private_fd, path, O_RDONLY | O_DIRECTORY, 0);
		struct worktree module = submodule_as_worktree(worktree, &pool, fd);
		AUTO(json_decref) json_t *ids = NULL;

		if (fd < 0 || !safe_type(fd, ALTERNATES_FILE))
			continue;
		if (borrowed_list(&module, &ids, fault) < 0 ||
		    (exported && keep_unexported(&module, ids, exported, fault) < 0))
			return fault_wrap(fault, "submodule \"%.200s\"", path);
		if (!exported)
			note_commits(&pool, ids, map);
	}
	return 0;
}
