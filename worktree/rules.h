/*
 * What a tree's .gitignore and .gitattributes files say. libgit2 would follow a link or block on a FIFO to
 * read them, so it is given copies, in a scratch repository. Not thread-safe.
 */
#pragma once

#include "worktree/base.h"

#define RULES_EXCLUDE ".git/info/exclude"

struct rules;

/* Replaces whatever is at the trusted path scratch. rules_free removes it. */
int rules_new(struct base *base, const char *scratch, struct rules **ret, struct fault *fault);
void rules_free(struct rules *rules);
DEFINE_AUTO(rules, rules_free)

/* path is such a file's in the tree, or RULES_EXCLUDE. Add it before asking about a path that it governs. */
int rules_add(struct rules *rules, const char *path, const char *text, size_t size, struct fault *fault);

/* 1 or 0. */
int rules_ignore(struct rules *rules, const char *path, bool is_folder, struct fault *fault);

/* Each returns 1 and fills ret if a conversion applies to path, and otherwise 0. */
int rules_to_worktree(struct rules *rules, const char *path, const git_oid *blob, git_buf *ret,
		      struct fault *fault);
int rules_to_blob(struct rules *rules, const char *path, const char *data, size_t size, git_buf *ret,
		  struct fault *fault);
