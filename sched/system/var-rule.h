/* Decides what jobs see of the host's /var, and which services' folders they have in /run. */
#pragma once

#include <sys/types.h>

#include "sched/system/stamps.h"

/* The methods get absolute paths. A negative errno ends the search. */
struct var_search {
	const char *volume_path; /* never looked at */
	struct stamps *stamps;   /* gets the folders in which a stray is likely to appear */
	int (*found)(void *data, const char *path);
	int (*found_stray)(void *data, const char *path, ino_t inode);
	void *data;
};

/*
 * Finds the folders of /var/lib and /var/cache that hold what packages installed or generated, and /run/NAME
 * for each service that expects that. Before a folder come its strays: whatever neither a package's checksum
 * nor var-forms.h vouches for.
 */
int var_rule_search(const struct var_search *search);
