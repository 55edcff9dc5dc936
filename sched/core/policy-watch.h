/*
 * Keeps the policy in step with its two files. It looks at them each time it is asked, since no change
 * notification covers links, network storage and a folder that does not exist yet.
 *
 * For one thread.
 */
#pragma once

#include "sched/policy/policy.h"

struct policy_watch;

/*
 * Both paths are borrowed, and may be NULL. A malformed file is a fault. With bound_volume, so is one that
 * bind mounts of that volume can't enforce.
 */
int policy_watch_new(const char *dir, const char *bound_volume, struct policy_watch **ret,
		     struct fault *fault);
void policy_watch_free(struct policy_watch *watch);
DEFINE_AUTO(policy_watch, policy_watch_free)

/* The last good policy. Borrowed until the next call: take a reference to keep it. */
struct policy *policy_watch_get(struct policy_watch *watch);

/* What was wrong with the files at the last policy_watch_get, or NULL. */
const struct fault *policy_watch_fault(const struct policy_watch *watch);

/*
 * The policy_inert_rules of what policy_watch_get last gave. Logs them if they differ from those before.
 * Borrowed until the next call. NULL: no memory.
 */
json_t *policy_watch_review(struct policy_watch *watch, const struct config *config, const char *volume_path);
