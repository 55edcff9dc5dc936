/*
 * Verified objects on their way into a base, which sees none of them before intake_commit. A few wait in
 * memory and become loose objects. Many wait in the worktree's records and become one pack.
 */
#pragma once

#include "worktree/common/worktree.h"
#include "worktree/objects/unpack.h"

struct intake;

int intake_new(const struct worktree *worktree, struct intake **ret, struct fault *fault);
void intake_free(struct intake *intake);
DEFINE_AUTO(intake, intake_free)

/* -EDQUOT: the worktree's charges have no room for it. */
int intake_add(struct intake *intake, const git_oid *id, const struct object *object, struct fault *fault);

/* Says of an added object that all it refers to is in the base or complete. Each must come to be so. */
void intake_complete(struct intake *intake, const git_oid *id);

/* Truncating to an earlier count drops what has been added since. All before that must be complete. */
size_t intake_count(const struct intake *intake);
void intake_truncate(struct intake *intake, size_t count);

/* Once. Durable. Whenever it is cut short, the base has all that any of its objects refers to. */
int intake_commit(struct intake *intake, struct fault *fault);

/* Copies objects of the base, the keys of ids, to a pack in the private copy that git gc leaves alone. */
int intake_keep_privately(const struct worktree *worktree, json_t *ids, struct fault *fault);

/* Durably gives a git folder the packs in a folder of our own. */
int intake_move_packs(int stage_fd, int git_fd);
