/*
 * A source on this machine. A job may have written it, so real git never opens it. Git gets a stand-in: a
 * repository of our own that borrows the folder's objects and has a copy of its refs, but none of its hooks,
 * and of its config only how it treats modes and line ends.
 */
#pragma once

#include "worktree/repo/source.h"

/* For source_open: fills in the rest from source->folder. */
int folder_open(struct source *source, struct fault *fault);

/* The folder's own repository of a submodule, malloc'd, or NULL if it has none. */
char *folder_find_module(const struct source *source, const char *name, const char *path);

/* Sets the work tree of a submodule's source to where the parent has it checked out, if it has. */
void folder_find_files(const struct source *parent, const char *path, struct source *module);

/* Warns if a submodule has files that are not committed. path names it. */
void folder_warn_left_out(const struct source *module, const char *path);

/*
 * Makes LEFT_OUT_FILE in the base a patch from the folder's HEAD to its working files, or deletes it if they
 * are all committed, or the source is no folder. Returns "left_out" (helper.h) or NULL. Its troubles are
 * warnings.
 */
json_t *folder_save_left_out(const struct source *source, git_repository *base);
