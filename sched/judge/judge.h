/* Decides whether the policy allows a command. */
#pragma once

#include "sched/policy/policy.h"

struct config;

/* May block on the volume, and is quick when neither file exists. *ret starts zeroed. */
int policy_judge(const struct policy *policy, const struct subject *subject, struct judgement *ret,
		 struct fault *fault);

/*
 * The rules that can have no effect on this node, as an array of {"file", "rule", "effect", "why"}. NULL: no
 * memory. It resolves links in the host's paths, but doesn't look into the volume.
 */
json_t *policy_inert_rules(const struct policy *policy, const struct config *config, const char *volume_path);
