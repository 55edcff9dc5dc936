/* What others can do to a job while it runs, on whichever node. stream.h has the streams. */
#pragma once

#include "sched/ops/scheduler.h"
#include "sched/receipts/receipt.h"

struct job;

/* Only one of these is set. */
struct job_control {
	const json_t *text; /* a string to add to its input */
	bool ends_input;    /* may come with text */
	struct terminal_size terminal;
	int signal;
};

/* Answers {"job": its id}. */
int job_control(struct scheduler *scheduler, const char *context, const char *job_id,
		const struct job_control *control, struct caller *caller, struct fault *fault);

/* The number of a signal that job_control takes, by a name such as "INT" or "sigint". */
int job_signal_from_name(const char *name, struct fault *fault);

/* Refuses, with the reason, unless anyone may send the job input now. */
int job_check_input(const struct job *job, struct fault *fault);

/* The refusal for a job that is not live. */
int job_explain_not_live(const struct receipt *receipt, struct fault *fault);
