/*
 * A task that may run is handed straight to the most recently idle thread, whose caches are
 * warm, or to a new one. It waits in the backlog only while the system refuses more threads.
 * The thread that ends a task runs the next of its lane, without a request through the loop.
 */
#include "sched/core/worker.h"

#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "base/clock.h"

#define STACK_SIZE (512 * 1024)
#define IDLE_MS 30000
#define RETRY_MS 50
#define PASSERS_MAX 64 /* at a time, so that the task that waits gets on too */

/* Only the loop's thread frees a worker, so it can wake one outside the lock. */
struct worker {
	struct workers *workers;
	struct list link;       /* the loop's thread only */
	struct list state_link; /* lock: on idle, on retired, or on neither while busy */
	struct task *task;      /* lock */
	pthread_cond_t wake;
	pthread_t thread;
};

struct workers {
	struct loop *loop;
	struct loop_watch watch;
	struct loop_timer retry;
	struct list all;
	size_t pending;
	int event_fd;

	pthread_mutex_t lock; /* guards what follows, and every lane */
	struct list idle, retired, backlog, finished;
	int idle_ms;
	bool closing;
};

static _Thread_local struct {
	struct workers *workers;
	struct task *task;
} current;

static struct task *tasks_pop(struct list *tasks)
{
	struct task *task = LIST_FRONT(tasks, struct task, link);

	if (task)
		list_remove(&task->link);
	return task;
}

/* Called with the lock, which it may let go for a moment. */
static void workers_report(struct workers *workers, struct task *task)
{
	bool is_first = list_is_empty(&workers->finished);

	list_append(&workers->finished, &task->link);
	if (is_first) {
		pthread_mutex_unlock(&workers->lock);
		eventfd_write(workers->event_fd, 1);
		pthread_mutex_lock(&workers->lock);
	}
}

/* Called with the lock, which it lets go meanwhile. */
static void task_work(struct workers *workers, struct task *task)
{
	struct task *outer = current.task;

	pthread_mutex_unlock(&workers->lock);
	task->is_passing = outer;
	current.workers = workers;
	current.task = task;
	task->work(task);
	current.task = outer;
	pthread_mutex_lock(&workers->lock);
}

struct task *task_current(void)
{
	return current.task;
}

static struct task *lane_find_passer(struct lane *lane)
{
	bool is_behind_plain = false;

	LIST_EACH (task, &lane->tasks, struct task, link) {
		if (task->may_pass && task->may_pass(task, is_behind_plain))
			return task;
		is_behind_plain |= !task->may_pass;
	}
	return NULL;
}

void task_let_pass(void)
{
	struct workers *workers = current.workers;
	struct task *passer;

	if (!current.task || !current.task->lane || current.task->is_passing)
		return;
	pthread_mutex_lock(&workers->lock);
	for (int i = 0; i < PASSERS_MAX && (passer = lane_find_passer(current.task->lane)); i++) {
		list_remove(&passer->link);
		task_work(workers, passer);
		workers_report(workers, passer);
	}
	pthread_mutex_unlock(&workers->lock);
}

/* Called with the lock. The worker is idle before the loop hears, so that a follow-up task finds it. */
static void worker_finish(struct worker *worker, struct task *task)
{
	struct workers *workers = worker->workers;

	worker->task = task->lane ? tasks_pop(&task->lane->tasks) : NULL;
	if (task->lane)
		task->lane->active = worker->task;
	if (!worker->task)
		worker->task = tasks_pop(&workers->backlog);
	if (!worker->task)
		list_append(&workers->idle, &worker->state_link);
	workers_report(workers, task);
}

/* Called with the lock. NULL: the thread is to end. */
static struct task *worker_await(struct worker *worker)
{
	struct workers *workers = worker->workers;
	int64_t until_us = clock_steady_us() + workers->idle_ms * 1000LL;
	struct timespec until = { until_us / 1000000, until_us % 1000000 * 1000 };

	while (!worker->task && !workers->closing) {
		if (pthread_cond_clockwait(&worker->wake, &workers->lock, CLOCK_MONOTONIC, &until))
			break;
	}
	return worker->task;
}

static void *worker_main(void *data)
{
	struct worker *worker = data;
	struct workers *workers = worker->workers;
	struct task *task;

	pthread_mutex_lock(&workers->lock);
	while ((task = worker_await(worker))) {
		task_work(workers, task);
		worker_finish(worker, task);
	}
	list_remove(&worker->state_link);
	list_append(&workers->retired, &worker->state_link);
	pthread_mutex_unlock(&workers->lock);
	return NULL;
}

static void worker_free(struct worker *worker)
{
	pthread_cond_destroy(&worker->wake);
	list_remove(&worker->link);
	free(worker);
}

static bool worker_start(struct workers *workers, struct task *task)
{
	AUTO(free) struct worker *worker = malloc(sizeof(*worker));
	pthread_attr_t attributes;
	sigset_t signals;
	bool started;

	if (!worker || pthread_attr_init(&attributes))
		return false;
	*worker = (struct worker){ .workers = workers, .task = task, .wake = PTHREAD_COND_INITIALIZER };
	sigfillset(&signals);
	started = !pthread_attr_setstacksize(&attributes, STACK_SIZE) &&
		  !pthread_attr_setsigmask_np(&attributes, &signals) &&
		  !pthread_create(&worker->thread, &attributes, worker_main, worker);
	pthread_attr_destroy(&attributes);
	if (started)
		list_append(&workers->all, &TAKE(worker)->link);
	return started;
}

