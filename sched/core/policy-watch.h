/*
 * Keeps the policy in step with its two files. It must be told to look at them, since no change
 * notification covers links, network storage and a folder that does not exist yet.
 *
 * For one thread, except that policy_watch_read may run on another, beside the functions that only get.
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

/* Looks at the files, which may block. Follow each call with policy_watch_adopt. */
void policy_watch_read(struct policy_watch *watch, const struct config *config, const char *volume_path);

/* Puts what was read into force, and logs a new fault or new inert rules. */
void policy_watch_adopt(struct policy_watch *watch);

/* Each of these is borrowed until the next policy_watch_adopt. */

/* The last good policy. */
struct policy *policy_watch_get(const struct policy_watch *watch);

/* What was wrong with the files, or NULL. */
const struct fault *policy_watch_fault(const struct policy_watch *watch);

/* Its policy_inert_rules. NULL before the first reading, or for want of memory. */
json_t *policy_watch_inert_rules(const struct policy_watch *watch);
