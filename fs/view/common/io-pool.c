#include "fs/view/common/io-pool.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/thread.h"

#define THREADS_MAX 64
#define FOLDERS_MAX 512
#define IDLE_US 2000000
#define RETRY_US 10000
#define STACK_SIZE ((size_t)256 * 1024)

static unsigned threads_max = 1, folders_max = 1;

/* A thread holds up to four descriptors, and a staged tree two. There are three pools. */
void io_pools_set_up(long descriptors)
{
	threads_max = MAX(1, MIN(THREADS_MAX, descriptors / 24));
	folders_max = MAX(1, MIN(FOLDERS_MAX, descriptors / 8));
}

unsigned io_pool_folders_max(void)
{
	return folders_max;
}

/* False once it has had nothing to do for long enough. */
static bool pool_idle(struct io_pool *pool, int64_t due_us)
{
	bool keeps_time = due_us != IO_POOL_NEVER && (!pool->due_us || due_us < pool->due_us);
	int r;

	if (keeps_time)
		pool->due_us = due_us;
	pool->idle++;
	r = thread_wait(&pool->woken, &pool->lock, keeps_time ? due_us : clock_steady_us() + IDLE_US);
	pool->idle--;
	if (keeps_time && pool->due_us == due_us)
		pool->due_us = 0;
	return r == 0 || keeps_time;
}

static void *pool_run(void *data)
{
	struct io_pool *pool = data;
	GUARD(&pool->lock);
	bool stays = true;

	pool->idle--;
	/* It looks once more after a timeout, which may have swallowed a signal. */
	for (int64_t due_us;
	     (due_us = pool->work()) == 0 || stays || (due_us != IO_POOL_NEVER && !pool->due_us);)
		stays = due_us == 0 || pool_idle(pool, due_us);
	pool->threads--;
	return NULL;
}

void io_pool_wake(struct io_pool *pool)
{
	if (pool->idle > 0) {
		pthread_cond_signal(&pool->woken);
	} else if (pool->threads < threads_max && thread_start(pool_run, pool, STACK_SIZE) == 0) {
		pool->threads++;
		pool->idle++;
	}
}

void io_pool_await(struct io_pool *pool, pthread_cond_t *done)
{
	if (pool->threads == 0)
		io_pool_wake(pool);
	if (pool->threads > 0)
		pthread_cond_wait(done, &pool->lock);
	else if (pool->work() != 0)
		thread_wait(done, &pool->lock, clock_steady_us() + RETRY_US);
}
