#include "worktree/common/promised.h"

#include <fnmatch.h>
#include <git2/sys/odb_backend.h>
#include <stdio.h>

#include "worktree/common/refs.h"

#define PACKS_DIR "objects/pack"

static int note(struct base *base, const git_oid *id)
{
	if (git_odb_exists_ext(base->odb, id, GIT_ODB_LOOKUP_NO_REFRESH))
		return 0;
	return json_object_setn_new_nocheck(base->promised, (const char *)id->id, GIT_OID_RAWSZ, json_null());
}

static int note_links(const git_oid *id, void *data)
{
	AUTO(git_commit_free) git_commit *commit = NULL;
	AUTO(git_tree_free) git_tree *tree = NULL;
	struct base *base = data;
	git_object_t type;
	size_t size;
	int r = git_odb_read_header(&size, &type, base->odb, id);

	if (r == 0 && type == GIT_OBJECT_COMMIT)
		return git_commit_lookup(&commit, base->repository, id)
			       ?: note(base, git_commit_tree_id(commit));
	if (r < 0 || type != GIT_OBJECT_TREE)
		return r;
	r = git_tree_lookup(&tree, base->repository, id);
	for (size_t i = 0; r == 0 && i < git_tree_entrycount(tree); i++)
		if (git_tree_entry_type(git_tree_entry_byindex(tree, i)) != GIT_OBJECT_COMMIT)
			r = note(base, git_tree_entry_id(git_tree_entry_byindex(tree, i)));
	return r;
}

static void read_packs(struct base *base)
{
	AUTO(closedir) DIR *dir = dir_open_beneath(base->git_fd, PACKS_DIR);
	struct dirent *entry;

	while (dir && dir_next(dir, &entry) > 0) {
		git_odb_backend *pack = NULL;
		char path[2 * PATH_MAX];

		if (fnmatch("*.promisor", entry->d_name, 0) != 0)
			continue;
		snprintf(path, sizeof(path), "%s" PACKS_DIR "/%.*s.idx",
			 git_repository_path(base->repository),
			 (int)(strrchr(entry->d_name, '.') - entry->d_name), entry->d_name);
		if (git_odb_backend_one_pack(&pack, path) < 0)
			continue;
		pack->foreach(pack, note_links, base);
		pack->free(pack);
	}
}

bool base_promises(struct base *base, const git_oid *id)
{
	if (!base->promised) {
		base->promised = json_object();
		if (repository_is_partial(base->repository))
			read_packs(base);
	}
	return json_object_getn(base->promised, (const char *)id->id, GIT_OID_RAWSZ);
}
