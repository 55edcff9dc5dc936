/* Streams between a caller and a job that it need not have submitted. */
#pragma once

#include "sched/ops/scheduler.h"
#include "sched/receipts/receipt.h"

struct stream_request {
	const char *context, *job;
	/*
	 * An attachment streams both ways, and answers with the receipt. Canceling it cancels the job, and
	 * leaving only detaches. Any other streams input, and answers {"job": its id} at the end of that.
	 */
	bool attaches;
	int64_t offsets[STREAM_COUNT]; /* -1: from the start; if both are, the last screens */
	bool ends_input;               /* of the job, when the caller's ends */
	/* A job has one sole attachment. A second gets -EBUSY, or if it takes over, the first does. */
	bool is_sole, takes_over;
};

int job_stream(struct scheduler *scheduler, const struct stream_request *request, struct caller *caller,
	       struct fault *fault);
