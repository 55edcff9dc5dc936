/* Operations on a context's receipts, live or final. See scheduler.h for how callers are answered. */
#pragma once

#include "sched/jobs/records.h"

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

/* Answers with the receipt that has the key. */
int history_find(struct scheduler *scheduler, const char *context, const char *key, struct caller *caller,
		 struct fault *fault);

int history_explain_no_job(const char *context, const char *job_id, struct fault *fault);

/* For the lane, with open records: the stored receipt, which has expired if that was due. */
int history_look_up(struct records *records, const char *job_id, struct receipt **ret, struct fault *fault);

/* How long until a pending job expires. */
int64_t history_pending_ms(const struct receipt *receipt);

#define PAGE_LIMIT_MAX 1000

struct page_request {
	int64_t cursor; /* the first is 0 */
	int64_t limit;  /* -1: the default */
	bool with_output, newest_first;
};

/* -EINVAL unless it is -1 or in range. */
int page_check_limit(int64_t limit, struct fault *fault);

/* Answers with one page: {"jobs": [...], "next": CURSOR or null}. Large receipts make it shorter. */
int history_list(struct scheduler *scheduler, const char *context, const struct page_request *request,
		 struct caller *caller, struct fault *fault);
