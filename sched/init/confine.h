/* What process 1 does to itself, and the job inherits: namespaces, identity, privileges and limits. */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

/* Leaves the daemon's descriptors, session, keyring and remaining namespaces. Needs no mapped ids. */
int confine_unshare(struct fault *fault);

/* Once the job's /proc is mounted: lets jobs listen on any port, also one that an earlier job has just used.
 */
int confine_tune_network(struct fault *fault);

/* Takes the job's ids, and keeps the capabilities for building. */
int confine_become_job(bool drop_groups, struct fault *fault);

/* Gives up every capability for good, and sets the job's limits. */
int confine_finish(struct fault *fault);
