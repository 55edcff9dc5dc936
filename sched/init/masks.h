/* Finds what the policy denies in a job's file tree, and covers it. docs/reference/sandbox.md says how. */
#pragma once

#include "base/fault.h"
#include "sched/init/init.h"

/* Call while the host's tree is in sight: a pattern may name a shown path through a link that jobs lack. */
int masks_resolve(struct init_settings *settings, struct fault *fault);

/* Call in the new root, before it is sealed. */
int masks_apply(const struct init_settings *settings, struct fault *fault);
