/*
 * Fetching from a path or a URL. libgit2 brings the objects, but the refs are written here: only
 * remote-tracking ones and new tags, whatever the remote's refspecs say, and with no URL in a reflog.
 */
#pragma once

#include "worktree/repo/repo.h"

#define SOURCE_MAX 4096

/*
 * Fetches remote into its repository, which is a draft if is_new. Returns where the source's HEAD is:
 * {"branch": a full name or null, "commit"}, or null if it has no commit to start from.
 */
int source_fetch(git_remote *remote, bool is_new, json_t **ret, struct fault *fault);
