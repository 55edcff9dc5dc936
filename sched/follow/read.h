/* A long poll for a job's output and its state. docs/internals/leases.md has the answers. */
#pragma once

#include "sched/ops/scheduler.h"
#include "sched/receipts/receipt.h"

struct read_request {
	const char *context, *job;
	int64_t offsets[STREAM_COUNT]; /* -1: from the start */
	const char *state;             /* the last that the reader saw; optional */
	int64_t wait_ms;               /* -1: the default */
	/*
	 * Optional. A named reader that gives no offsets gets those that it gave last. They are remembered
	 * only while the context is active here, so it may get output twice, but misses none.
	 */
	const char *reader;
};

/* Makes at most one output call for each stream, just before the answer. */
int job_read(struct scheduler *scheduler, const struct read_request *request, struct caller *caller,
	     struct fault *fault);
