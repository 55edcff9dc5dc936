/*
 * The certificates that jobs trust: the system's, network.ca_file, and a CA of this daemon's own. They are
 * gathered once, into one file in the runtime folder that every sandbox shows.
 */
#pragma once

#include "sched/egress/ca.h"

/* Embed it. A zeroed one is not made yet. */
struct trust {
	struct ca *ca;
	char *extra; /* the text of network.ca_file, or NULL */
	char *bundle_path;
};

/* Does nothing if it is made already. ca_file may be NULL. */
int trust_make(struct trust *trust, const char *runtime_path, const char *ca_file, struct fault *fault);
void trust_clear(struct trust *trust);