/* False: no thread is idle, and none can be made. */
static bool workers_assign(struct workers *workers, struct task *task)
{
	struct worker *idle, *retired = NULL;

	pthread_mutex_lock(&workers->lock);
	idle = list_member(&workers->idle, workers->idle.prev, offsetof(struct worker, state_link));
	if (idle) {
		list_remove(&idle->state_link);
		idle->task = task;
	} else if ((retired = LIST_FRONT(&workers->retired, struct worker, state_link))) {
		list_remove(&retired->state_link);
	}
	pthread_mutex_unlock(&workers->lock);
	if (idle) {
		pthread_cond_signal(&idle->wake);
		return true;
	}
	if (retired) {
		pthread_join(retired->thread, NULL);
		worker_free(retired);
	}
	return worker_start(workers, task);
}

static void workers_retry(void *data);

static void workers_defer(struct workers *workers, struct task *task, bool to_front)
{
	pthread_mutex_lock(&workers->lock);
	list_append(to_front ? workers->backlog.next : &workers->backlog, &task->link);
	pthread_mutex_unlock(&workers->lock);
	if (!loop_timer_is_running(&workers->retry))
		loop_timer_start(&workers->retry, workers->loop, RETRY_MS, workers_retry, workers);
}

static void workers_retry(void *data)
{
	struct workers *workers = data;
	struct task *task;

	do {
		pthread_mutex_lock(&workers->lock);
		task = tasks_pop(&workers->backlog);
		pthread_mutex_unlock(&workers->lock);
	} while (task && workers_assign(workers, task));
	if (task)
		workers_defer(workers, task, true);
}

void task_submit(struct workers *workers, struct lane *lane, struct task *task)
{
	bool is_queued = false;

	workers->pending++;
	task->lane = lane;
	if (lane) {
		pthread_mutex_lock(&workers->lock);
		is_queued = lane->active;
		if (is_queued)
			list_append(&lane->tasks, &task->link);
		else
			list_init(&lane->tasks);
		lane->active = true;
		pthread_mutex_unlock(&workers->lock);
	}
	if (!is_queued && !workers_assign(workers, task))
		workers_defer(workers, task, false);
}

/* Takes only what has finished so far, so that quick tasks can't keep the loop from its other watches. */
static void workers_collect(void *data, unsigned ready)
{
	struct workers *workers = data;
	struct task *task;
	struct list batch;
	eventfd_t count;

	(void)ready;
	eventfd_read(workers->event_fd, &count);
	list_init(&batch);
	pthread_mutex_lock(&workers->lock);
	while ((task = tasks_pop(&workers->finished)))
		list_append(&batch, &task->link);
	pthread_mutex_unlock(&workers->lock);
	while ((task = tasks_pop(&batch))) {
		workers->pending--;
		task->done(task);
	}
}

static void *do_nothing(void *argument)
{
	return argument;
}

int workers_probe(struct fault *fault)
{
	pthread_t thread;
	int r = -pthread_create(&thread, NULL, do_nothing, NULL);

	if (r == 0) {
		pthread_join(thread, NULL);
		return 0;
	}
	fault_set(fault, r, "start a thread");
	if (r == -EAGAIN)
		return fault_remedy(fault, "raise the limit on processes or memory");
	return fault_remedy(fault, "the seccomp profile must allow clone3, or refuse clone3 with ENOSYS, on "
				   "which the C library uses clone: upgrade the container runtime");
}

int workers_new(struct loop *loop, struct workers **ret, struct fault *fault)
{
	AUTO(free) struct workers *workers = malloc(sizeof(*workers));
	AUTO(close) int fd = workers ? errno_result(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) : -ENOMEM;
	int r;

	if (fd < 0)
		return fault_set(fault, fd, "set up the worker threads");
	*workers = (struct workers){ .loop = loop, .lock = PTHREAD_MUTEX_INITIALIZER, .idle_ms = IDLE_MS };
	list_init(&workers->all);
	list_init(&workers->idle);
	list_init(&workers->retired);
	list_init(&workers->backlog);
	list_init(&workers->finished);
	r = loop_watch_start(&workers->watch, loop, fd, POLLIN, workers_collect, workers);
	if (r < 0)
		return fault_set(fault, r, "watch the worker threads");
	workers->event_fd = fd_take(&fd);
	*ret = TAKE(workers);
	return 0;
}

void workers_free(struct workers *workers)
{
	if (!workers)
		return;
	pthread_mutex_lock(&workers->lock);
	workers->closing = true;
	pthread_mutex_unlock(&workers->lock);
	/* An ending thread touches its neighbours on the lists, so all end before any is freed. */
	LIST_EACH (worker, &workers->all, struct worker, link) {
		pthread_cond_signal(&worker->wake);
		pthread_join(worker->thread, NULL);
	}
	LIST_EACH (worker, &workers->all, struct worker, link)
		worker_free(worker);
	loop_timer_stop(&workers->retry);
	loop_watch_stop(&workers->watch);
	close(workers->event_fd);
	pthread_mutex_destroy(&workers->lock);
	free(workers);
}

void workers_set_idle_ms(struct workers *workers, int idle_ms)
{
	pthread_mutex_lock(&workers->lock);
	workers->idle_ms = idle_ms;
	pthread_mutex_unlock(&workers->lock);
}

size_t workers_pending(const struct workers *workers)
{
	return workers->pending;
}
