/*
 * The parts of one daemon, for the operations that join several of them. Each part knows only those before
 * it.
 *
 * All of it runs on the loop's thread, and hands whatever can block on the volume to workers.
 */
#pragma once

#include "sched/files/files.h"
#include "sched/jobs/queue.h"
#include "sched/ops/gc.h"

struct scheduler {
	struct node node;
	struct peers peers;
	struct active_contexts contexts;
	struct jobs jobs;
	struct files *files;
	struct list mounts; /* mounts.h */
	struct gc gc;

	/* sched/daemon's. */
	struct loop_timer stop_timer;
	int64_t stopping_since_us;
	void (*on_stopped)(void *data);
	void *on_stopped_data;
};

static inline struct scheduler *scheduler_of(struct node *node)
{
	return CONTAINER_OF(node, struct scheduler, node);
}
