/* How large a commit is once its trees are unfolded. Seven trees of ten entries name ten million files. */
#pragma once

#include "worktree/common/base.h"

#define EXPANSION_TOO_LARGE "names more files than the memory limit allows in an index"

/*
 * About the size of an index with the files of a commit of the base, or a number above limit_bytes. It reads
 * each distinct tree once, and stops at the limit. Returns libgit2's result if that fails.
 */
int64_t expansion_measure(const struct base *base, const git_oid *commit, int64_t limit_bytes);

/* The largest index that the call has the memory to build. */
int64_t expansion_limit_bytes(void);
