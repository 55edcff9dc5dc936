/*
 * The certificates that jobs trust: the system's, network.ca_file, and a CA of this daemon's own. They are
 * gathered into a bundle in the runtime folder, and a key store for Java beside it, which sandboxes show.
 */
#pragma once

#include "sched/egress/ca.h"

/* Embed it. A zeroed one is not made yet. */
struct trust {
	struct ca *ca;
	char *extra; /* the text of network.ca_file, or NULL */
	char *bundle_path;
};

/* The certificates of network.ca_file, malloc'd. It may block. */
int trust_read_extra(const char *ca_file, char **ret, struct fault *fault);

/* Takes over *extra, which may be NULL, for sandboxes yet to be built. The CA stays. A fault changes nothing.
 */
int trust_renew(struct trust *trust, char **extra, struct fault *fault);

/* Does nothing if it is made already. ca_file, unless NULL, is read if extra is not set yet. */
int trust_make(struct trust *trust, const char *runtime_path, const char *ca_file, struct fault *fault);
void trust_clear(struct trust *trust);
