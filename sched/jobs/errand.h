/* One trip to a worker on behalf of a caller: the usual shape of an operation that touches the volume. */
#pragma once

#include "fs/volume/lease.h"
#include "sched/jobs/handover.h"

/* Put it first in a larger struct to carry more. */
struct errand {
	struct task task;
	struct scheduler *scheduler;
	struct caller *caller;
	struct seat *seat;
	char context[CONTEXT_ID_MAX + 1];
	int (*work)(struct errand *errand);
	void (*done)(struct errand *errand);
	unsigned holds;
	bool skips_lane;
	struct lease_wait wait;

	/* From work. */
	int status;
	json_t *result;
	struct fault fault;
	struct holder holder; /* after -EREMOTE */
};

/* size bytes, zeroed, and held once. Checks the id, if there is one. NULL after a fault. */
void *errand_new(size_t size, struct scheduler *scheduler, struct caller *caller, const char *context,
		 struct fault *fault);

/* The same, to be run in the lane of the context's seat, which it holds meanwhile. */
void *errand_new_seated(size_t size, struct scheduler *scheduler, struct caller *caller, const char *context,
			struct fault *fault);

/* For a seated errand: whenever work gives -EREMOTE, wait for the lease (handover.h) and run it again. */
void errand_need_lease(struct errand *errand, unsigned open_flags, bool if_idle);

/* Runs work on a worker, then done on the loop, and holds the errand meanwhile. done may run it again. */
void errand_run(struct errand *errand, int (*work)(struct errand *), void (*done)(struct errand *));

/* The last release frees it. */
void errand_release(struct errand *errand);

/* errand_run, then errand_release. Without done it calls errand_answer. */
void errand_send(struct errand *errand, int (*work)(struct errand *), void (*done)(struct errand *));

/* errand_new and errand_send, for work that needs nothing but the context's id, if any. */
int errand_start(struct scheduler *scheduler, struct caller *caller, const char *context,
		 int (*work)(struct errand *), struct fault *fault);

/* Gives the caller, if any, the result or the fault. */
void errand_answer(struct errand *errand);
