/* Following a job: a long poll for its output and its state. docs/internals/leases.md has the answer. */
#pragma once

#include "sched/ops/scheduler.h"
#include "sched/receipts/receipt.h"

struct read_request {
	const char *context, *job;
	int64_t offsets[STREAM_COUNT];
	const char *state; /* the last that the reader saw; optional */
	int64_t wait_ms;   /* -1: the default */
};

/* Makes at most one output call for each stream, just before the answer. Forwarded like job_query_ask. */
int job_follow(struct scheduler *scheduler, const struct read_request *request, struct caller *caller,
	       struct fault *fault);
