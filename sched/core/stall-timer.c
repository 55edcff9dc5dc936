#include "sched/core/stall-timer.h"

#include <sys/param.h>

#define LOOKS_PER_WAIT 8

static void stall_look(void *data);

static void stall_wait(struct stall_timer *stall)
{
	int64_t step_ms = MIN(stall->left_ms, stall->wait_ms / LOOKS_PER_WAIT + 1);

	stall->left_ms -= step_ms;
	loop_timer_start(&stall->timer, stall->loop, step_ms, stall_look, stall);
}

static void stall_look(void *data)
{
	struct stall_timer *stall = data;
	uint64_t count = stall->progress(stall->data);

	if (count > stall->seen)
		stall->left_ms = stall->wait_ms;
	stall->seen = count;
	if (stall->left_ms > 0)
		stall_wait(stall);
	else
		stall->callback(stall->data);
}

void stall_timer_start(struct stall_timer *stall, struct loop *loop, int64_t wait_ms,
		       uint64_t (*progress)(void *data), void (*callback)(void *data), void *data)
{
	loop_timer_stop(&stall->timer);
	*stall = (struct stall_timer){ .loop = loop,
				       .wait_ms = wait_ms,
				       .left_ms = wait_ms,
				       .seen = progress ? progress(data) : 0,
				       .progress = progress,
				       .callback = callback,
				       .data = data };
	if (progress)
		stall_wait(stall);
	else
		loop_timer_start(&stall->timer, loop, wait_ms, callback, data);
}
