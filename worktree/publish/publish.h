/*
 * Moving commits and refs between a worktree's private state, which is never trusted, and its base.
 * Each function can be repeated after a crash at any point.
 */
#pragma once

#include "fs/view/common/rules.h"
#include "worktree/common/worktree.h"

/*
 * Fills a new private copy, all but the worktree's HEAD and index. Its refs are the base's, and whatever the
 * context has published before; they are pinned, and recorded as exchanged. The branch must exist in the
 * base. ret is where the context has it, which is not where the base has it if the two have diverged.
 */
int publish_seed(struct worktree *worktree, git_oid *ret, struct fault *fault);

/* Returns PUBLISHED (helper.h). -ENOTRECOVERABLE: the private state needs a repair, and nothing was changed.
 */
int publish_run(struct worktree *worktree, json_t **ret, struct fault *fault);

/*
 * After publish_run, before the worktree goes or is exported: gives a ref under kept/ to each commit of the
 * job's refs, and to all trusted work, that would go with it. Returns a map like PUBLISHED's "displaced".
 * -ENOTEMPTY: some trusted work may be left without a ref.
 */
int publish_keep(struct worktree *worktree, json_t **ret, struct fault *fault);

/* Changes nothing. Returns {"head": a branch or null, "commit", "unpublished": {"refs": [...], "commits":
 * N}}. */
int publish_describe(struct worktree *worktree, json_t **ret, struct fault *fault);

/*
 * After publish_run: brings the base's newer refs to the private copy. Returns a report of what moved.
 * *ret_forward is helper.h's "forward", or NULL. rules may be NULL.
 */
int publish_sync(struct worktree *worktree, const struct rules *rules, json_t **ret, json_t **ret_forward,
		 struct fault *fault);

/* After the orders of that: if they have moved the branch, records that the base gave it the commit. */
int publish_note_forward(struct worktree *worktree, const char *name, const char *commit,
			 struct fault *fault);

/*
 * If trusted git has committed in the worktree, on top of the job's HEAD, moves the job's branch and index
 * there. It writes no working file. Where that is not so, or is not safe, it changes nothing and succeeds.
 */
int publish_take_in(struct worktree *worktree, struct fault *fault);
