/* An errand that calls the git helper, and passes its progress on to the caller. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "sched/jobs/errand.h"

struct git_errand {
	struct errand errand;
	json_t *request;
	bool may_give_up; /* when the caller leaves or the daemon stops */

	/* Private. */
	struct loop_timer timer;
	atomic_bool gives_up;
	pthread_mutex_t lock;
	json_t *progress;
};

/* The members that every request has. context and name may be NULL. */
json_t *git_request_new(const struct scheduler *scheduler, const char *context, const char *name);

/* Takes over request. After a fault, only release the errand. */
int git_errand_init(struct git_errand *git, json_t *request, struct fault *fault);

/* From work. Sends the request, with another op unless that is NULL, and leaves the result or the fault in
 * the errand. */
int git_errand_call(struct git_errand *git, const char *op);

/* Gives the caller the result or the fault. It is the last done of every git errand. */
void git_errand_answer(struct errand *errand);
