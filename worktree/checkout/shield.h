/*
 * Git takes a tracked file that it can't read for changed, and then fails to add or stash it. So where a rule
 * denies reading one, its entry in the job's index gets a shield: the bits assume-unchanged and
 * skip-worktree. Git stash passes over only the second, and a sparse checkout keeps only the first.
 *
 * SHIELDED_FILE lists those paths, so that the bits go with the rule and the job's own stay. It has the
 * format's number and then each path, all with a NUL. It is in the private copy, to go wherever the index
 * does.
 */
#pragma once

#include "fs/view/common/rules.h"
#include "worktree/common/worktree.h"

/* Makes the worktree's index, and its submodules', agree with the rules, which may be NULL. */
int shield_follow(const struct worktree *worktree, const struct rules *rules, struct fault *fault);
