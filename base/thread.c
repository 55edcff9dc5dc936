#include "base/thread.h"

int thread_start(void *(*run)(void *data), void *data, size_t stack_size)
{
	pthread_attr_t attributes;
	pthread_t thread;
	int r;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	if (stack_size)
		pthread_attr_setstacksize(&attributes, stack_size);
	r = -pthread_create(&thread, &attributes, run, data);
	pthread_attr_destroy(&attributes);
	return r;
}

int thread_wait(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t until_us)
{
	struct timespec until = { .tv_sec = until_us / 1000000, .tv_nsec = until_us % 1000000 * 1000 };

	return -pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}
