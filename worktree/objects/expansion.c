#include "worktree/objects/expansion.h"

#include <string.h>
#include <sys/param.h>

#include "base/jsonx.h"
#include "worktree/objects/verify.h"

#define ENTRY_BYTES 66 /* in an index, besides its path */
/* libgit2 holds an index at about three times its size, and a publish may hold four of them. */
#define MEMORY_SHARE 12
#define INDEX_BYTES_MAX ((int64_t)1 << 30)

struct expansion {
	int64_t entries, bytes;
};

struct measuring {
	git_repository *repository;
	json_t *known; /* from raw ids to the bytes of a struct expansion */
	int64_t limit_bytes;
};

/* Folders count as entries, since a tree can also unfold into millions of empty ones. */
// NOLINTNEXTLINE(misc-no-recursion): TREE_DEPTH_MAX bounds it
static int measure_tree(struct measuring *measuring, const git_oid *id, int depth, struct expansion *ret)
{
	const json_t *known = json_object_getn(measuring->known, (const char *)id->id, GIT_OID_RAWSZ);
	AUTO(git_tree_free) git_tree *tree = NULL;
	struct expansion sum = { .bytes = depth > TREE_DEPTH_MAX ? measuring->limit_bytes + 1 : 0 };

	if (known) {
		memcpy(ret, json_string_value(known), sizeof(*ret));
		return 0;
	}
	int r = git_tree_lookup(&tree, measuring->repository, id);

	for (size_t i = 0; r >= 0 && i < git_tree_entrycount(tree) && sum.bytes <= measuring->limit_bytes;
	     i++) {
		const git_tree_entry *entry = git_tree_entry_byindex(tree, i);
		int64_t name_bytes = (int64_t)strlen(git_tree_entry_name(entry)) + 1;
		struct expansion beneath = { 0 };

		if (git_tree_entry_type(entry) == GIT_OBJECT_TREE)
			r = measure_tree(measuring, git_tree_entry_id(entry), depth + 1, &beneath);
		sum.entries += beneath.entries + 1;
		sum.bytes += ENTRY_BYTES + beneath.bytes + (beneath.entries + 1) * name_bytes;
	}
	if (r < 0)
		return r;
	json_object_setn_new_nocheck(measuring->known, (const char *)id->id, GIT_OID_RAWSZ,
				     json_stringn_nocheck((const char *)&sum, sizeof(sum)));
	*ret = sum;
	return 0;
}

int64_t expansion_measure(const struct base *base, const git_oid *commit, int64_t limit_bytes)
{
	AUTO(git_commit_free) git_commit *found = NULL;
	AUTO(json_decref) json_t *known = json_object();
	struct measuring measuring = { base->repository, known, MIN(limit_bytes, INDEX_BYTES_MAX) };
	struct expansion sum = { 0 };
	int r = git_commit_lookup(&found, base->repository, commit);

	if (r >= 0)
		r = measure_tree(&measuring, git_commit_tree_id(found), 0, &sum);
	return r < 0 ? r : sum.bytes;
}

int64_t expansion_limit_bytes(void)
{
	return MIN(git_memory_bytes() / MEMORY_SHARE, INDEX_BYTES_MAX);
}
