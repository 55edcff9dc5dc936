/* Following a job's output and its state, and passing it input. docs/internals/leases.md has the answers. */
#pragma once

#include "sched/ops/scheduler.h"
#include "sched/receipts/receipt.h"

enum follow_mode {
	/* A long poll. It makes at most one output call for each stream, just before the answer. */
	FOLLOW_READ,
	/* Streams both ways, and answers with the receipt. Canceling cancels the job, and leaving only
	 * detaches. */
	FOLLOW_ATTACH,
	/* Streams input, and answers {"job": its id} at the end of that. */
	FOLLOW_INPUT,
};

struct read_request {
	const char *context, *job;
	enum follow_mode mode;
	int64_t offsets[STREAM_COUNT]; /* -1: from the start; for an attachment, the last screens */

	const char *state; /* the last that the reader saw; optional */
	int64_t wait_ms;   /* -1: the default */
	/*
	 * Optional. Without offsets, a named reader goes on where it stopped. That is remembered only while
	 * the context is active here, so it may get output twice, but misses none.
	 */
	const char *reader;

	bool ends_input; /* of the job, when the caller's ends */
	/* Of the attachments that are sole, a job has one. A second gets -EBUSY, or if it takes over, the
	 * first does. */
	bool is_sole, takes_over;
};

/* Forwarded like job_query_ask. */
int job_follow(struct scheduler *scheduler, const struct read_request *request, struct caller *caller,
	       struct fault *fault);
