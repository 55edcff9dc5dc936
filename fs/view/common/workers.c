#include "fs/view/common/workers.h"

#include <fcntl.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "base/guard.h"
#include "base/thread.h"
#include "fs/view/common/meter.h"
#include "fs/view/common/polling.h"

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
	/* Changed under the pool's lock. */
	int epoll_fd;
	struct fuse_in_header serving;    /* or zeros */
	struct actor *_Atomic failed_for; /* if that request has had its answer from workers_fail_stuck */
	struct view *view;                /* NULL in a free place */
};

/* A request that frees what a failed one may still be using. */
struct put_off {
	struct list link;
	struct fuse_in_header request[];
};

struct pool {
	struct worker workers[VIEW_THREADS_MAX];
	pthread_mutex_t lock;
	pthread_cond_t emptied;
	unsigned count, idle;
	struct list put_off;
	int stop_fd;
	atomic_bool is_stopping, has_ended;
	void (*on_end)(struct view *view);
	struct polling *polling;
	struct change_requests changes; /* the lock of all_changes */
};

static pthread_mutex_t changes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct change_requests all_changes;

static void *worker_run(void *data);

/* Under the pool's lock, with a place free. */
static int worker_add(struct view *view)
{
	AUTO(close) int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	struct epoll_event request = { .events = EPOLLIN | EPOLLEXCLUSIVE }, stop = { .events = EPOLLIN };
	struct pool *pool = view->pool;
	struct worker *worker = pool->workers;
	int r;

	if (epoll_fd < 0 ||
	    epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fuse_session_fd(view->session), &request) < 0 ||
	    epoll_ctl(epoll_fd, EPOLL_CTL_ADD, pool->stop_fd, &stop) < 0)
		return errno_result(-1);
	while (worker->view)
		worker++;
	worker->view = view;
	worker->epoll_fd = epoll_fd;
	r = thread_start(worker_run, worker, STACK_SIZE);
	if (r < 0) {
		worker->view = NULL;
		return r;
	}
	fd_take(&epoll_fd);
	pool->count++;
	pool->idle++;
	return 0;
}

/* Leaves another thread listening. If none can be started, requests wait their turn. */
static void worker_turn_busy(struct worker *worker, struct view *view, const struct fuse_in_header *header)
{
	GUARD(&view->pool->lock);

	worker->serving = *header;
	if (--view->pool->idle == 0 && view->pool->count < VIEW_THREADS_MAX)
		worker_add(view);
}

/* Under the pool's lock, after which the pool may be freed. */
static void worker_leave(struct pool *pool, struct worker *worker)
{
	close(worker->epoll_fd);
	worker->view = NULL;
	if (--pool->count == 0)
		pthread_cond_signal(&pool->emptied);
}

/* False if the thread is not needed, and has lost its place. */
static bool worker_turn_idle(struct pool *pool, struct worker *worker, bool leads)
{
	GUARD(&pool->lock);

	if (pool->idle >= IDLE_MAX && !leads) {
		worker_leave(pool, worker);
		return false;
	}
	pool->idle++;
	return true;
}

static bool request_may_change(const struct view *view, const struct fuse_in_header *header)
{
	const struct fuse_open_in *opening = (const void *)(header + 1);

	switch (header->opcode) {
	case FUSE_OPEN:
		return !view->read_only && (opening->flags & (O_ACCMODE | O_TRUNC)) != O_RDONLY;
	case FUSE_COPY_FILE_RANGE:
	case FUSE_CREATE:
	case FUSE_FALLOCATE:
	case FUSE_FLUSH:
	case FUSE_LINK:
	case FUSE_MKDIR:
	case FUSE_MKNOD:
	case FUSE_REMOVEXATTR:
	case FUSE_RENAME:
	case FUSE_RENAME2:
	case FUSE_RMDIR:
	case FUSE_SETATTR:
	case FUSE_SETXATTR:
	case FUSE_SYMLINK:
	case FUSE_UNLINK:
	case FUSE_WRITE:
		return !view->read_only;
	default:
		return false;
	}
}

static void changes_count(uint64_t *own, uint64_t *all)
{
	GUARD(&changes_lock);

	++*own;
	++*all;
}

