/*
 * settings.json and sources.json together. A policy never changes once loaded, so any thread that holds a
 * reference may use it.
 */
#pragma once

#include "sched/policy/judgement.h"

struct config;

struct policy {
	_Atomic unsigned references;
	struct settings *settings; /* NULL: there is no such file */
	struct sources *sources;   /* likewise */

	/* From sources.json; 0: not given. */
	int64_t max_time_ms, max_memory_bytes;
};

/* A missing folder or file is no error. A malformed one is, with its place. */
int policy_load(const char *dir, struct policy **ret, struct fault *fault);

/* Refuses, with its place, what only a FUSE view of this volume could enforce. */
int policy_check_binds(const struct policy *policy, const char *volume_path, struct fault *fault);

struct policy *policy_ref(struct policy *policy);
void policy_unref(struct policy *policy);
DEFINE_AUTO(policy, policy_unref)

/*
 * The denials that a view of this context enforces, as fs/view/server/control.h's "rules". former_ids is an
 * array, or NULL. NULL: no memory.
 */
json_t *policy_file_rules(const struct policy *policy, const char *volume_path, const char *context,
			  const json_t *former_ids);

/* Whether the proxy lets a job reach hosts that nobody named. allows_public is from workfs.json. */
bool policy_reaches_any_host(const struct policy *policy, bool allows_public);

/* What a sandbox masks. The lists end with NULL. */
struct masks {
	char **programs; /* names that are denied outright */
	char **paths;    /* absolute patterns (base/glob.h) whose reading is denied; none is in /proc */
};

const struct masks *policy_masks(const struct policy *policy);
