/*
 * A daemon's folder in one cgroup hierarchy: OWN/workfs-RANDOM, where OWN is the
 * group that it was started in. Nothing is made anywhere else.
 *
 * The daemon holds a flock on the folder. So a folder that can be locked was left
 * by a daemon that is dead, whatever its namespaces were, and is removed.
 */
#pragma once

#include <stdbool.h>

#include "base/fault.h"

struct cgroup_tree {
	int own_fd, fd; /* -1 while it is closed */
	char name[24];
	bool is_probe;  /* only makes its folder: no lock, no sweep, no move */
	bool has_moved; /* v2: this process is in NAME/daemon, and OWN hands its controllers down */
};

/* A tree stays closed after an error. */
int cgroup_tree_open_v1(struct cgroup_tree *tree, const char *controller, struct fault *fault);

/*
 * May move this process, so call it before it has children. Gives memory, pids and, if it can, cpu.
 * is_ours: OWN needs no mark of delegation from systemd.
 */
int cgroup_tree_open_v2(struct cgroup_tree *tree, bool is_ours, struct fault *fault);

/* Leaves OWN as it was found, except for groups that still hold a process. */
void cgroup_tree_close(struct cgroup_tree *tree);
