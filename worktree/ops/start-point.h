/* Where a new worktree starts, by the request's "from" and "branch". */
#pragma once

#include "worktree/common/refs.h"
#include "worktree/common/worktree.h"

struct start_point {
	bool makes_own;              /* the base lacks the context's own branch */
	git_oid own;                 /* where the base has that, or is to have it */
	char branch[REF_VALUE_SIZE]; /* the full name of the one that the job starts on */
	char remote[REF_VALUE_SIZE]; /* that has a branch of its name, for it to track; or "" */
	git_oid commit;
};

/* Changes nothing. */
int start_point_find(const struct worktree *worktree, const json_t *request, struct start_point *ret,
		     struct fault *fault);

/* After the seed, which gives own: sets both sides' HEADs. start->commit is then theirs. */
int start_point_take(struct worktree *worktree, struct start_point *start, const git_oid *own,
		     struct fault *fault);
