/*
 * Shows a job its own cgroups in /sys/fs/cgroup, read-only, as a container sees them. Runtimes size their
 * heaps and thread pools by the limits there. Where any of this is refused, the job does without.
 */
#pragma once

#include "sched/init/mount-steps.h"
#include "sched/sandbox/limit-entry.h"

/* Appends a step of that kind for each hierarchy. */
void cgroup_view_plan(struct mount_steps *steps, enum mount_step_kind kind);

/*
 * Moves the caller to a cgroup namespace whose root is the entry's groups, though not into those groups.
 * Returns the settings' cgroup_hierarchies, which is 0 if it could not.
 */
unsigned cgroup_view_enter(const struct limit_entry *entry);

/* A detached mount of a v1 controller's hierarchy, or with NULL of v2's; or a negative errno. */
int cgroup_view_open(const char *controller);
