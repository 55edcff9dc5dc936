/*
 * Threads for work that can block on the volume. Tasks in one lane run one at a
 * time, in order, and their done callbacks come in that order. Threads are made
 * on demand, so a lane that hangs holds up no other, and end when long idle.
 *
 * Only the loop's thread may call in. Workers have all signals blocked.
 */
#pragma once

#include "base/list.h"
#include "sched/core/loop.h"

struct workers;

/* Embed these. A zeroed lane is ready. It may be freed once its last task's done has been entered. */
struct lane {
	struct list tasks, link; /* all private */
	bool active;
};

/* May be submitted again, or freed, from its own done. */
struct task {
	void (*work)(struct task *task); /* on a worker */
	void (*done)(struct task *task); /* afterwards, on the loop, and never from within task_submit */
	struct list link;                /* private */
	struct lane *lane;               /* private */
};

/* Starts and joins one thread. Where that fails, tasks would wait for ever. */
int workers_probe(struct fault *fault);

int workers_new(struct loop *loop, struct workers **ret, struct fault *fault);

/* Only when no task is pending. */
void workers_free(struct workers *workers);

/* How long a thread waits for work before it ends. The default is 30 s. */
void workers_set_idle_ms(struct workers *workers, int idle_ms);

/* The number of tasks whose done has not yet been entered. */
size_t workers_pending(const struct workers *workers);

/* Can't fail. Without a lane, the task waits for no other. */
void task_submit(struct workers *workers, struct lane *lane, struct task *task);
