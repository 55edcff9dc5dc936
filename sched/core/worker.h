/*
 * Threads for work that can block on the volume. Tasks in one lane run one at a
 * time, in order, and their done callbacks come in that order, unless one lets others pass. Threads are made
 * on demand, so a lane that hangs holds up no other, and end when long idle.
 *
 * Only the loop's thread may call in. Workers have all signals blocked.
 */
#pragma once

#include <stdatomic.h>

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
	/*
	 * Optional: see task_let_pass. It runs on the lane's worker, with the workers' lock. is_behind_plain
	 * says that a task without this method waits ahead of it.
	 */
	bool (*may_pass)(struct task *task, bool is_behind_plain);
	_Atomic int64_t hurried_us; /* since when someone wants it over with, or 0. The loop sets it. */
	bool is_passing;            /* its work runs within another's task_let_pass */
	struct list link;           /* private */
	struct lane *lane;          /* private */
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

/* From work: its task. NULL on any other thread. */
struct task *task_current(void);

/*
 * From work that is waiting for another process, and holds no lock. Runs, on this thread, those of its lane's
 * tasks that may pass it. Does nothing outside a lane, or in a task that is itself passing.
 */
void task_let_pass(void);
