/* A task that calls the git helper, and passes its progress on to the caller. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "sched/context/volume-task.h"
#include "sched/core/helper-wait.h"

struct git_task {
	struct volume_task task;
	json_t *request;
	bool may_give_up; /* when the caller leaves or the daemon stops */

	/* Private. */
	struct helper_wait wait;
	atomic_bool gives_up;
	pthread_mutex_t lock;
	json_t *progress;
};

/* Takes over request. After a fault, only release the task. */
int git_task_init(struct git_task *git, json_t *request, struct fault *fault);

/* From work. Sends the request, with another op unless that is NULL, and leaves the result or the fault in
 * the task. */
int git_task_call(struct git_task *git, const char *op);

/* Gives the caller the result or the fault. It is the last done of every git task. */
void git_task_answer(struct volume_task *task);
