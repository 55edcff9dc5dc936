/*
 * A call that looks at a job whenever its output or its state may have changed. It is forwarded like
 * job_query_ask. A live job is read from memory, so that a busy lane delays no output. Any other is looked up
 * in the store.
 */
#pragma once

#include "sched/context/volume-task.h"
#include "sched/context/watch.h"
#include "sched/ops/scheduler.h"
#include "sched/receipts/receipt.h"

#define FOLLOW_WAIT_MAX_MS 60000

/* What a look has found. A span without bytes lies where the stream ends. */
struct finding {
	enum job_state state;
	struct span spans[STREAM_COUNT];
	int64_t totals[STREAM_COUNT];
	struct output_buffer *recent;
	struct job *job;               /* if it is live */
	const struct receipt *receipt; /* otherwise */
	bool has_terminal;
	int64_t longest_ms; /* to wait before the next look */
};

struct follower {
	struct volume_task task;
	struct watch watch;
	char job_id[JOB_ID_SIZE];
	struct receipt *receipt;

	/* For its maker to set. */
	void (*settle)(struct follower *follower, const struct finding *finding); /* answers, or waits */
	int64_t offsets[STREAM_COUNT];
	bool replays;      /* the first look sets the offsets, to the last screens */
	bool has_streamed; /* so it can't start over on another node */
};

/* A zeroed struct of that size, which begins with a follower. Pass it to follower_look. */
void *follower_new(size_t size, struct scheduler *scheduler, const char *context, const char *job_id,
		   struct caller *caller, struct fault *fault);

/* Takes over one hold of the task. */
void follower_look(struct follower *follower);
void follower_wait(struct follower *follower, int64_t wait_ms);
