/* Those who wait for a job: the one that submitted it, its retries, and any that only watch. */
#pragma once

#include "sched/jobs/relay.h"

struct job;

struct job_callers {
	struct list all;
	struct relay relay;
	const void *sole_follower; /* sched/follow/stream.c's; only ever compared */
	/* Has one that only watches wait for the stored job instead, if this one leaves to await approval. */
	void (*wait_stored)(struct job *job, struct caller *caller);
};

/* Once its receipt is stored: settles where its input comes from. */
void job_input_prepare(struct job *job);

void job_add_caller(struct job *job, struct caller *caller);

/* Finishes them all, with the receipt or else with the fault. */
void job_answer_callers(struct job *job, const struct fault *fault);
