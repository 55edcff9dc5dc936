/*
 * Packs and purges contexts, on request and on a timer. Another timer keeps ages right: it reads the
 * volume's clock, and records the use of contexts whose jobs run for long.
 *
 * A run sweeps, judges every folder without a lock, and then takes those that are due through
 * contexts_expire, one at a time. It works in short tasks, and ends after any of them if the daemon stops.
 */
#pragma once

#include "sched/core/caller.h"
#include "sched/core/loop.h"

struct scheduler;

/* Embed it, zeroed. */
struct gc {
	struct loop_timer timer, minute_timer;
	size_t runs;
	bool reads_clock;
	bool timed_task_pending; /* which is no reason for an idle daemon to stay */
};

void gc_start_timers(struct scheduler *scheduler);
void gc_stop_timers(struct scheduler *scheduler);

/* Answers with "dry_run", "packed", "removed", "kept" and "errors": see docs/reference/contexts.md. */
int gc_run(struct scheduler *scheduler, bool is_dry_run, struct caller *caller, struct fault *fault);
