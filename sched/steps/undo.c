/* The steps of an undo, and the rolling back of one that has not finished. */
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "sched/cluster/cluster.h"
#include "sched/files/files.h"
#include "sched/steps/steps.h"
#include "sched/store/process-identity.h"

static struct job *job_of(struct caller *caller)
{
	return CONTAINER_OF(caller, struct job, undo.caller);
}

static int call_start(struct job *job, enum file_verb verb, const struct caller_methods *methods,
		      struct fault *fault)
{
	const struct undo_options *options = &job->undo.options;
	struct file_request request = { .verb = verb,
					.context = job->active->id,
					.job_id = job->id,
					.step = options->step[0] ? options->step : NULL,
					.since = options->since,
					.force = options->force };

	job->undo.caller.methods = methods;
	job->undo.caller.canceled = false;
	return files_call(job->slot.queue->jobs->files, &request, &job->undo.caller, fault);
}

void job_cancel_call(struct job *job)
{
	caller_cancel(&job->undo.caller);
}

static int record_work(struct job *job, struct fault *fault)
{
	return context_state_update(&job->active->state, job->receipt, fault);
}

static enum job_event record_done(struct job *job)
{
	return job->task.status < 0 ? job_fail(job, &job->task.fault) : EVENT_DONE;
}

/* The daemon's own thread does the work. */
enum job_event step_record_undo(struct job *job)
{
	struct receipt *receipt = job->receipt;

	receipt->identity = process_identity_new(&(pid_t){ getpid() }, 1, job->node->volume->is_local);
	cluster_sign(job->node->cluster, receipt->identity);
	if (!receipt->identity) {
		job_decide(job, JOB_FAILED, "the daemon could not be identified in /proc");
		return EVENT_FAILED;
	}
	receipt->state = JOB_WORKING;
	receipt->started_us = clock_wall_us();
	return job_run_task(job, record_work, record_done);
}

/* One that was canceled too late is done all the same. */
static void undo_on_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	struct job *job = job_of(caller);
	struct receipt *receipt = job->receipt;
	struct fault refusal;

	if (json_object_get(result, "fault")) {
		jsonx_fault_get(json_object_get(result, "fault"), &refusal);
		fault = &refusal;
		if (refusal.code == -ENOTCONN || refusal.code == -ECONNABORTED)
			fault_say(&refusal, refusal.code, "its view server ended, so nothing was undone");
	}
	receipt->published = json_deep_copy(json_object_get(result, "published")) ?: json_array();
	receipt->changes = fault ? NULL : json_deep_copy(json_object_get(result, "changes"));
	receipt->history = json_pack("{s:n, s:b}", "step", "undoable", false);
	if (!fault)
		json_object_update_new(receipt->history, json_deep_copy(json_object_get(result, "history")));
	json_object_update_new(receipt->history, json_deep_copy(json_object_get(result, "report")));
	if (fault) {
		json_object_set_new(receipt->history, "errno", json_integer(-fault->code));
		job_advance(job, job_fail(job, fault));
		return;
	}
	receipt->exit_code = 0;
	job_overrule(job, JOB_COMPLETED, NULL);
	job_advance(job, EVENT_DONE);
}

enum job_event step_undo(struct job *job)
{
	static const struct caller_methods methods = { .finish = undo_on_finish };
	struct fault fault;

	job->machine.may_have_run = true;
	watches_wake(job->active, job->id);
	return call_start(job, FILE_UNDO, &methods, &fault) < 0 ? job_fail(job, &fault) : EVENT_NONE;
}

static enum job_event roll_back_fail(struct job *job, const struct fault *cause)
{
	struct fault fault = *cause;

	if (!job->machine.may_have_run)
		return job_fail(job, cause);
	fault_wrap(&fault, "%s; it may be half done until the context is next used",
		   job->machine.reason ?: "it failed");
	job_overrule(job, JOB_UNCERTAIN, FAULT_MESSAGE(&fault));
	return EVENT_FAILED;
}

static void roll_back_on_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	(void)result;
	job_advance(job_of(caller), fault ? roll_back_fail(job_of(caller), fault) : EVENT_DONE);
}

enum job_event step_roll_back(struct job *job)
{
	static const struct caller_methods methods = { .finish = roll_back_on_finish };
	struct fault fault;

	return call_start(job, FILE_SETTLE, &methods, &fault) < 0 ? roll_back_fail(job, &fault) : EVENT_NONE;
}
