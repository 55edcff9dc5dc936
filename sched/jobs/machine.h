/*
 * A job's life, from its submission until its receipt is final. A job is in one step at a time, and only
 * job_advance moves it to another. sched/steps has the steps, and the table that joins them.
 *
 * For the loop's thread.
 */
#pragma once

#include "sched/core/stall-timer.h"
#include "sched/receipts/receipt.h"

struct job;

enum job_step {
	STEP_NONE, /* in the table: the job stays where it is */
	STEP_ARRIVE,
	STEP_AWAIT_LEASE,
	STEP_WITHDRAW,
	STEP_ADMIT,
	STEP_QUEUE,
	STEP_PREPARE,
	STEP_ASK,
	STEP_RECORD_UNDO,
	STEP_UNDO,
	STEP_ROLL_BACK,
	STEP_AWAIT_UNDO,
	STEP_BEGIN_VIEW,
	STEP_BUILD,
	STEP_ENCLOSE,
	STEP_RECORD,
	STEP_ATTACH_VIEW,
	STEP_RUN,
	STEP_STOP,
	STEP_GRACE,
	STEP_KILL,
	STEP_ABORT_VIEW,
	STEP_ABANDON,
	STEP_REAP,
	STEP_END_VIEW,
	STEP_END_PROXY,
	STEP_FINISH,
	STEP_END,
	STEP_COUNT,
};

enum job_event {
	EVENT_NONE, /* from a step: it goes on, and will call job_advance later */
	EVENT_DONE,
	EVENT_FAILED,
	EVENT_ANSWERED, /* nothing is left to do here but to answer the callers */
	EVENT_LEASE_ELSEWHERE,
	EVENT_NEEDS_APPROVAL,
	EVENT_IS_UNDO,
	EVENT_UNDO_UNFINISHED,
	EVENT_NO_SPARE,
	EVENT_SANDBOX_READY,
	EVENT_COMMAND_EXITED,
	EVENT_SANDBOX_GONE,
	EVENT_PROXY_GONE,
	EVENT_DEADLINE,
	EVENT_CANCEL,
	EVENT_VIEW_LOST,
	EVENT_VIEW_STALE, /* it was lost, perhaps while it was idle, so a new one is worth a try */
	EVENT_COUNT,
};

struct step {
	const char *name;
	enum job_event (*start)(struct job *job);

	int64_t (*deadline_ms)(const struct job *job); /* optional; negative: none */
	bool awaits_sending; /* the deadline counts from when the view last sent something from its stage */
	void (*overdue)(struct job *job);     /* optional; in place of EVENT_DEADLINE */
	void (*interrupted)(struct job *job); /* optional; before EVENT_CANCEL */

	enum job_step instead; /* where a job goes that would come here with its outcome decided */
	/* A cancel or a loss that leads nowhere still decides the outcome, which the next step finds. */
	enum job_step on[EVENT_COUNT];
};

struct job_machine {
	const struct step *steps; /* STEP_COUNT of them */
	enum job_step step;
	struct stall_timer deadline;

	/* The first cause to end the job sets these. */
	enum job_state outcome; /* JOB_SUBMITTED until then */
	char *reason;

	bool may_have_run;
	bool needs_proof; /* that its processes are gone, and that the view has let go of it */
	bool view_was_retried;
};

/* Both may free the job. */
void job_start(struct job *job, const struct step *steps);
void job_advance(struct job *job, enum job_event event);

/* These two never free the job, or finish a caller, from within the call. */
void job_interrupt(struct job *job, enum job_state outcome, const char *reason);
void job_lose_view(struct job *job, const struct fault *cause, bool may_retry);

/* An overdue for a step that runs the command. */
void job_time_out(struct job *job);

/* Only decides, for a job that process 1 has stopped already. */
void job_decide_timeout(struct job *job);

/* Each leaves an outcome that is decided as it is. job_fail returns EVENT_FAILED. */
void job_decide(struct job *job, enum job_state outcome, const char *reason);
enum job_event job_fail(struct job *job, const struct fault *fault);

/* Replaces the outcome. */
void job_overrule(struct job *job, enum job_state outcome, const char *reason);

/* The command's own result stands in the receipt, but what became of its writes is not known. */
void job_doubt_writes(struct job *job, const struct fault *cause);

/* Likewise, but some of them are known to be missing from the volume. That makes any job uncertain. */
void job_lose_writes(struct job *job, const struct fault *cause);

bool job_is_decided(const struct job *job);
bool job_is_at(const struct job *job, enum job_step step);
