/*
 * The local folder in which view servers keep what jobs have written and the volume doesn't have yet. It
 * holds a folder for each server, and the file through which they share the node's limit. Several daemons may
 * use one.
 *
 * A server's folder is in use while the daemon that made it lives, which a record lock shows, or while
 * someone holds a flock on it. The first covers a server that is still starting, and the second one that has
 * outlived its daemon.
 */
#pragma once

#include "fs/volume/volume.h"
#include "sched/config/config.h"

struct stage_dir {
	char *path; /* fixed once it is open, so workers may read it. NULL: this node never writes behind. */

	/* Private, and the loop's. */
	int fd;
	const char *daemon_name;
	bool is_default, has_complained;
	struct fault failure; /* why fd is not open */
	unsigned long folder_count;
};

/* Returns the malloc'd path, which need not exist. Refuses a "stage_dir" inside the volume. */
int stage_dir_find(const struct config *config, const char *runtime_path, const char *volume_path, char **ret,
		   struct fault *fault);

/* Whether the folder at path, or else one made there, would do. Returns the node's limit in it, in bytes. */
int64_t stage_dir_probe(const char *path, const struct config *config, struct fault *fault);

/*
 * daemon_name is hex digits that no other daemon has, and is borrowed. It fails only as stage_dir_find does:
 * a node can work without a stage.
 */
int stage_dir_open(struct stage_dir *stage, const struct config *config, const char *runtime_path,
		   const struct volume *volume, const char *daemon_name, struct fault *fault);
void stage_dir_close(struct stage_dir *stage);

/*
 * Makes a folder for one server, and returns the "stage" of its "start" (fs/view/server/control.h). *ret_name
 * is malloc'd. NULL: the server goes without. If that is for a fault, the first in a row is logged.
 */
json_t *stage_dir_allot(struct stage_dir *stage, const struct config *config, char **ret_name);

/* These two are for workers, and log their faults. The first is for a server that is gone. */
void stage_dir_remove(const struct stage_dir *stage, const char *name);

/* Removes the servers' folders that are not in use. */
void stage_dir_sweep(const struct stage_dir *stage);
