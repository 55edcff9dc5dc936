/* A deadline that moves on for as long as some count keeps rising. For the loop's thread. */
#pragma once

#include "sched/core/loop.h"

/* Embed it. Stop it with loop_timer_stop on its timer. */
struct stall_timer {
	struct loop_timer timer;

	/* Private. */
	struct loop *loop;
	int64_t wait_ms, left_ms;
	uint64_t seen;
	uint64_t (*progress)(void *data);
	void (*callback)(void *data);
	void *data;
};

/*
 * Fires once, when progress has not risen for wait_ms. It looks at intervals, and so may be late by an eighth
 * of that. Without progress it is a plain timer.
 */
void stall_timer_start(struct stall_timer *stall, struct loop *loop, int64_t wait_ms,
		       uint64_t (*progress)(void *data), void (*callback)(void *data), void *data);
