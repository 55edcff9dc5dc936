/*
 * Holds jobs to their memory, processes and CPU, by the best means that the host
 * offers. docs/reference/jobs.md says what each means can and can't do.
 *
 * Thread-safe, but a limit group is for one thread at a time. Making and freeing
 * one takes the kernel's global cgroup lock, so do that off the loop's thread.
 */
#pragma once

#include "sched/config/config.h"
#include "sched/sandbox/limit-entry.h"

struct limiter;
struct limit_group; /* one job's limits, and its groups */

struct limit_usage {
	int64_t peak_memory_bytes; /* negative: not known */
	bool reached_memory;       /* the kernel killed a process, because of this very limit */
	bool reached_processes;    /* it refused a process or a thread, likewise */
};

/*
 * Call it before the process has children. With LIMIT_AUTO it falls back, and leaves the reason in the fault.
 * A probe changes no group that was there, and can make no limit group.
 */
int limiter_new(enum limit_means means, bool is_probe, struct limiter **ret, struct fault *fault);
void limiter_free(struct limiter *limiter);
DEFINE_AUTO(limiter, limiter_free)

enum limit_means limiter_means(const struct limiter *limiter);

/* Fails unless its means can hold a job under gVisor. */
int limiter_check_for_gvisor(const struct limiter *limiter, struct fault *fault);

int limit_group_new(struct limiter *limiter, const struct job_limits *wanted, struct limit_group **ret,
		    struct fault *fault);

/* Once its processes are gone. A group that still has some stays until the limiter is freed. */
void limit_group_free(struct limit_group *group);
DEFINE_AUTO(limit_group, limit_group_free)

/* Those that are in force; the others are 0. */
const struct job_limits *limit_group_limits(const struct limit_group *group);

/* For one sandbox_start. From then on the groups hold a process, until the sandbox is gone. */
struct limit_entry *limit_group_entry(struct limit_group *group);

/* Only reads counters, so the loop may call it. */
struct limit_usage limit_group_usage(const struct limit_group *group);
