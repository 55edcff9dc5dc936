/* Finds and verifies what a private copy has and its base lacks, from a tip down to the base's objects. */
#pragma once

#include "worktree/intake.h"

struct walk;

/* Without an intake it reads only commits and tags, to count them. */
int walk_new(const struct worktree *worktree, struct intake *intake, struct walk **ret, struct fault *fault);
void walk_free(struct walk *walk);
DEFINE_AUTO(walk, walk_free)

/* type is what tip must be, or GIT_OBJECT_ANY. A fault names the object. */
int walk_from(struct walk *walk, const git_oid *tip, git_object_t type, struct fault *fault);

int64_t walk_commit_count(const struct walk *walk);

/* Reads an object from the base, or else from the private copy. */
int walk_read(struct walk *walk, const git_oid *id, struct object *ret, struct fault *fault);

/* The type of an object that has been walked, or that the base has. Otherwise -ENOENT. */
int walk_type(struct walk *walk, const git_oid *id);

/* Returns 1 if ancestor is commit, or in its history, as far as the base has that; otherwise 0. */
int history_contains(const struct base *base, const char *commit, const char *ancestor, struct fault *fault);
