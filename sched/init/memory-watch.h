/*
 * Adds up the memory of a job that has no cgroup, from the sandbox's /proc. An rlimit binds each process
 * alone, and doesn't cover shared memory.
 *
 * It counts what can't be dropped to make room: anonymous and shared memory, also when swapped out. Where
 * the kernel doesn't say whether two figures overlap, it errs low, so that no job is ended in error.
 */
#pragma once

#include <stdint.h>

struct memory_watch {
	int64_t limit_bytes; /* 0: nothing is watched */
	int64_t due_us;      /* of the next look, on the steady clock; 0: none */
};

void memory_watch_start(struct memory_watch *watch, int64_t limit_bytes);

/* Looks, if that is due. Returns how many bytes the job holds if that is above the limit, or else 0. */
int64_t memory_watch_check(struct memory_watch *watch, int proc_fd);
