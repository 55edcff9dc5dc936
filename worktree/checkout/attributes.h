/*
 * What a tree's .gitignore and .gitattributes files say. libgit2 would follow a link or block on a FIFO to
 * read them, so it is given copies, in a scratch repository. Not thread-safe.
 */
#pragma once

#include "worktree/common/base.h"

#define EXCLUDE_PATH ".git/info/exclude"

struct attributes;

/* Replaces whatever is at the trusted path scratch. attributes_free removes it. */
int attributes_new(struct base *base, const char *scratch, struct attributes **ret, struct fault *fault);
void attributes_free(struct attributes *attributes);
DEFINE_AUTO(attributes, attributes_free)

/* path is such a file's in the tree, or EXCLUDE_PATH. Add it before asking about a path that it governs. */
int attributes_add(struct attributes *attributes, const char *path, const char *text, size_t size,
		   struct fault *fault);

/* The same from the file name in a folder, if there is one. Git too passes over one that is a link. */
int attributes_load(struct attributes *attributes, int dir_fd, const char *name, const char *path,
		    struct fault *fault);

/* 1 or 0. */
int attributes_ignore(struct attributes *attributes, const char *path, bool is_folder, struct fault *fault);

/* Makes a file's malloc'd content UTF-8, if it has a working-tree-encoding and is valid in that. */
void attributes_decode(struct attributes *attributes, const char *path, char **data, size_t *size);

/* Returns 1 and fills ret if a conversion applies to path, and otherwise 0. */
int attributes_to_worktree(struct attributes *attributes, const char *path, const git_oid *blob, git_buf *ret,
			   struct fault *fault);

/* The same for the id that git add would give a file with this content. */
int attributes_hash(struct attributes *attributes, const char *path, const char *data, size_t size,
		    git_oid *ret, struct fault *fault);
