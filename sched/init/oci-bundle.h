/*
 * The OCI bundle. Its root is the job's tree as the plan's steps have made it, masks and generated files
 * included, and its list of mounts is derived from the same steps.
 *
 * It lies in the stage: a second tree, for the runtime alone, which shows the system's folders on a tmpfs. So
 * the runtime sees no more of the host than that, and its state goes with the job's namespaces.
 */
#pragma once

#include "sched/init/mount-steps.h"

#define BUNDLE_PATH "/.bundle"
#define BUNDLE_CGROUPS_PATH "/sys/fs/cgroup" /* an empty folder */

/* oci-statx.c, compiled. */
extern const unsigned char bundle_statx[];
extern const size_t bundle_statx_size;

/* Adds the places of our own files. Call it before plan_make. */
void bundle_plan_own_files(struct mount_steps *plan, bool is_gvisor);

/* The stage's steps, with the program at runtime_path. */
int bundle_plan_stage(const struct mount_steps *plan, const char *runtime_path, struct mount_steps *stage,
		      struct fault *fault);

/* Call in the finished tree of plan. Leaves the process in the stage. init_fd reads workfs-init. */
int bundle_make(struct mount_steps *plan, struct mount_steps *stage, int init_fd, struct fault *fault);
