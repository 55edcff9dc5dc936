/* Finds and verifies what a private copy has and its base lacks, from a tip down to the base's objects. */
#pragma once

#include "worktree/objects/intake.h"

struct walk;

/* Without an intake it reads only commits and tags, to count them. */
int walk_new(const struct worktree *worktree, struct intake *intake, struct walk **ret, struct fault *fault);
void walk_free(struct walk *walk);
DEFINE_AUTO(walk, walk_free)

/* Names a commit of the base whose files the new commits are likely to share. */
void walk_compare_with(struct walk *walk, const char *commit);

/* The parents of a commit for which is_cut returns true are not followed. */
void walk_cut_history(struct walk *walk, bool (*is_cut)(void *data, const git_oid *commit), void *data);

/*
 * type is what tip must be, or GIT_OBJECT_ANY. A fault names the object, and leaves nothing of this call in
 * the intake, so the walk can go on from another tip.
 *
 * -EBADMSG: an object is corrupt or lost. -ENODATA: a shallow or partial fetch has left one out.
 * -EILSEQ: one is refused. -E2BIG, -EFBIG: a limit was passed. -EDQUOT: the quota has no room.
 */
int walk_from(struct walk *walk, const git_oid *tip, git_object_t type, struct fault *fault);

/* Whether a result of walk_from concerns only what that tip leads to. */
static inline bool walk_refused_tip(int result)
{
	return result == -EBADMSG || result == -ENODATA || result == -EILSEQ || result == -E2BIG ||
	       result == -EFBIG;
}

/*
 * What the objects that the last walk_from added need besides: a borrowed map from the hashes of LFS objects
 * to their sizes, and from the ids of submodules' commits to null.
 */
json_t *walk_needs(const struct walk *walk);

/* Takes back the last walk_from. */
void walk_undo(struct walk *walk);

int64_t walk_commit_count(const struct walk *walk);
int64_t walk_byte_count(const struct walk *walk);
bool walk_has_seen(const struct walk *walk, const git_oid *id);

/* Reads an object from the base, or else from the private copy. */
int walk_read(struct walk *walk, const git_oid *id, struct object *ret, struct fault *fault);

/* The type of an object that has been walked, or that the base has. Otherwise -ENOENT. */
int walk_type(struct walk *walk, const git_oid *id);

/* Returns 1 if ancestor is commit, or in its history, as far as the base has that; otherwise 0. */
int commit_reaches(const struct base *base, const char *commit, const char *ancestor, struct fault *fault);

/*
 * Takes out of wanted each commit that one of tips leads to. Both are objects whose keys are commits in hex.
 * Unlike libgit2's own walks, it stops quietly where a shallow history ends.
 */
int commits_remove_reachable(git_repository *repository, json_t *tips, json_t *wanted, struct fault *fault);
