/* The HEAD and refs of a private copy, read without trusting it. Its objects are in objects.h. */
#pragma once

#include "worktree/common/refs.h"
#include "worktree/common/worktree.h"

struct private_state {
	char branch[REF_VALUE_SIZE];    /* the full name of the ref that HEAD is on; "" if it is detached */
	char commit[GIT_OID_HEXSZ + 1]; /* "" on a branch that has none yet */
	json_t *refs;                   /* a ref map of its branches and tags */
	bool is_whole;                  /* false: refs may be missing that git did not delete */
};

/* -ENOTRECOVERABLE: it needs a repair (repair.h). */
int private_read(const struct worktree *worktree, struct private_state *state, struct fault *fault);

static inline void auto_private_state_clear(struct private_state *state)
{
	json_decref(TAKE(state->refs));
}

/* Whether the ref has a reflog with an entry. */
bool private_has_log(const struct worktree *worktree, const char *name);

/* Whether a view has split a git folder of the private copy, and keeps the jobs' config apart (git-dir.h). */
bool private_is_split(const struct worktree *worktree, const char *folder);

/* Whether the worktree's own folder in the private copy has an entry that jobs know by that name. */
bool private_admin_has(const struct worktree *worktree, const char *name);

/* Adds to a ref map the branches that the job has checked out in worktrees that it made for itself. */
int private_other_heads(const struct worktree *worktree, json_t *map, struct fault *fault);
