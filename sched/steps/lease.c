/* The steps of a job whose context is leased to another node, or is about to be. It has no receipt yet. */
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
 * should not, so they are still taken while a job from before the request remains. A background job would
 * keep the lease for hours.
 */
static bool job_is_held_back(const struct job *job)
{
	const struct active_context *active = job->active;

	if (!active->handover.is_yielding || job->checkout)
		return false;
	if (active->fence.is_down || job->slot.is_background || (!job->detach && !job->slot.is_parallel))
		return true;
	LIST_EACH (user, &active->users, struct lease_user, link) {
		if (user->kind == LEASE_JOB && user->came_before_want)
			return false;
	}
	return true;
}

/* An attached job is best run where its caller is, unless that means waiting for this node's jobs. */
static enum job_event job_decline(struct job *job)
{
	struct fault *fault = &job->task.fault;

	job->task.status = handover_grant(job->active, false, fault);
	if (job->task.status >= 0)
		job->task.status = fault_say(fault, FORWARD_DECLINED, "the lease is being handed over");
	return EVENT_ANSWERED;
}

enum job_event step_arrive(struct job *job)
{
	struct job_admission *admission = &job->admission;
	bool is_remote = job->callers.relay.caller->is_remote;
	bool is_held_back = job_is_held_back(job);

	admission->wait = (struct lease_wait){ .open_flags = admission->was_pending || job->undo.is_wanted
								     ? 0
								     : STATE_OPEN_CREATE,
					       .generation = -1,
					       .resume = job_on_lease };
	if (is_remote && !job->detach && (is_held_back || !lease_user_find(&job->active->users, LEASE_JOB)))
		return job_decline(job);
	if (!is_held_back)
		return EVENT_DONE;
	if (is_remote)
		return EVENT_LEASE_ELSEWHERE;
	list_append(&job->active->handover.held_back, &admission->wait.link);
	return EVENT_NONE;
}

/* The holder is offered every job. If it declines one, that waits for the lease, or for the next holder. */
enum job_event step_await_lease(struct job *job)
{
	struct caller *caller = job->callers.relay.caller;
	const struct holder *holder = &job->admission.holder;
	bool is_declined;

	if (!caller)
		return EVENT_CANCEL;
	is_declined = holder->generation > 0 && holder->generation == caller->forwarding.declined_generation;
	if (job->detach || caller->is_remote || !(is_declined || holder->is_leaving)) {
		caller_detach(caller);
		peer_forward(job->active->contexts->peers, holder,
			     job->detach ? FORWARD_DETACHED_JOB : FORWARD_ATTACHED_JOB, caller);
		return EVENT_ANSWERED;
	}
	job->admission.wait.generation = holder->generation;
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
