/*
 * The daemons whose death another should look into, and what was learned of those that died.
 *
 * A daemon holds a lock on its entry in .workfs/roster for as long as it lives. A free lock is only a reason
 * to look: the storage also frees that of a node that is cut off. Names have one component.
 */
#pragma once

#include <jansson.h>

#include "fs/volume/volume.h"

/* Returns the descriptor that holds the lock. */
int node_registry_join(const struct volume *volume, const char *name, const json_t *entry,
		       struct fault *fault);

/* Closes fd. */
void node_registry_leave(const struct volume *volume, const char *name, int fd);

/*
 * Visits each entry whose lock is free, holding it meanwhile, and removes those for which visit returns true.
 * entry is NULL if it is not JSON.
 */
int node_registry_each_dead(const struct volume *volume, const char *own_name,
			    bool (*visit)(void *data, const json_t *entry), void *data, struct fault *fault);

/* Keeps end for at least 90 days. */
int node_registry_write_end(const struct volume *volume, const char *name, const json_t *end,
			    struct fault *fault);

/* NULL if none was kept, or it can't be read. */
json_t *node_registry_read_end(const struct volume *volume, const char *name);
