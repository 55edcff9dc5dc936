/* The index of a worktree, trusted or private, under git's lock. libgit2 sees only a copy in our records. */
#pragma once

#include "worktree/common/lockfile.h"

#define INDEX_SIZE_MAX ((size_t)1 << 30)

/* Takes no lock. -EBADMSG: it is missing or damaged; -ENOTSUP: libgit2 may not know its form. */
int index_read(const struct worktree *worktree, enum side side, git_index **ret, struct fault *fault);

/* An empty one, for index_put. Returns libgit2's result. */
int index_start(const struct worktree *worktree, git_index **ret);

/* Stores one from either of those, without the lock: for a side that has none. */
int index_put(const struct worktree *worktree, enum side side, git_index *index, struct fault *fault);

/* Start with { 0 }. */
struct index_file {
	struct lockfile lock;
	git_index *index;
	struct timespec modified;
	bool stays_locked; /* the holder may set it: a commit then keeps the lock, and does not flush */
};

/* -EBADMSG: there is none, or libgit2 can't read it. It is then locked all the same, and index is empty. */
int index_file_open(struct index_file *file, const struct worktree *worktree, enum side side,
		    struct fault *fault);

/* The same two for a submodule's, by its path from the side's git folder. */
int index_read_at(const struct worktree *worktree, enum side side, const char *path, git_index **ret,
		  struct fault *fault);
int index_file_open_at(struct index_file *file, const struct worktree *worktree, enum side side,
		       const char *path, struct fault *fault);

int index_file_commit(struct index_file *file, struct fault *fault);
void auto_index_file_close(struct index_file *file);

/* Gives any index the files of a commit that the base has. Returns libgit2's result. */
int index_read_commit(git_index *index, const struct base *base, const git_oid *id);
