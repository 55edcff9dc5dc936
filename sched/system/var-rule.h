/* Decides what jobs see of the host's /var, and which services' folders they have in /run. */
#pragma once

/* Gets an absolute path. A negative errno ends the search. */
typedef int var_rule_found(void *data, const char *path);

/*
 * Finds the folders of /var/lib and /var/cache that hold what packages generated, and /run/NAME for each
 * service that expects that. It never looks at volume_path.
 */
int var_rule_search(const char *volume_path, var_rule_found *found, void *data);
