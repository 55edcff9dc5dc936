#include "sched/jobs/job.h"
#include "sched/jobs/replay.h"

/* NULL unless this caller submitted the job. */
static struct relay *relay_of(const struct caller *caller)
{
	struct job *job = caller->operation;

	return job->callers.relay.caller == caller ? &job->callers.relay : NULL;
}

static void on_input(struct caller *caller, const char *data, size_t size)
{
	if (relay_of(caller) && relay_take_input(relay_of(caller), data, size) < 0)
		job_interrupt(caller->operation, JOB_CANCELED, "its standard input could not be passed on");
}

static void on_drained(struct caller *caller)
{
	if (relay_of(caller))
		relay_resume(relay_of(caller));
}

static void on_cancel(struct caller *caller)
{
	if (caller->submitted)
		job_interrupt(caller->operation, JOB_CANCELED, "canceled by its caller");
}

/*
 * The job goes on without its caller, so that a retry with the same key finds
 * its result. Two can't: one that nobody could ever ask about, and one that
 * would take a cut-off input for the whole.
 */
static void on_leave(struct caller *caller)
{
	struct job *job = caller->operation;
	const char *reason = NULL;
	struct fault fault;

	if (relay_of(caller) && relay_awaits_input(relay_of(caller)))
		reason = "its caller left before the end of its standard input";
	else if (job->active->own_volume_path || list_is_empty(&job->lease.link))
		reason = "its caller left";
	fault_say(&fault, -ECONNRESET, "the caller left");
	caller_fail(caller, &fault);
	if (reason)
		job_interrupt(job, JOB_CANCELED, reason);
}

static void on_detach(struct caller *caller)
{
	if (relay_of(caller))
		relay_forget_caller(relay_of(caller));
}

void job_input_prepare(struct job *job)
{
	const struct receipt *receipt = job->receipt;
	struct relay *relay = &job->callers.relay;

	relay->shares_input = receipt_shares_input(receipt);
	relay->input_open |= relay->shares_input;
	relay->digests_input = receipt->key && receipt->with_stdin && !relay->shares_input;
	if (receipt->has_terminal)
		job->sandbox.terminal =
			(struct terminal_size){ (uint16_t)receipt->rows, (uint16_t)receipt->columns };
}

void job_add_caller(struct job *job, struct caller *caller)
{
	static const struct caller_handler handler = { on_input, on_drained, on_cancel, on_leave, on_detach };

	caller_attach(caller, &handler, job);
	list_append(&job->callers.all, &caller->link);
}

void job_answer_callers(struct job *job, const struct fault *fault)
{
	LIST_EACH (caller, &job->callers.all, struct caller, link) {
		if (fault)
			caller_fail(caller, fault);
		else
			caller_reply_receipt(caller, job->receipt);
	}
}
