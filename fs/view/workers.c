#include "fs/view/workers.h"

#include <fuse_lowlevel.h>
#include <signal.h>

#include "fs/view/guard.h"
#include "fs/view/view.h"

#define IDLE_MAX 4
#define STACK_SIZE (512 * 1024)

static struct {
	pthread_mutex_t lock;
	unsigned count, idle;
} pool = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void *worker_run(void *session);

/* Under the pool's lock. */
static int worker_add(struct fuse_session *session)
{
	pthread_attr_t attributes;
	pthread_t thread;
	int r;

	pthread_attr_init(&attributes);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	pthread_attr_setstacksize(&attributes, STACK_SIZE);
	r = -pthread_create(&thread, &attributes, worker_run, session);
	pthread_attr_destroy(&attributes);
	if (r == 0) {
		pool.count++;
		pool.idle++;
	}
	return r;
}

/* Leaves another thread listening. If none can be started, requests wait their turn. */
static void worker_turn_busy(struct fuse_session *session)
{
	GUARD(&pool.lock);

	if (--pool.idle == 0 && pool.count < VIEW_THREADS_MAX)
		worker_add(session);
}

/* False if the thread is not needed. */
static bool worker_turn_idle(void)
{
	GUARD(&pool.lock);

	if (pool.idle >= IDLE_MAX) {
		pool.count--;
		return false;
	}
	pool.idle++;
	return true;
}

static void *worker_run(void *session)
{
	struct fuse_buf request = { 0 };

	for (;;) {
		int r = fuse_session_receive_buf(session, &request);

		if (r == -EINTR || r == -EAGAIN)
			continue;
		if (r <= 0) {
			kill(getpid(), SIGTERM);
			break;
		}
		worker_turn_busy(session);
		fuse_session_process_buf(session, &request);
		if (!worker_turn_idle())
			break;
	}
	free(request.mem);
	return NULL;
}

int workers_start(struct fuse_session *session, struct fault *fault)
{
	GUARD(&pool.lock);
	int r = worker_add(session);

	return r < 0 ? fault_set(fault, r, "start a thread") : 0;
}
