/* Waiting on the loop for something to happen to a job, which need not be in memory: a pending one isn't. */
#pragma once

#include "base/list.h"
#include "sched/core/loop.h"

struct active_context;

/* Embed it. Whoever watches holds the active context. */
struct watch {
	struct list link;
	struct loop_timer timer;
	const char *job_id;
	bool wants_output; /* as well as changes of state */
	void (*callback)(struct watch *watch);
};

/* Set the last three members first. Calls back once: when woken, or after wait_ms. */
void watch_start(struct watch *watch, struct active_context *active, int64_t wait_ms);

/* The job's state may have changed; NULL: any job's, or the lease. Nothing is called from within these. */
void watches_wake(struct active_context *active, const char *job_id);
void watches_wake_readers(struct active_context *active, const char *job_id);

/* One alone. Does nothing unless it is waiting. */
void watch_wake(struct watch *watch, struct active_context *active);
