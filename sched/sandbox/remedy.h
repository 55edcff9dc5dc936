/* Names what on this machine stands in the way of a sandbox, and how to remove it. */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

#define REMEDY_MASKED_PROC                                                                                   \
	"unmask the container's /proc, with procMount: Unmasked or --security-opt systempaths=unconfined, "  \
	"or mount a second, whole proc in it"

/* For a fault from a call on namespaces, ids or mounts: adds the remedy, if one is known. Returns its code.
 */
int remedy_add(struct fault *fault);

/* Returns the root that a view's keeper has sent (fs/view/server/control.h). If it was refused, this explains
 * the start's fault. */
int view_root_receive(int keeper_fd, struct fault *fault);

/* Whether this process lacks any of a set, which has the bit 1 << CAP_NAME for each. */
bool capabilities_are_missing(unsigned capabilities);
