/* The steps of a job whose context is leased to another node, or is about to be. It has no receipt yet. */
#include <string.h>

#include "base/jsonx.h"
#include "sched/peers/peer-forward.h"
#include "sched/steps/steps.h"

static void job_on_lease(struct lease_wait *wait, const struct fault *fault)
{
	struct job *job = CONTAINER_OF(wait, struct job, admission.wait);

	if (fault) {
		job->task.fault = *fault;
		job->task.status = fault->code;
	}
	job_advance(job, fault ? EVENT_ANSWERED : EVENT_DONE);
}

/*
 * Once another node has asked for the lease, new jobs wait for our next turn. Detached and parallel ones
 * should not, so they are still taken while a job from before the request remains.
 */
static bool job_is_held_back(const struct job *job)
{
	const struct active_context *active = job->active;

	if (!active->handover.is_yielding)
		return false;
	if (active->fence.is_down || (!job->detach && !job->slot.is_parallel))
		return true;
	LIST_EACH (user, &active->users, struct lease_user, link) {
		if (user->kind == LEASE_JOB && user->came_before_want)
			return false;
	}
	return true;
}

enum job_event step_arrive(struct job *job)
{
	struct handover *handover = &job->active->handover;
	struct job_admission *admission = &job->admission;

	admission->wait = (struct lease_wait){ .open_flags = admission->was_pending ? 0 : STATE_OPEN_CREATE,
					       .resume = job_on_lease };
	if (!job_is_held_back(job))
		return job->detach || list_is_empty(&handover->waits) ? EVENT_DONE : EVENT_LEASE_ELSEWHERE;
	if (job->callers.relay.caller->is_remote)
		return EVENT_LEASE_ELSEWHERE;
	list_append(&handover->held_back, &admission->wait.link);
	return EVENT_NONE;
}

/* A script is one word. */
static json_t *command_to_words(const struct receipt *receipt)
{
	AUTO(json_decref) json_t *words = json_array();
	size_t at = 0;

	do {
		if (json_array_append_new(words, jsonx_bytes(receipt->command + at)) < 0)
			return NULL;
		at += strlen(receipt->command + at) + 1;
	} while (at < receipt->command_size);
	return TAKE(words);
}

static json_t *job_to_message(const struct job *job)
{
	const struct receipt *receipt = job->receipt;

	return json_pack("{s:s, s:s, s:s, s:s*, s:o, s:b, s:I, s:b, s:b, s:o*}", "op",
			 job->admission.was_pending ? "approve" : "submit", "context", receipt->context,
			 "job", receipt->id, "key", receipt->key, "words", command_to_words(receipt),
			 "is_argv", receipt->is_argv, "timeout_ms", (json_int_t)receipt->timeout_ms,
			 "has_own_timeout", job->admission.has_own_timeout, "parallel", job->slot.is_parallel,
			 "approval", json_deep_copy(receipt->approval));
}

/* A job that streams must run here. A detached one can run wherever the lease is. */
enum job_event step_await_lease(struct job *job)
{
	struct caller *caller = job->callers.relay.caller;

	if (!caller)
		return EVENT_CANCEL;
	if (job->detach) {
		caller_detach(caller);
		peer_forward(job->active->contexts->peers, &job->admission.holder, job_to_message(job),
			     caller);
		return EVENT_ANSWERED;
	}
	handover_wait(job->active, &job->admission.wait);
	handover_settle(job->active);
	return EVENT_NONE;
}

enum job_event step_withdraw(struct job *job)
{
	const struct job_machine *machine = &job->machine;

	handover_cancel(job->active, &job->admission.wait);
	job->task.status = fault_say(&job->task.fault, machine->outcome == JOB_CANCELED ? -EINTR : -EIO,
				     "the job was not accepted: %s", machine->reason ?: "canceled");
	return EVENT_NONE;
}
