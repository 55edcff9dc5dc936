#include "base/thread.h"

#include <assert.h>

#define EACH_STACK_SIZE ((size_t)256 * 1024)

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

void thread_each(void *(*run)(void *item), void *items, size_t size, size_t count)
{
	pthread_t threads[THREAD_EACH_MAX];
	pthread_attr_t attributes;
	size_t started = 0;

	assert(count <= THREAD_EACH_MAX);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, EACH_STACK_SIZE);
	for (size_t i = 0; i < count; i++) {
		void *item = (char *)items + i * size;

		if (i + 1 < count && pthread_create(&threads[started], &attributes, run, item) == 0)
			started++;
		else
			run(item);
	}
	pthread_attr_destroy(&attributes);
	while (started > 0)
		pthread_join(threads[--started], NULL);
}

int thread_wait(pthread_cond_t *condition, pthread_mutex_t *lock, int64_t until_us)
{
	struct timespec until = { .tv_sec = until_us / 1000000, .tv_nsec = until_us % 1000000 * 1000 };

	return -pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &until);
}
