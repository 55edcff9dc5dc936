/* Holds a job to its limits, and says in its receipt which it reached. */
#pragma once

#include "sched/core/node.h"

struct job;
struct sandbox_event;

struct job_limit_watch {
	struct limit_group *limit_group; /* a spare's, or else from STEP_RECORD */
	struct loop_timer timer;
	int64_t excess_memory_bytes; /* from process 1 */
	bool has_stopped_job, reached_size_cap;
	bool lost_kernel; /* see job_limits_ended_kernel */
};

/* For a worker. */
int job_limits_enclose(const struct node *node, const struct policy *policy, struct limit_group **ret,
		       struct fault *fault);

/* The first and the last run in its task, before its receipt is stored. */
int job_limits_note(struct job *job, struct fault *fault);
void job_limits_watch(struct job *job);
/* Whether the memory limit killed gVisor, and process 1 with it. If so, it sets the status of a kill. */
bool job_limits_ended_kernel(struct job *job);
void job_limits_note_report(struct job *job, const struct sandbox_event *report);
void job_limits_note_view(struct job *job, const json_t *end_reply);
void job_limits_settle(struct job *job);
