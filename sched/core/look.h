/*
 * Reads files of the config folder on a worker, for any number of waiters. Each is answered by a reading that
 * began after it asked. The folder may hang, so a wait has a deadline, and only one reading runs at a time.
 *
 * For the loop's thread.
 */
#pragma once

#include "sched/core/worker.h"

#define LOOK_WAIT_MS 10000

/* Embed it. */
struct look {
	struct loop *loop;
	struct workers *workers;
	void (*work)(struct look *look); /* on a worker */
	void (*done)(struct look *look); /* on the loop, before the waiters hear */

	/* Set by look.c. */
	struct task task;
	struct list served, waiting; /* by this reading, and for the next */
	bool is_running;
	int64_t started_us;
};

/* Embed it. A zeroed one is stopped. */
struct look_wait {
	struct list link;
	struct loop_timer timer;
	/* Never from within look_await. fault is NULL unless the wait was given up. It may free wait. */
	void (*callback)(struct look_wait *wait, const struct fault *fault);
};

/* Once its first four members are set. */
void look_init(struct look *look);

/* Does nothing while a reading runs. */
void look_start(struct look *look);

void look_await(struct look *look, struct look_wait *wait, int64_t timeout_ms,
		void (*callback)(struct look_wait *wait, const struct fault *fault));
void look_wait_stop(struct look_wait *wait);

/* Gives up every wait. */
void look_fail_waits(struct look *look, const struct fault *fault);

int look_explain_silence(struct fault *fault);
