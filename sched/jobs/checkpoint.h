/* Saves a background job's new output shortly after it is written, so that a crash loses little of it. */
#pragma once

#include "sched/core/loop.h"
#include "sched/receipts/receipt.h"

struct job;

struct job_checkpoint {
	struct loop_timer timer;
	int64_t saved[STREAM_COUNT];
	bool is_saving, has_failed;
};

/* When the job begins to run. Does nothing for an ordinary one. */
void job_checkpoint_start(struct job *job);
