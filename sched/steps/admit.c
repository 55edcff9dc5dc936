/* Looks up a job's key, judges it, and stores its first receipt. */
#include <string.h>

#include "base/clock.h"
#include "fs/context/expiry.h"
#include "sched/jobs/approvals.h"
#include "sched/jobs/replay.h"
#include "sched/jobs/standing.h"
#include "sched/steps/steps.h"

static bool receipt_has_command_of(const struct receipt *one, const struct receipt *other)
{
	return one->is_argv == other->is_argv && one->command_size == other->command_size &&
	       memcmp(one->command, other->command, one->command_size) == 0;
}

/* Returns 1 if an earlier job has the key. */
static int job_look_up_key(struct job *job, struct fault *fault)
{
	const struct receipt *receipt = job->receipt;
	int r = store_find_key(job->active->state.store, receipt->key, &job->admission.earlier, fault);

	if (r < 0)
		return r == -ENOENT ? 0 : r;
	approval_expire(&job->active->state, job->admission.earlier);
	if (!receipt_has_command_of(job->admission.earlier, receipt))
		return key_explain_taken(receipt->key, job->admission.earlier->id, "has another command",
					 fault);
	if (job->admission.earlier->is_background != receipt->is_background ||
	    job->admission.earlier->has_terminal != receipt->has_terminal)
		return key_explain_taken(receipt->key, job->admission.earlier->id,
					 "has another choice of background or tty", fault);
	if (job->admission.earlier->with_stdin != receipt->with_stdin)
		return key_explain_taken(receipt->key, job->admission.earlier->id,
					 receipt->with_stdin ? "was submitted without standard input"
							     : "was submitted with standard input",
					 fault);
	return 1;
}

/* Returns 1 if job->admission.earlier stands for this job. */
static int job_look_up(struct job *job, struct fault *fault)
{
	if (job->admission.was_pending)
		return job_claim_pending(job, fault);
	if (job->admission.is_retry &&
	    store_find(job->active->state.store, job->id, &job->admission.earlier, fault) != -ENOENT)
		return job->admission.earlier ? 1 : fault->code;
	return job->receipt->key ? job_look_up_key(job, fault) : 0;
}

static int job_store_approved(struct job *job, struct fault *fault)
{
	struct context_state *state = &job->active->state;
	const struct judgement *judgement = &job->ruling.judgement;

	if (judgement->decision == DECISION_ASK &&
	    json_is_true(json_object_get(job->receipt->approval, "always")) &&
	    standing_add(state->context, job->receipt, judgement, fault) < 0)
		return fault->code;
	return context_state_update(state, job->receipt, fault);
}

/* A job that is refused here leaves no receipt, so its key stays free for a retry. A pending one stays so. */
static int job_admit(struct job *job, struct fault *fault)
{
	struct context_state *state = &job->active->state;
	int r;

	job->admission.checked_us = clock_steady_us();
	r = context_state_open(state, job->admission.open_flags, fault);
	approval_sign(job->receipt->approval);
	if (job->checkout && r == -EREMOTE)
		return fault_say(fault, -EBUSY, "this node has lost the lease of context \"%s\"", state->id);
	if (r == -EREMOTE)
		job->admission.holder = state->holder;
	if (r >= 0)
		r = job_look_up(job, fault);
	if (r != 0)
		return r;
	if ((!(job->admission.open_flags & STATE_OPEN_RENEW) &&
	     context_state_check_current(state, fault) < 0) ||
	    context_state_check_free(state, fault) < 0 || job_judge(job, fault) < 0)
		return fault->code;
	if (job->receipt->state == JOB_SUBMITTED && !job->checkout && queue_check_room(job, fault) < 0)
		return fault->code;
	if (job->receipt->state != JOB_SUBMITTED && state->lease)
		context_note_use(state->context, &job->node->config->context_defaults);
	job->view.opening = state->openings;
	if (active_context_read_key(job->active, &job->view.key, fault) < 0)
		return fault->code;
	if (state->lease)
		job->receipt->generation = state->lease->generation;
	if (state->lease && !state->lease->is_marked && job->receipt->state == JOB_SUBMITTED) {
		lease_mark_live(state->context, state->lease, true);
		if (lease_await_edits(state->context, state->lease, job->node->config->lease_timeout_ms,
				      fault) < 0)
			return fault->code;
	}
	if (job->checkout)
		return 0;
	if (job->admission.was_pending)
		return job_store_approved(job, fault);
	if (job->admission.starts_at_once && job->receipt->state == JOB_SUBMITTED)
		return store_insert_unflushed(state->store, job->receipt, fault);
	return store_insert(state->store, job->receipt, fault);
}

