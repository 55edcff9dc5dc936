/*
 * What the next daemon must know of a mount: a JSON file for each, in the runtime folder's MOUNTS_FOLDER. The
 * records mean nothing after the machine has restarted.
 */
#pragma once

#include "sched/helpers/shared-view.h"

struct mount_record {
	int64_t number; /* which names it, here and to its server */
	char *path;
	struct view_key key;
	struct mount_owner owner;
	bool read_only;

	/* As it was last mounted. */
	int64_t socket_number;         /* of its server */
	struct mount_owner jobs_owner; /* likewise */
	bool shares;                   /* it is a copy of the jobs' view */
	int layers;                    /* 2 if it covers a dead mount of its own */
};

/* Thread-safe. */
int mount_record_save(const struct node *node, const struct mount_record *record, struct fault *fault);
void mount_record_remove(const struct node *node, const struct mount_record *record);

/* Calls found for each record of this volume, which takes over its path. Removes the others. */
void mount_records_each(const struct node *node, void (*found)(struct mount_record *record, void *data),
			void *data);
