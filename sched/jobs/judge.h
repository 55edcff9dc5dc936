/*
 * A job is judged when it is admitted or approved, and again when its turn comes if it had to wait: by then
 * the policy may be another, and an earlier job may have rewritten its requirement files.
 */
#pragma once

#include "sched/core/node.h"

struct job;

struct job_ruling {
	struct policy *policy;       /* a reference to the one that judged it, and that it runs under */
	const struct config *config; /* likewise, for its sandbox and the credentials that it starts with */
	struct judgement judgement;
	bool is_current; /* nothing has happened since that could change the judgement */
};

int64_t job_max_timeout_ms(const struct config *config, const struct policy *policy, bool is_background);
int64_t job_default_timeout_ms(const struct config *config, const struct policy *policy, bool is_background);

/* Before a task that judges: makes the policy in force the job's. */
void job_take_policy(struct job *job);

/* For the lane. Leaves the receipt submitted, or makes it rejected or pending, without storing it. */
int job_judge(struct job *job, struct fault *fault);
