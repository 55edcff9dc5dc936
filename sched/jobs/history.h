/* Operations on a context's receipts, live or final. See scheduler.h for how callers are answered. */
#pragma once

#include "sched/jobs/scheduler.h"

enum history_action {
	HISTORY_SHOW,
	HISTORY_LOGS,
	HISTORY_WAIT,
	HISTORY_CANCEL, /* and wait; a job that has ended stays as it is */
};

static inline bool history_action_waits(json_int_t action)
{
	return action == HISTORY_WAIT || action == HISTORY_CANCEL;
}

/* Answers with the job's receipt. Both operations are forwarded if another node holds the lease. */
int history_ask(struct scheduler *scheduler, const char *context, const char *job_id,
		enum history_action action, struct caller *caller, struct fault *fault);

/* The same, for a job that awaits approval. approvals.h makes the decision. */
int history_reject(struct scheduler *scheduler, const char *context, const char *job_id,
		   const json_t *approval, struct caller *caller, struct fault *fault);

/* history_ask, in a moment. Nothing in memory stands for a pending job, so its watchers poll. */
void history_ask_later(struct scheduler *scheduler, const char *context, const char *job_id,
		       enum history_action action, struct caller *caller);

int history_explain_no_job(const char *context, const char *job_id, struct fault *fault);

/* Answers with one page, oldest first: {"jobs": [...], "next": CURSOR or null}. The first cursor is 0. */
int history_list(struct scheduler *scheduler, const char *context, int64_t cursor, bool with_output,
		 struct caller *caller, struct fault *fault);