struct change_requests workers_of_others(const struct view *view)
{
	GUARD(&changes_lock);
	struct change_requests own = view->pool ? view->pool->changes : (struct change_requests){ 0 };

	return (struct change_requests){ all_changes.begun - own.begun, all_changes.finished - own.finished };
}

static bool request_frees(const struct fuse_in_header *request, const struct fuse_in_header *failed)
{
	return request->opcode == FUSE_FORGET || request->opcode == FUSE_BATCH_FORGET ||
	       request->nodeid == failed->nodeid || failed->opcode == FUSE_COPY_FILE_RANGE;
}

/* The kernel keeps a request's files and inodes only until it has an answer. Without memory, they leak. */
static bool request_put_off(struct pool *pool, const struct fuse_in_header *request)
{
	if (request->opcode != FUSE_FORGET && request->opcode != FUSE_BATCH_FORGET &&
	    request->opcode != FUSE_RELEASE && request->opcode != FUSE_RELEASEDIR)
		return false;

	GUARD(&pool->lock);
	for (size_t i = 0; i < VIEW_THREADS_MAX; i++) {
		struct put_off *kept;

		if (!pool->workers[i].failed_for || !request_frees(request, &pool->workers[i].serving))
			continue;
		kept = malloc(sizeof(*kept) + request->len);
		if (kept) {
			memcpy(kept->request, request, request->len);
			list_append(&pool->put_off, &kept->link);
		}
		return true;
	}
	return false;
}

/* Returns the actor for which its request was failed, or NULL. With one, it takes what was put off. */
static struct actor *worker_end_request(struct pool *pool, struct worker *worker, struct list *due)
{
	GUARD(&pool->lock);

	worker->serving = (struct fuse_in_header){ 0 };
	if (!worker->failed_for)
		return NULL;
	LIST_EACH (kept, &pool->put_off, struct put_off, link) {
		list_remove(&kept->link);
		list_append(due, &kept->link);
	}
	return atomic_exchange(&worker->failed_for, NULL);
}

static void worker_finish(struct worker *worker, struct view *view)
{
	struct list due = { &due, &due };
	AUTO(actor_put) struct actor *failed_for = worker_end_request(view->pool, worker, &due);

	LIST_EACH (kept, &due, struct put_off, link) {
		if (!request_put_off(view->pool, kept->request))
			fuse_session_process_buf(
				view->session,
				&(struct fuse_buf){ .size = kept->request->len, .mem = kept->request });
		free(kept);
	}
	if (failed_for)
		failed_for->requests--;
}

static void worker_answer(struct worker *worker, struct view *view, const struct fuse_buf *request)
{
	const struct fuse_in_header *header = request->mem;
	bool may_change = request_may_change(view, header);

	meter_note(header->opcode < METER_OPCODES ? header->opcode : 0);
	worker_turn_busy(worker, view, header);
	if (may_change)
		changes_count(&view->pool->changes.begun, &all_changes.begun);
	actor_request_begin(view, (pid_t)header->pid, &worker->failed_for);
	if (!request_put_off(view->pool, header))
		fuse_session_process_buf(view->session, request);
	actor_request_end();
	if (may_change)
		changes_count(&view->pool->changes.finished, &all_changes.finished);
	worker_finish(worker, view);
}

/* Returns the size of the request that it served, or what libfuse gave instead of one. */
static int worker_serve(struct worker *worker, struct view *view, struct fuse_buf *request)
{
	struct epoll_event event;
	bool is_release;
	int r;

	if (!polling_await(fuse_session_fd(view->session), view->pool->stop_fd)) {
		epoll_wait(worker->epoll_fd, &event, 1, -1);
		polling_stand_by();
	}
	if (view->pool->is_stopping)
		return 0;
	worker->phase++;
	r = fuse_session_receive_buf(view->session, request);
	is_release = r > 0 && ((const struct fuse_in_header *)request->mem)->opcode == FUSE_RELEASE;
	if (!is_release)
		worker->phase++;
	if (r > 0)
		worker_answer(worker, view, request);
	if (is_release)
		worker->phase++;
	return r;
}

