/*
 * Threads that wait for network storage side by side. They are started while there is work, and end soon
 * after it. The pool's lock is also its owner's, so that taking a task and changing the queue are one step.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define IO_POOL_NEVER INT64_MAX

struct io_pool {
	pthread_mutex_t lock;
	pthread_cond_t woken;
	/*
	 * Under the lock, which it may release meanwhile: does one task, and returns 0. With none to do, it
	 * returns the steady time at which there will be one, or IO_POOL_NEVER.
	 */
	int64_t (*work)(void);
	unsigned threads, idle;
	int64_t due_us; /* for which one of the idle threads waits, or 0 */
};

#define IO_POOL_INIT(function)                                                                               \
	{                                                                                                    \
		.lock = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER, .work = (function)     \
	}

/* Shares out so many descriptors among the pools, before any is used. */
void io_pools_set_up(long descriptors);

/* How many folders the owner of a pool may keep open, besides what its threads hold. */
unsigned io_pool_folders_max(void);

/* Under the lock: has one more thread look for work. A task calls it too, if it leaves others behind. */
void io_pool_wake(struct io_pool *pool);

/* Under the lock: waits for a signal on done. If no thread could be started, it does a task itself instead.
 */
void io_pool_await(struct io_pool *pool, pthread_cond_t *done);
