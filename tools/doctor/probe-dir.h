/* A folder with a random name to try things in, so that any number of probes can run beside a daemon. */
#pragma once

#include <limits.h>

#include "base/fault.h"

/* Holds no pointer or descriptor, so that another process can remove it. */
struct probe_dir {
	char parent[PATH_MAX];
	char name[40]; /* "": there is no folder */
};

/* Returns a descriptor of the new folder. Also removes those that killed probes left in parent an hour ago.
 */
int probe_dir_make(struct probe_dir *probe_dir, const char *parent, struct fault *fault);

/* Close its files first. */
int probe_dir_remove(struct probe_dir *probe_dir, struct fault *fault);
