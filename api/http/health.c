/* /healthz and /readyz. At most one probe of the volume runs, on a worker, however many ask. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "api/http/internal.h"
#include "base/clock.h"

#define FRESH_US 1000000
#define PROBE_WAIT_MS 2000

struct waiter {
	struct exchange *exchange;
	struct list link;
	struct loop_timer timer;
};

static void health_reply(struct exchange *exchange)
{
	exchange_reply_json(exchange, 200, json_pack("{s:s}", "status", "ok"));
}

static void waiter_clear(void *memory)
{
	struct waiter *waiter = memory;

	list_remove(&waiter->link);
	loop_timer_stop(&waiter->timer);
}

static void waiter_on_timeout(void *data)
{
	struct waiter *waiter = data;

	waiter_clear(waiter);
	exchange_refuse(waiter->exchange, 503, "the volume does not answer");
}

/* Neither call is answered from a network filesystem's cache. */
static void probe_work(struct task *task)
{
	struct readiness *readiness = CONTAINER_OF(task, struct readiness, task);
	int fd = readiness->volume->state_fd;
	struct statfs space;
	struct statx folder;

	if (fstatfs(fd, &space) < 0 ||
	    statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_NLINK, &folder) < 0)
		readiness->result = -errno;
	else
		readiness->result = folder.stx_nlink == 0 ? -ENOENT : 0;
}

static void probe_done(struct task *task)
{
	struct readiness *readiness = CONTAINER_OF(task, struct readiness, task);

	readiness->is_probing = false;
	readiness->answered_us = readiness->result < 0 ? 0 : clock_steady_us();
	LIST_EACH (waiter, &readiness->waiters, struct waiter, link) {
		waiter_clear(waiter);
		if (readiness->result < 0)
			exchange_refuse(waiter->exchange, 503, "the volume fails: %s",
					strerror(-readiness->result));
		else
			health_reply(waiter->exchange);
	}
}

static void readiness_await(struct readiness *readiness, struct exchange *exchange)
{
	struct scheduler *scheduler = exchange_service(exchange)->scheduler;
	struct waiter *waiter = exchange_alloc(exchange, sizeof(*waiter), waiter_clear);

	if (!waiter)
		return;
	waiter->exchange = exchange;
	list_append(&readiness->waiters, &waiter->link);
	loop_timer_start(&waiter->timer, exchange_loop(exchange), PROBE_WAIT_MS, waiter_on_timeout, waiter);
	if (readiness->is_probing)
		return;
	readiness->is_probing = true;
	readiness->volume = scheduler->node.volume;
	readiness->task = (struct task){ .work = probe_work, .done = probe_done };
	task_submit(scheduler->node.workers, NULL, &readiness->task);
}

static void readiness_reply(struct exchange *exchange)
{
	struct readiness *readiness = &exchange->server->readiness;

	if (exchange->server->is_stopping)
		exchange_refuse(exchange, 503, "the daemon is stopping");
	else if (readiness->answered_us && clock_steady_us() - readiness->answered_us < FRESH_US)
		health_reply(exchange);
	else
		readiness_await(readiness, exchange);
}

static const struct http_route routes[] = {
	{ .method = "GET", .pattern = "/healthz", .handle = health_reply, .is_open = true },
	{ .method = "GET", .pattern = "/readyz", .handle = readiness_reply, .is_open = true },
	{ 0 },
};

const struct http_adapter health_adapter = { .routes = routes, .ignores_load = true };
