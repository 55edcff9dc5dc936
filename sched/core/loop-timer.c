/*
 * Timers form a pairing heap through their own fields, so starting one allocates nothing.
 * A first child's "previous" is its parent.
 */
#include "base/clock.h"
#include "sched/core/loop-private.h"

#define DELAY_MAX_MS (INT64_MAX / 4000)

static bool timer_precedes(const struct loop_timer *a, const struct loop_timer *b)
{
	return a->due_us != b->due_us ? a->due_us < b->due_us : a->serial < b->serial;
}

static struct loop_timer *heap_merge(struct loop_timer *a, struct loop_timer *b)
{
	struct loop_timer *root, *child;

	if (!a || !b)
		return a ? a : b;
	root = timer_precedes(a, b) ? a : b;
	child = root == a ? b : a;
	child->previous = root;
	child->next = root->child;
	if (child->next)
		child->next->previous = child;
	root->child = child;
	return root;
}

static struct loop_timer *siblings_pop(struct loop_timer **first)
{
	struct loop_timer *timer = *first;

	if (timer) {
		*first = timer->next;
		timer->next = timer->previous = NULL;
	}
	return timer;
}

static struct loop_timer *heap_from_siblings(struct loop_timer *siblings)
{
	struct loop_timer *pairs = NULL, *root = NULL;

	while (siblings) {
		struct loop_timer *pair = siblings_pop(&siblings);

		pair = heap_merge(pair, siblings_pop(&siblings));
		pair->next = pairs;
		pairs = pair;
	}
	while (pairs)
		root = heap_merge(root, siblings_pop(&pairs));
	return root;
}

void loop_timer_stop(struct loop_timer *timer)
{
	struct loop *loop = timer->loop;

	if (!loop)
		return;
	if (!timer->previous)
		loop->timers = NULL;
	else if (timer->previous->child == timer)
		timer->previous->child = timer->next;
	else
		timer->previous->next = timer->next;
	if (timer->next)
		timer->next->previous = timer->previous;
	loop->timers = heap_merge(loop->timers, heap_from_siblings(timer->child));
	*timer = (struct loop_timer){ 0 };
}

void loop_timer_start(struct loop_timer *timer, struct loop *loop, int64_t delay_ms,
		      void (*callback)(void *data), void *data)
{
	if (delay_ms > DELAY_MAX_MS)
		delay_ms = DELAY_MAX_MS;
	loop_timer_stop(timer);
	*timer = (struct loop_timer){
		.loop = loop,
		.serial = loop->timer_serial++,
		.due_us = clock_steady_us() + (delay_ms > 0 ? delay_ms * 1000 : 0),
		.callback = callback,
		.data = data,
	};
	loop->timers = heap_merge(loop->timers, timer);
}

bool loop_timer_is_running(const struct loop_timer *timer)
{
	return timer->loop;
}

int64_t loop_timers_delay_us(const struct loop *loop)
{
	int64_t delay_us;

	if (!loop->timers)
		return -1;
	delay_us = loop->timers->due_us - clock_steady_us();
	return delay_us > 0 ? delay_us : 0;
}

void loop_timers_fire(struct loop *loop)
{
	/* Timers that these callbacks start wait for the next turn, so they can't starve the watches. */
	uint64_t serial = loop->timer_serial;
	int64_t now_us = clock_steady_us();

	while (loop->timers && loop->timers->due_us <= now_us && loop->timers->serial < serial) {
		struct loop_timer due = *loop->timers;

		loop_timer_stop(loop->timers);
		due.callback(due.data);
	}
}
