/* The limit that cgroups put on a process's CPU time. */
#pragma once

#include <stdbool.h>

/*
 * True if the group, or one above it, allows less than that many cores. list is a file like
 * /proc/self/cgroup, and root a folder like /sys/fs/cgroup. What can't be read is no limit.
 */
bool cgroup_quota_is_below(const char *list, const char *root, unsigned cores);
