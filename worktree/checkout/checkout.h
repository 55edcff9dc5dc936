/* Writing a commit's files into a new folder, from several threads: libgit2's own checkout is much slower. */
#pragma once

#include "worktree/common/base.h"

#define CHECKOUT_ENTRIES_MAX 5000000
#define CHECKOUT_DEPTH_MAX 512

struct checkout;

/* Writes nothing. Refuses a tree that git would not check out, or that is past the limits. */
int checkout_plan(struct base *base, const git_oid *commit, struct checkout **ret, struct fault *fault);
void checkout_free(struct checkout *checkout);
DEFINE_AUTO(checkout, checkout_free)

/* dir_fd is empty, and out of every job's reach. scratch is a free path, for attributes.h. */
int checkout_write(struct checkout *checkout, int dir_fd, const char *scratch, struct fault *fault);

/* Saves an index at a path where there is none. After checkout_write it has the files' stat data. */
int checkout_save_index(struct checkout *checkout, const char *path, struct fault *fault);
