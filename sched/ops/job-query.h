/* Operations on a context's receipts, live or final. */
#pragma once

#include "sched/ops/scheduler.h"

enum job_query_action {
	QUERY_SHOW,
	QUERY_LOGS,
	QUERY_WAIT,
	QUERY_CANCEL, /* and wait; a job that has ended stays as it is */
};

/* Answers with the job's receipt. Both operations are forwarded if another node holds the lease. */
int job_query_ask(struct scheduler *scheduler, const char *context, const char *job_id,
		  enum job_query_action action, struct caller *caller, struct fault *fault);

/* The same, for a job that awaits approval. approvals.h makes the decision. */
int job_query_reject(struct scheduler *scheduler, const char *context, const char *job_id,
		     const json_t *approval, struct caller *caller, struct fault *fault);

/* Answers with the receipt that has the key. */
int job_query_find(struct scheduler *scheduler, const char *context, const char *key, struct caller *caller,
		   struct fault *fault);

/* For the lane, with the state open: the stored receipt, which has expired if that was due. */
int job_query_look_up(struct context_state *state, const char *job_id, struct receipt **ret,
		      struct fault *fault);

/* How long until a pending job expires. */
int64_t job_query_pending_ms(const struct receipt *receipt);

#define PAGE_LIMIT_MAX 1000

struct page_request {
	int64_t cursor; /* the first is 0 */
	int64_t limit;  /* -1: the default */
	bool with_output, newest_first;
};

/* -EINVAL unless it is -1 or in range. */
int page_check_limit(int64_t limit, struct fault *fault);

/* Answers with one page: {"jobs": [...], "next": CURSOR or null}. Large receipts make it shorter. */
int job_query_list(struct scheduler *scheduler, const char *context, const struct page_request *request,
		   struct caller *caller, struct fault *fault);
