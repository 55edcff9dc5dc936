#include "sched/jobs/caller.h"

#include "sched/jobs/files.h"
#include "sched/jobs/job.h"

static bool caller_owns_job(const struct caller *caller)
{
	return caller->job && caller->job->relay.caller == caller;
}

static void caller_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	if (caller_owns_job(caller))
		relay_forget_caller(&caller->job->relay);
	list_remove(&caller->link);
	caller->job = NULL;
	caller->methods->finish(caller, result, fault);
}

void caller_fail(struct caller *caller, const struct fault *fault)
{
	caller_finish(caller, NULL, fault);
}

void caller_reply(struct caller *caller, json_t *result)
{
	struct fault fault;

	if (!result) {
		fault_set(&fault, -ENOMEM, "make the reply");
		caller_fail(caller, &fault);
		return;
	}
	caller_finish(caller, result, NULL);
	json_decref(result);
}

void caller_reply_receipt(struct caller *caller, const struct receipt *receipt)
{
	json_t *result = receipt_to_json(receipt, caller->delivery == DELIVER_IN_RECEIPT);

	for (int stream = 0; stream < STREAM_COUNT && caller->delivery == DELIVER_STORED; stream++) {
		const struct output *output = &receipt->output[stream];

		if (output->size > 0)
			caller->methods->output(caller, stream, output->data, output->size);
	}
	if (caller->replayed)
		json_object_set_new(result, "replayed", json_true());
	caller_reply(caller, result);
}

void caller_input(struct caller *caller, const char *data, size_t size)
{
	if (caller->file_op)
		file_op_input(caller->file_op, data, size);
	else if (caller_owns_job(caller) && relay_input(&caller->job->relay, data, size) < 0)
		job_interrupt(caller->job, JOB_CANCELED, "its standard input could not be passed on");
}

void caller_drained(struct caller *caller)
{
	if (caller->file_op)
		file_op_drained(caller->file_op);
	else if (caller_owns_job(caller))
		relay_resume(&caller->job->relay);
}

void caller_cancel(struct caller *caller)
{
	if (caller->file_op)
		file_op_cancel(caller->file_op);
	else if (caller->job && caller->submitted)
		job_interrupt(caller->job, JOB_CANCELED, "canceled by its caller");
}

/*
 * The job goes on without its caller, so that a retry with the same key finds
 * its result. Two can't: one that nobody could ever ask about, and one that
 * would take a cut-off input for the whole.
 */
void caller_leave(struct caller *caller)
{
	struct job *job = caller->job;
	const char *reason = NULL;
	struct fault fault;

	caller->left = true;
	if (caller->file_op) {
		file_op_leave(caller->file_op);
		return;
	}
	if (!job)
		return;
	if (caller_owns_job(caller) && relay_awaits_input(&job->relay))
		reason = "its caller left before the end of its standard input";
	else if (job->seat->is_stateless || job->phase == PHASE_WAITING)
		reason = "its caller left";
	fault_say(&fault, -ECONNRESET, "the caller left");
	caller_fail(caller, &fault);
	if (reason)
		job_interrupt(job, JOB_CANCELED, reason);
}
