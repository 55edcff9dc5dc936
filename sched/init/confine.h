/* What process 1 does to itself, and the job inherits: namespaces, identity, privileges and limits. */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

/* Leaves the daemon's descriptors, session, keyring and remaining namespaces. Needs no mapped ids. */
int confine_unshare(struct fault *fault);

/* Makes the socket on which the job reaches its proxy. */
int confine_listen(int *ret, struct fault *fault);

/* Takes the job's ids, and keeps the capabilities for building. */
int confine_become_job(bool drop_groups, struct fault *fault);

/* Gives up every capability for good, and sets the job's limits. */
int confine_finish(struct fault *fault);
