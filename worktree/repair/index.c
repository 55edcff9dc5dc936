/* The step of repair.h for the job's index. */

#include "worktree/checkout/index-file.h"
#include "worktree/checkout/private-copy.h"
#include "worktree/common/promised.h"
#include "worktree/objects/objects.h"
#include "worktree/repair/repair.h"

/* Empty on an unborn branch, and if HEAD's commit could not be published. */
static int read_committed(const struct exchange *exchange, git_index **ret, struct fault *fault)
{
	git_oid id = ref_oid(exchange->job.commit);
	int r = git_index_new(ret);

	if (r >= 0 && walk_type(exchange->walk, &id) == GIT_OBJECT_COMMIT)
		r = index_read_commit(*ret, exchange->worktree->base, &id);
	return r < 0 ? git_fault(fault, r, "read the files of HEAD") : 0;
}

/* Returns how many entries named lost content. They are left as HEAD has them, or removed. */
static int unstage_lost(struct repair *repair, git_index *index, git_index *committed, struct fault *fault)
{
	int count = 0;

	for (size_t i = git_index_entrycount(index); i-- > 0;) {
		const git_index_entry *entry = git_index_get_byindex(index, i);
		const git_index_entry *old = entry ? git_index_get_bypath(committed, entry->path, 0) : NULL;

		if (!entry || entry->mode == GIT_FILEMODE_COMMIT ||
		    entry->flags_extended & GIT_INDEX_ENTRY_INTENT_TO_ADD ||
		    (old && git_oid_equal(&old->id, &entry->id)) || !repair_is_lost(repair, &entry->id) ||
		    base_promises(repair->wreckage.worktree->base, &entry->id))
			continue;
		AUTO(free) char *path = strdup(entry->path);
		int stage = git_index_entry_stage(entry);

		if (!path)
			return fault_set(fault, -ENOMEM, "mend the index");
		int r = old && stage == 0 ? git_index_add(index, old) : git_index_remove(index, path, stage);

		if (r < 0)
			return git_fault(fault, r, "mend the index");
		count++;
	}
	return count;
}

static int repair_entries(struct repair *repair, git_index *unlocked, const char *path, struct fault *fault)
{
	const struct worktree *worktree = repair->wreckage.worktree;
	AUTO(index_file_close) struct index_file file = { 0 };
	AUTO(git_index_free) git_index *committed = NULL;

	if (objects_are_partial(&OBJECTS_OF(worktree->private_fd)))
		return 0;
	if (read_committed(repair->exchange, &committed, fault) < 0)
		return fault->code;
	/* A sound index needs no lock, which a running git may hold. */
	int count = unstage_lost(repair, unlocked, committed, fault);

	if (count <= 0)
		return count;
	repair->has_bad_objects = true;
	if (wreckage_note(&repair->wreckage, path, fault, "named lost content for %d file%s, now unstaged",
			  count, count == 1 ? "" : "s") < 0 ||
	    index_file_open(&file, worktree, SIDE_PRIVATE, fault) < 0 ||
	    unstage_lost(repair, file.index, committed, fault) < 0 ||
	    wreckage_link(&repair->wreckage, path, fault) < 0)
		return fault->code;
	return index_file_commit(&file, fault);
}

int repair_index(struct repair *repair, struct fault *fault)
{
	const struct exchange *exchange = repair->exchange;
	const struct worktree *worktree = exchange->worktree;
	AUTO(git_index_free) git_index *index = NULL;
	git_oid commit = ref_oid(exchange->job.commit);
	bool can_rebuild = *exchange->job.commit && walk_type(exchange->walk, &commit) >= 0;
	bool exists = private_admin_has(worktree, "index");
	int r = index_read(worktree, SIDE_PRIVATE, &index, fault);
	const char *path = ADMIN_PATH(worktree, "index");

	if (r >= 0)
		return repair_entries(repair, index, path, fault);
	if (r != -EBADMSG)
		return r == -ENOTSUP ? 0 : r;
	if (!exists && !can_rebuild)
		return 0;
	if (wreckage_note(&repair->wreckage, path, fault, "was %s, and was %s",
			  exists ? "damaged" : "missing",
			  can_rebuild ? "made anew from HEAD" : "set aside; git reset makes a new one") < 0 ||
	    wreckage_take(&repair->wreckage, path, fault) < 0)
		return fault->code;
	return can_rebuild ? private_write_index(worktree, &commit, fault) : 0;
}
