#include "fs/view/common/workers.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/guard.h"
#include "base/thread.h"
#include "fs/view/common/meter.h"
#include "fs/view/common/polling.h"
#include "fs/view/common/view.h"

#define IDLE_MAX 4
#define STACK_SIZE (512 * 1024)
#define PAUSE_US 20

/*
 * A thread sleeps in epoll rather than in read, so that others can tell whether it may have a request. Each
 * has an epoll of its own, so that a request wakes only one.
 */
struct worker {
	/* Odd from before a read until the request is known to be no RELEASE, or is done. */
	_Alignas(64) atomic_uint phase;
	struct fuse_session *session; /* the pool's lock; NULL in a free place */
	int epoll_fd;
};

static struct {
	struct worker workers[VIEW_THREADS_MAX];
	pthread_mutex_t lock;
	unsigned count, idle;
	void (*on_end)(void);
} pool = { .lock = PTHREAD_MUTEX_INITIALIZER };

static void *worker_run(void *data);

/* Under the pool's lock, with a place free. */
static int worker_add(struct fuse_session *session)
{
	AUTO(close) int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	struct epoll_event event = { .events = EPOLLIN | EPOLLEXCLUSIVE };
	struct worker *worker = pool.workers;
	int r;

	if (epoll_fd < 0 || epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fuse_session_fd(session), &event) < 0)
		return errno_result(-1);
	while (worker->session)
		worker++;
	worker->session = session;
	worker->epoll_fd = epoll_fd;
	r = thread_start(worker_run, worker, STACK_SIZE);
	if (r < 0) {
		worker->session = NULL;
		return r;
	}
	fd_take(&epoll_fd);
	pool.count++;
	pool.idle++;
	return 0;
}

/* Leaves another thread listening. If none can be started, requests wait their turn. */
static void worker_turn_busy(struct fuse_session *session)
{
	GUARD(&pool.lock);

	if (--pool.idle == 0 && pool.count < VIEW_THREADS_MAX)
		worker_add(session);
}

/* False if the thread is not needed, and has lost its place. */
static bool worker_turn_idle(struct worker *worker, bool leads)
{
	GUARD(&pool.lock);

	if (pool.idle >= IDLE_MAX && !leads) {
		close(worker->epoll_fd);
		worker->session = NULL;
		pool.count--;
		return false;
	}
	pool.idle++;
	return true;
}

/* Returns the size of the request that it served, or what libfuse gave instead of one. */
static int worker_serve(struct worker *worker, struct fuse_buf *request)
{
	struct epoll_event event;
	unsigned opcode;
	bool is_release;
	int r;

	if (!polling_await(fuse_session_fd(worker->session))) {
		epoll_wait(worker->epoll_fd, &event, 1, -1);
		polling_stand_by();
	}
	worker->phase++;
	r = fuse_session_receive_buf(worker->session, request);
	opcode = r > 0 ? ((const struct fuse_in_header *)request->mem)->opcode : 0;
	is_release = opcode == FUSE_RELEASE;
	if (!is_release)
		worker->phase++;
	if (r <= 0)
		return r;
	meter_note(opcode < METER_OPCODES ? opcode : 0);
	worker_turn_busy(worker->session);
	fuse_session_process_buf(worker->session, request);
	if (is_release)
		worker->phase++;
	return r;
}

static void *worker_run(void *data)
{
	struct fuse_buf request = { 0 };

	for (;;) {
		int r = worker_serve(data, &request);

		if (r == -EINTR || r == -EAGAIN)
			continue;
		if (r <= 0)
			pool.on_end();
		if (r <= 0 || !worker_turn_idle(data, polling_served()))
			break;
	}
	free(request.mem);
	return NULL;
}

int workers_start(struct fuse_session *session, void (*on_end)(void), struct fault *fault)
{
	GUARD(&pool.lock);
	int fd = fuse_session_fd(session);
	int r = errno_result(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK));

	pool.on_end = on_end;
	if (r == 0)
		r = worker_add(session);
	return r < 0 ? fault_set(fault, r, "start a thread") : 0;
}

void workers_await_releases(void)
{
	for (size_t i = 0; i < VIEW_THREADS_MAX; i++) {
		unsigned phase = pool.workers[i].phase;

		while (phase % 2 && pool.workers[i].phase == phase)
			usleep(PAUSE_US);
	}
}

void workers_drain(struct fuse_session *session, int timeout_ms)
{
	struct pollfd device = { .fd = fuse_session_fd(session), .events = POLLIN };
	int64_t deadline_us = clock_steady_us() + timeout_ms * 1000L;

	while (poll(&device, 1, 0) > 0 && device.revents == POLLIN && clock_steady_us() < deadline_us)
		usleep(PAUSE_US);
}
