/* Following a job: a long poll for its output and its state. docs/receipts.md has the answer's form. */
#pragma once

#include "sched/jobs/receipt.h"
#include "sched/jobs/scheduler.h"

struct read_request {
	const char *context, *job;
	int64_t offsets[STREAM_COUNT];
	const char *state; /* the last that the reader saw; optional */
	int64_t wait_ms;   /* -1: the default */
};

/* Makes at most one output call for each stream, just before the answer. Forwarded like history_ask. */
int reading_start(struct scheduler *scheduler, const struct read_request *request, struct caller *caller,
		  struct fault *fault);

/* forward.h's "read". */
int reading_start_json(struct scheduler *scheduler, const json_t *json, struct caller *caller,
		       struct fault *fault);
