/*
 * An NFS client remembers for up to a minute that a name was missing. In a repository, that hides another
 * node's new objects, and lets an old packed ref stand for the loose one that has overtaken it.
 * On a local disk these do nothing.
 */
#pragma once

#include "worktree/common/base.h"

/* Makes lookups of refs and worktrees see the present, but for those in a context's namespace. */
void refresh_git_dir(const struct volume *volume, int git_fd);

/* The same for the refs beneath one folder, such as a context's namespace. */
void refresh_refs(const struct volume *volume, int git_fd, const char *folder);

/* Has libgit2 refresh each folder of loose objects before it first looks there. Returns libgit2's result. */
int refresh_objects_on_use(struct base *base);
