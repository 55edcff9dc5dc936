/*
 * Holds jobs to their memory, processes and CPU, by the best means that the host
 * offers. docs/limits.md says what each means can and can't do.
 *
 * Thread-safe, but an enclosure is for one thread at a time. Making and freeing
 * one takes the kernel's global cgroup lock, so do that off the loop's thread.
 */
#pragma once

#include "sched/policy/config.h"
#include "sched/sandbox/limit-entry.h"

struct limiter;
struct enclosure; /* one job's limits, and its groups */

struct limit_usage {
	int64_t peak_memory_bytes; /* negative: not known */
	bool reached_memory;       /* the kernel killed a process, because of this very limit */
	bool reached_processes;    /* it refused a process or a thread, likewise */
};

/*
 * Call it before the process has children. With LIMIT_AUTO it falls back, and leaves the reason in the fault.
 * A trial changes no group that was there, and can make no enclosure.
 */
int limiter_new(enum limit_means means, bool is_trial, struct limiter **ret, struct fault *fault);
void limiter_free(struct limiter *limiter);
DEFINE_AUTO(limiter, limiter_free)

enum limit_means limiter_means(const struct limiter *limiter);

/* Fails unless its means can hold a job under gVisor. */
int limiter_check_for_gvisor(const struct limiter *limiter, struct fault *fault);

int enclosure_new(struct limiter *limiter, const struct job_limits *wanted, struct enclosure **ret,
		  struct fault *fault);

/* Once its processes are gone. A group that still has some stays until the limiter is freed. */
void enclosure_free(struct enclosure *enclosure);
DEFINE_AUTO(enclosure, enclosure_free)

/* Those that are in force; the others are 0. */
const struct job_limits *enclosure_limits(const struct enclosure *enclosure);

/*
 * Once, at any time between sandbox_start and sandbox_run. From then on the groups hold a process, until the
 * sandbox is gone.
 */
int enclosure_send(struct enclosure *enclosure, int channel_fd, struct fault *fault);

/* Only reads counters, so the loop may call it. */
struct limit_usage enclosure_usage(const struct enclosure *enclosure);
