/*
 * Moving commits and refs between a worktree's private state, which is never trusted, and its base.
 * Each function can be repeated after a crash at any point.
 */
#pragma once

#include "worktree/common/worktree.h"

/*
 * Gives a private copy that has none its refs: the base's, and whatever the context has published before.
 * Pins them all, records them as exchanged, and copies the shallow list. The branch must exist in the base.
 * It writes neither the private HEAD nor the index.
 */
int publish_seed(struct worktree *worktree, struct fault *fault);

/* Returns PUBLISHED (helper.h). -ENOTRECOVERABLE: the private state needs a repair, and nothing was changed.
 */
int publish_run(struct worktree *worktree, json_t **ret, struct fault *fault);

/* Changes nothing. Returns {"head": a branch or null, "commit", "unpublished": {"refs": [...], "commits":
 * N}}. */
int publish_describe(struct worktree *worktree, json_t **ret, struct fault *fault);

/* After publish_run: brings the base's newer refs to the private copy. Returns a report of what moved. */
int publish_sync(struct worktree *worktree, json_t **ret, struct fault *fault);

/* Lets go of what only this context's pins keep. Its published branches and tags stay. */
int pins_remove(struct base *base, const char *context_id, struct fault *fault);
