/* Starting threads, and waiting with a deadline. Errors are negative errnos. */
#pragma once

#include <pthread.h>
#include <stdint.h>

/* Starts a detached thread. A stack_size of 0 is the default one. */
int thread_start(void *(*run)(void *data), void *data, size_t stack_size);

/* Calls run for each of up to THREAD_EACH_MAX items of that size, side by side as far as threads can be had.
 */
#define THREAD_EACH_MAX 32
void thread_each(void *(*run)(void *item), void *items, size_t size, size_t count);

/* Waits for a signal on condition. -ETIMEDOUT once clock_steady_us has reached until_us. */
int thread_wait(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t until_us);
