/*
 * How a job's first process gets under its limits. Process 1 stays outside them,
 * so the OOM killer never picks it, and it always lives to report.
 *
 * The daemon sends an entry last, after the settings. Process 1's child applies it
 * to itself before exec. In cgroup v1, a thread that moves itself is also spared
 * the RCU grace period that moving another process costs.
 */
#pragma once

#include <stdint.h>

#include "base/fault.h"

#define LIMIT_CGROUPS_MAX 3

/* A zeroed entry limits nothing. */
struct limit_entry {
	int64_t data_bytes, processes, cpu_seconds; /* rlimits; 0: none */
	int cgroup_fds[LIMIT_CGROUPS_MAX];          /* writing "0" to one joins a cgroup */
	int cgroup_count;
	int failed_code; /* of the child, in applying the entry */
};

/* The daemon's side. Never waits. */
int limit_entry_send(int channel_fd, const struct limit_entry *entry);

/* Waits for it. It may set a variable, which the settings' own then replace. */
int limit_entry_receive(int channel_fd, struct limit_entry *ret);

/* Closes the cgroups' descriptors. Fails if the child could not apply the entry, and so ran nothing. */
int limit_entry_close(struct limit_entry *entry, struct fault *fault);