static int admit_work(struct job *job, struct fault *fault)
{
	struct context_state *state = &job->active->state;
	bool was_marked = state->lease && state->lease->is_marked;
	int r = job_admit(job, fault);

	if (r < 0 && state->lease && !was_marked)
		lease_mark_live(state->context, state->lease, false);
	return r;
}

/*
 * These say how to run a command, not what to run. A retry may well have less time left than the first try,
 * and an error would tell its caller to use a new key, and so to run the command twice.
 */
static unsigned job_ignored_options(const struct job *job)
{
	bool timeout_differs = job->admission.has_own_timeout &&
			       job->receipt->timeout_ms != job->admission.earlier->timeout_ms;

	return (timeout_differs ? IGNORED_TIMEOUT : 0) |
	       (job->slot.is_parallel != job->admission.earlier->parallel ? IGNORED_PARALLEL : 0);
}

/* Hands the caller over to the job that has its key. Tasks end in order, so that one is live or final. */
static void job_follow_earlier(struct job *job)
{
	const struct receipt *earlier = job->admission.earlier;
	struct caller *caller = job->callers.relay.caller;
	struct job *live = job_find(job->active, earlier->id);

	job->task.status = context_state_explain_unsaved(earlier->id, &job->task.fault);
	if (!caller)
		return;
	caller->replayed = strcmp(job->id, earlier->id) != 0;
	caller->repeats_input = caller->replayed && job->receipt->with_stdin && !job->receipt->is_background;
	caller->ignored = caller->replayed ? job_ignored_options(job) : 0;
	if (caller->delivery == DELIVER_LIVE)
		caller->delivery = DELIVER_STORED;
	caller->methods->accepted(caller, earlier->id);
	if (job->detach || earlier->state == JOB_INPUT_REQUIRED || job_state_is_final(earlier->state))
		caller_reply_receipt(caller, earlier);
	else if (live)
		job_add_caller(live, caller);
	if (live && job_is_decided(job) && !job->detach)
		job_interrupt(live, job->machine.outcome, job->machine.reason);
}

static enum job_event admit_done(struct job *job)
{
	struct caller *caller = job->callers.relay.caller;

	if (job->task.status == -EREMOTE) {
		list_remove(&job->lease.link);
		return EVENT_LEASE_ELSEWHERE;
	}
	if (job->task.status == -ENOLINK)
		fence_drop(job->active, &job->task.fault);
	if (job->task.status >= 0 && job->admission.earlier)
		job_follow_earlier(job);
	if (job->task.status < 0)
		return EVENT_ANSWERED;
	job->admission.is_stored = !job->checkout;
	if (caller)
		caller->methods->accepted(caller, job->id);
	if (caller && job->detach)
		caller_reply_receipt(caller, job->receipt);
	if (job->receipt->state != JOB_SUBMITTED)
		return EVENT_ANSWERED;
	queue_follow_receipt(job);
	job_input_prepare(job);
	job->lease.is_lasting = job->receipt->is_background;
	job->lease.job_id = job->checkout ? NULL : job->id;
	job->active->handover.is_marked = !job->active->own_volume_path;
	if (job->lease.is_lasting)
		handover_settle(job->active);
	watches_wake(job->active, job->id);
	fence_watch(job->active);
	return EVENT_DONE;
}

static void job_on_lease_lost(struct lease_user *lease, const struct fault *cause)
{
	job_interrupt(CONTAINER_OF(lease, struct job, lease), JOB_FAILED, cause->text);
}

enum job_event step_admit(struct job *job)
{
	struct job_admission *admission = &job->admission;

	/* Jobs run in the order of their receipts, and others may have got theirs while this one waited. */
	list_remove(&job->slot.link);
	list_append(&job->slot.queue->members, &job->slot.link);
	admission->open_flags =
		admission->wait.open_flags | STATE_OPEN_MARK | active_context_renew_flag(job->active);
	admission->starts_at_once = !job->detach && queue_has_slot_for(job);
	queue_note_background(job);
	job->lease = (struct lease_user){ .kind = LEASE_JOB, .lost = job_on_lease_lost };
	list_append(&job->active->users, &job->lease.link);
	job_take_policy(job);
	job_run_task(job, admit_work, admit_done);
	/* Otherwise a long queue would hold a process for each of its contexts. */
	if (admission->starts_at_once)
		active_context_expect_view(job->active);
	return EVENT_NONE;
}

enum job_event step_queue(struct job *job)
{
	if (job->slot.is_background || job->checkout)
		return EVENT_DONE;
	queue_offer(job->slot.queue);
	if (!job->slot.is_running)
		job->ruling.is_current = false;
	return EVENT_NONE;
}