static void *worker_run(void *data)
{
	struct worker *worker = data;
	struct view *view = worker->view;
	struct pool *pool = view->pool;
	struct fuse_buf request = { 0 };
	int r;

	polling_join(pool->polling);
	do
		r = worker_serve(worker, view, &request);
	while (r == -EINTR || r == -EAGAIN || (r > 0 && worker_turn_idle(pool, worker, polling_served())));
	free(request.mem);
	if (r > 0)
		return NULL;
	polling_leave();
	if (!atomic_exchange(&pool->has_ended, true))
		pool->on_end(view);

	GUARD(&pool->lock);
	worker_leave(pool, worker);
	return NULL;
}

int workers_start(struct view *view, void (*on_end)(struct view *view), struct fault *fault)
{
	struct pool *pool = aligned_alloc(_Alignof(struct pool), sizeof(*pool));
	int fd = fuse_session_fd(view->session), r;

	if (!pool)
		return fault_set(fault, -ENOMEM, "start a thread");
	*pool = (struct pool){ .lock = PTHREAD_MUTEX_INITIALIZER,
			       .emptied = PTHREAD_COND_INITIALIZER,
			       .put_off = { &pool->put_off, &pool->put_off },
			       .stop_fd = errno_result(eventfd(0, EFD_CLOEXEC)),
			       .on_end = on_end,
			       .polling = view->may_poll ? polling_new() : NULL };
	pthread_mutex_lock(&changes_lock);
	view->pool = pool;
	pthread_mutex_unlock(&changes_lock);

	GUARD(&pool->lock);
	r = pool->stop_fd;
	if (r >= 0)
		r = errno_result(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK)) ?: worker_add(view);
	return r < 0 ? fault_set(fault, r, "start a thread") : 0;
}

void workers_stop(struct view *view)
{
	struct pool *pool = view->pool;

	if (!pool)
		return;
	pool->has_ended = pool->is_stopping = true;
	eventfd_write(pool->stop_fd, 1);
	pthread_mutex_lock(&pool->lock);
	while (pool->count > 0)
		pthread_cond_wait(&pool->emptied, &pool->lock);
	pthread_mutex_unlock(&pool->lock);
	fd_close(&pool->stop_fd);
	free(pool->polling);
	free(TAKE(view->pool));
}

void workers_await_releases(const struct view *view)
{
	for (size_t i = 0; i < VIEW_THREADS_MAX; i++) {
		const struct worker *worker = &view->pool->workers[i];
		unsigned phase = worker->phase;

		while (phase % 2 && worker->phase == phase)
			usleep(PAUSE_US);
	}
}

/* A lock request may go on to wait on another thread, where nothing would keep its file for it. */
static void worker_fail(const struct view *view, struct worker *worker, uint64_t unique, struct actor *actor)
{
	struct fuse_out_header reply = { .len = sizeof(reply), .error = -EIO, .unique = unique };
	GUARD(&view->pool->lock);

	if (worker->serving.unique != unique || worker->failed_for || worker->serving.opcode == FUSE_SETLK ||
	    worker->serving.opcode == FUSE_SETLKW)
		return;
	actor->requests++;
	worker->failed_for = actor_hold(actor);
	(void)!write(fuse_session_fd(view->session), &reply, sizeof(reply));
}

void workers_fail_stuck(const struct view *view, struct actor *actor, uint64_t seen[VIEW_THREADS_MAX])
{
	for (size_t i = 0; i < VIEW_THREADS_MAX; i++) {
		struct worker *worker = &view->pool->workers[i];
		struct fuse_in_header request;

		pthread_mutex_lock(&view->pool->lock);
		request = worker->serving;
		pthread_mutex_unlock(&view->pool->lock);
		if (request.unique && request.unique == seen[i]) {
			AUTO(actor_put) struct actor *asker = actor_find(view, (pid_t)request.pid);

			/* Without a mount, who else asks is the daemon, as it readies a job. */
			if (asker == actor || (!asker && request.pid && !view->is_mounted))
				worker_fail(view, worker, request.unique, actor);
		}
		seen[i] = request.unique;
	}
}
