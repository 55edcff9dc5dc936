#include "sched/core/look.h"

#include "base/clock.h"

void look_init(struct look *look)
{
	list_init(&look->served);
	list_init(&look->waiting);
}

void look_wait_stop(struct look_wait *wait)
{
	list_remove(&wait->link);
	loop_timer_stop(&wait->timer);
}

/* A callback may stop other waits. */
static void waits_end(struct list *waits, const struct fault *fault)
{
	for (struct look_wait *wait; (wait = LIST_FRONT(waits, struct look_wait, link));) {
		look_wait_stop(wait);
		wait->callback(wait, fault);
	}
}

static void look_on_work(struct task *task)
{
	struct look *look = CONTAINER_OF(task, struct look, task);

	look->work(look);
}

static void look_on_done(struct task *task)
{
	struct look *look = CONTAINER_OF(task, struct look, task);

	look->done(look);
	waits_end(&look->served, NULL);
	look->is_running = false;
	if (!list_is_empty(&look->waiting))
		look_start(look);
}

static void look_serve_waiting(struct look *look)
{
	LIST_EACH (wait, &look->waiting, struct look_wait, link) {
		list_remove(&wait->link);
		list_append(&look->served, &wait->link);
	}
}

void look_start(struct look *look)
{
	if (look->is_running)
		return;
	look_serve_waiting(look);
	look->is_running = true;
	look->started_us = clock_steady_us();
	look->task = (struct task){ .work = look_on_work, .done = look_on_done };
	task_submit(look->workers, NULL, &look->task);
}

int look_explain_silence(struct fault *fault)
{
	fault_say(fault, -ETIMEDOUT, "the config folder does not answer");
	return fault_remedy(fault, "check the storage that holds it");
}

static void wait_on_timeout(void *data)
{
	struct look_wait *wait = data;
	struct fault fault;

	look_wait_stop(wait);
	look_explain_silence(&fault);
	wait->callback(wait, &fault);
}

void look_await(struct look *look, struct look_wait *wait, int64_t timeout_ms,
		void (*callback)(struct look_wait *wait, const struct fault *fault))
{
	wait->callback = callback;
	list_append(&look->waiting, &wait->link);
	loop_timer_start(&wait->timer, look->loop, timeout_ms, wait_on_timeout, wait);
	look_start(look);
}

void look_fail_waits(struct look *look, const struct fault *fault)
{
	look_serve_waiting(look);
	waits_end(&look->served, fault);
}
