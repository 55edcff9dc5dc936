/*
 * The git helper's work that nobody asks for by name. Everything here blocks, and is safe beside other
 * threads and nodes, without the lease.
 *
 * Empty files in a context's state say that a ref may have moved and not been published. "publish.owed"
 * follows a failure. "publish.owed.N" is an intent: a mount or a file call, having no receipt, leaves one
 * before it can write, and locks byte N of "publish.lock" while it lives. Without that lock it is abandoned.
 */
#pragma once

#include "sched/core/node.h"

#define PUBLISH_INTENT_NAME_SIZE 40

/*
 * Publishes the manifest's worktrees: those that the object only has as keys, or all if it is NULL or a
 * publish is owed. A failure makes one owed. Returns an array with the helper's account of each, or with
 * {"worktree", "errno", "error"}, which is also logged.
 */
json_t *publishing_run(const struct node *node, const struct context *context, const json_t *manifest,
		       const json_t *only);

struct publish_cause {
	const json_t *touched;            /* as publishing_run's only */
	bool is_owed;                     /* even if no file says so */
	int64_t memory_bytes, timeout_ms; /* the job's limits, or 0 for the node's */
};

/* The same. Both spare a worktree that was not touched the repeat of a refusal (refusal.h). */
json_t *publishing_run_for(const struct node *node, const struct context *context, const json_t *manifest,
			   const struct publish_cause *cause);

/* Whether a publish has failed, or is abandoned: the writer that should have tried it is gone. */
bool publishing_is_owed(const struct context *context);
bool publishing_is_abandoned(const struct context *context);

/* Leaves an abandoned intent, for a writer that has died. */
void publishing_abandon(const struct context *context);

/* Embed it, zeroed. */
struct publish_intent {
	char name[PUBLISH_INTENT_NAME_SIZE]; /* "" while there is none */
	int lock_fd;
};

/* Before the first write. It can't fail: on a full volume, deleting must still work. */
void publishing_begin(const struct node *node, const struct context *context, struct publish_intent *intent);

/* With publishing_run's accounts, or NULL if no ref has moved. Does nothing without a begin. */
void publishing_end(const struct node *node, const struct context *context, struct publish_intent *intent,
		    const json_t *accounts);

/* The first of those accounts that tells of a failure, or NULL. A base that is gone doesn't count. */
const json_t *publishing_failure(const json_t *accounts);

/* Whether those accounts tell of private state that was rebuilt. It does not block. */
bool publishing_repaired(const json_t *accounts);

/* Calls an operation of worktree/helper.h that takes only the context. */
int publishing_call(const struct node *node, const char *op, const char *context, struct fault *fault);

/* Calls worktree.take_in. */
int publishing_take_in(const struct node *node, const char *context, const char *name, struct fault *fault);

/* Calls worktree.shield. */
int publishing_shield(const struct node *node, const char *context, const char *name, json_t *rules,
		      struct fault *fault);

/* Clears a deleted context from the bases. Logs what is set aside, and adds it to kept, which may be NULL. */
int publishing_prune(const struct node *node, const char *context, json_t *kept, struct fault *fault);

/* Whether a crash or a fault has left a worktree half added or half removed. */
bool publishing_is_unsettled(const json_t *manifest);

/* Calls worktree.keep after a publish. kept, unless NULL, gains the refs under which either has kept work. */
int publishing_keep(const struct node *node, const char *context, const json_t *accounts, json_t *kept,
		    struct fault *fault);
