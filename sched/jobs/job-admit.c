#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "fs/context/expiry.h"
#include "sched/context/prune.h"
#include "sched/jobs/approvals.h"
#include "sched/jobs/job.h"
#include "sched/jobs/output-buffer.h"
#include "sched/jobs/sandbox-cleanup.h"
#include "sched/jobs/spare.h"
#include "sched/ops/job-query.h"

#define STATELESS_ID "stateless"

struct job *job_find(struct active_context *active, const char *id)
{
	LIST_EACH (job, &active->jobs, struct job, link) {
		if (strcmp(job->id, id) == 0 && job->phase > PHASE_ADMITTING)
			return job;
	}
	return NULL;
}

void job_add_caller(struct job *job, struct caller *caller)
{
	list_remove(&caller->link);
	list_append(&job->callers, &caller->link);
	caller->job = job;
}

void job_run_task(struct job *job, enum job_phase phase, void (*work)(struct task *),
		  void (*done)(struct task *))
{
	job->phase = phase;
	job->task = (struct task){ .work = work, .done = done };
	task_submit(job->active->scheduler->workers, &job->active->lane, &job->task);
}

void job_end(struct job *job, const struct fault *fault)
{
	struct active_context *active = job->active;

	LIST_EACH (caller, &job->callers, struct caller, link) {
		if (fault)
			caller_fail(caller, fault);
		else
			caller_reply_receipt(caller, job->receipt);
	}
	loop_timer_stop(&job->timer);
	sandbox_cleanup_start(active->scheduler, NULL, job->limit_group, job->mounts_fd);
	if (job->spare)
		spare_free(job->spare);
	if (job->may_have_run)
		spare_prepare(job);
	queue_leave(job);
	handover_settle(active);
	watches_wake(active, job->id);
	output_buffer_end(job);
	relay_clear(&job->relay);
	auto_receipt_free(&job->receipt);
	auto_receipt_free(&job->earlier);
	json_decref(job->manifest);
	json_decref(job->touched);
	auto_policy_unref(&job->policy);
	judgement_clear(&job->judgement);
	loop_timer_stop(&job->grants_timer);
	json_decref(job->grants);
	job_access_clear(&job->access);
	free(job->reason);
	free(job);
	active_context_release(active);
}

static bool receipt_has_command_of(const struct receipt *one, const struct receipt *other)
{
	return one->is_argv == other->is_argv && one->command_size == other->command_size &&
	       memcmp(one->command, other->command, one->command_size) == 0;
}

/* Returns 1 if an earlier job has the key. */
static int job_look_up_key(struct job *job, struct fault *fault)
{
	const struct receipt *receipt = job->receipt;
	int r = store_find_key(job->active->state.store, receipt->key, &job->earlier, fault);

	if (r < 0)
		return r == -ENOENT ? 0 : r;
	approval_expire(&job->active->state, job->earlier);
	if (!receipt_has_command_of(job->earlier, receipt))
		return key_explain_taken(receipt->key, job->earlier->id, "has another command", fault);
	if (job->earlier->with_stdin != receipt->with_stdin)
		return key_explain_taken(receipt->key, job->earlier->id,
					 receipt->with_stdin ? "was submitted without standard input"
							     : "was submitted with standard input",
					 fault);
	return 1;
}

/* Returns 1 if job->earlier stands for this job. */
static int job_look_up(struct job *job, struct fault *fault)
{
	if (job->was_pending)
		return job_claim_pending(job, fault);
	if (job->is_retry && store_find(job->active->state.store, job->id, &job->earlier, fault) != -ENOENT)
		return job->earlier ? 1 : fault->code;
	return job->receipt->key ? job_look_up_key(job, fault) : 0;
}

/* A job that is refused here leaves no receipt, so its key stays free for a retry. A pending one stays so. */
static int job_admit(struct job *job, struct fault *fault)
{
	struct context_state *state = &job->active->state;
	int r = context_state_open(state, job->open_flags, fault);

	approval_sign(job->receipt->approval);
	if (r == -EREMOTE)
		job->holder = state->holder;
	if (r >= 0)
		r = job_look_up(job, fault);
	if (r != 0)
		return r;
	if ((!(job->open_flags & STATE_OPEN_RENEW) && context_state_check_current(state, fault) < 0) ||
	    context_state_check_free(state, fault) < 0 || job_judge(job, fault) < 0)
		return fault->code;
	if (job->receipt->state == JOB_SUBMITTED && job->queue_full)
		return queue_explain_full(state->scheduler, fault);
	if (job->receipt->state != JOB_SUBMITTED && state->lease)
		context_note_use(state->context, &state->scheduler->context_defaults);
	job->opening = state->openings;
	if (state->lease)
		job->receipt->generation = state->lease->generation;
	if (job->was_pending)
		return context_state_update(state, job->receipt, fault);
	if (job->starts_at_once && job->receipt->state == JOB_SUBMITTED)
		return store_insert_unflushed(state->store, job->receipt, fault);
	return store_insert(state->store, job->receipt, fault);
}

static void admit_work(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, task);

	job->task_status = job_admit(job, &job->fault);
}

/*
 * These say how to run a command, not what to run. A retry may well have less time left than the first try,
 * and an error would tell its caller to use a new key, and so to run the command twice.
 */
static unsigned job_ignored_options(const struct job *job)
{
	bool timeout_differs = job->has_own_timeout && job->receipt->timeout_ms != job->earlier->timeout_ms;

	return (timeout_differs ? IGNORED_TIMEOUT : 0) |
	       (job->parallel != job->earlier->parallel ? IGNORED_PARALLEL : 0);
}

/* Hands the caller over to the job that has its key. Tasks end in order, so that one is live or final. */
static void job_follow_earlier(struct job *job)
{
	struct caller *caller = job->relay.caller;
	struct job *live = job_find(job->active, job->earlier->id);

	if (caller) {
		caller->replayed = strcmp(job->id, job->earlier->id) != 0;
		caller->repeats_input = caller->replayed && job->receipt->with_stdin;
		caller->ignored = caller->replayed ? job_ignored_options(job) : 0;
		if (caller->delivery == DELIVER_LIVE)
			caller->delivery = DELIVER_STORED;
		caller->methods->accepted(caller, job->earlier->id);
		if (job->detach || job->earlier->state == JOB_INPUT_REQUIRED ||
		    job_state_is_final(job->earlier->state))
			caller_reply_receipt(caller, job->earlier);
		else if (live)
			job_add_caller(live, caller);
	}
	if (live && job->outcome != JOB_SUBMITTED && caller && !job->detach)
		job_interrupt(live, job->outcome, job->reason);
	context_state_explain_unsaved(job->earlier->id, &job->fault);
	job_end(job, &job->fault);
}

static void admit_done(struct task *task);

static void job_try_admit(struct job *job)
{
	/* Jobs run in the order of their receipts, and others may have got theirs while this one waited. */
	list_remove(&job->link);
	list_append(&job->active->jobs, &job->link);
	job->open_flags = job->wait.open_flags | STATE_OPEN_MARK | active_context_renew_flag(job->active);
	job->starts_at_once = !job->detach && queue_has_slot_for(job);
	job_take_policy(job);
	job_run_task(job, PHASE_ADMITTING, admit_work, admit_done);
	/* Otherwise a long queue would hold a process for each of its contexts. */
	if (job->starts_at_once)
		active_context_expect_view(job->active);
}

static void job_resume(struct lease_wait *wait, const struct fault *fault)
{
	struct job *job = CONTAINER_OF(wait, struct job, wait);

	if (fault)
		job_end(job, fault);
	else
		job_try_admit(job);
}

static void job_on_withdrawn(void *data)
{
	struct job *job = data;

	fault_say(&job->fault, job->outcome == JOB_CANCELED ? -EINTR : -EIO, "the job was not accepted: %s",
		  job->reason ? job->reason : "canceled");
	job_end(job, &job->fault);
}

void job_withdraw(struct job *job)
{
	handover_cancel(job->active, &job->wait);
	loop_timer_start(&job->timer, job->active->scheduler->options.loop, 0, job_on_withdrawn, job);
}

/* A job that streams must run here. A detached one can run wherever the lease is. */
static void job_await_lease(struct job *job)
{
	struct active_context *active = job->active;

	job->phase = PHASE_WAITING;
	if (job->outcome != JOB_SUBMITTED || !job->relay.caller) {
		job_withdraw(job);
	} else if (job->detach) {
		job_forward(job, job->relay.caller);
		job_end(job, NULL);
		return;
	} else {
		handover_wait(active, &job->wait);
	}
	handover_settle(active);
}

/*
 * Once another node has asked for the lease, new jobs wait for our next turn. Detached and parallel ones
 * should not, so they are still taken while a job from before the request remains.
 */
static bool job_is_held_back(const struct job *job)
{
	if (!job->active->handover.is_yielding)
		return false;
	LIST_EACH (earlier, &job->active->jobs, struct job, link) {
		if (earlier->came_before_want && !job->active->fence.is_down &&
		    (job->detach || job->parallel))
			return false;
	}
	return true;
}

static void job_enter(struct job *job)
{
	struct handover *handover = &job->active->handover;

	job->wait = (struct lease_wait){ .open_flags = job->was_pending ? 0 : STATE_OPEN_CREATE,
					 .resume = job_resume };
	if (job_is_held_back(job) && !job->relay.caller->is_remote)
		list_append(&handover->held_back, &job->wait.link);
	else if (job_is_held_back(job) || (!job->detach && !list_is_empty(&handover->waits)))
		job_await_lease(job);
	else
		job_try_admit(job);
}

static void admit_done(struct task *task)
{
	struct job *job = CONTAINER_OF(task, struct job, task);
	struct caller *caller = job->relay.caller;

	if (job->task_status == -EREMOTE) {
		job_await_lease(job);
		return;
	}
	if (job->task_status == -ENOLINK)
		fence_drop(job->active, &job->fault);
	if (job->task_status < 0) {
		job_end(job, &job->fault);
		return;
	}
	if (job->earlier) {
		job_follow_earlier(job);
		return;
	}
	if (caller) {
		caller->methods->accepted(caller, job->id);
		if (job->detach)
			caller_reply_receipt(caller, job->receipt);
	}
	if (job->receipt->state != JOB_SUBMITTED) {
		prune_receipts(job->active);
		job_end(job, NULL);
		return;
	}
	job->parallel = job->receipt->parallel;
	job->relay.digests_input = job->receipt->key && job->receipt->with_stdin;
	job->phase = PHASE_QUEUED;
	watches_wake(job->active, job->id);
	fence_watch(job->active);
	if (job->outcome != JOB_SUBMITTED)
		job_close(job);
	else
		queue_offer(job->active);
	if (job->phase == PHASE_QUEUED)
		job->is_judged = false;
}

static int request_check_key(const char *key, struct fault *fault)
{
	size_t size = strlen(key);

	if (size == 0 || size > JOB_KEY_MAX)
		return fault_say(fault, -EINVAL, "a key has 1 to %d bytes, and this one has %zu", JOB_KEY_MAX,
				 size);
	if (!jsonx_is_utf8(key, size))
		return fault_say(fault, -EINVAL, "a key is UTF-8 text, and this one is not");
	return 0;
}

static int request_check_timeout(const struct job_request *request, const struct config *config,
				 const struct policy *policy, struct fault *fault)
{
	int64_t max_ms = job_max_timeout_ms(config, policy);

	if (request->timeout_ms <= max_ms)
		return 0;
	fault_say(fault, -ERANGE, "the timeout of %g s is above this node's maximum of %g s",
		  (double)request->timeout_ms / 1000, (double)max_ms / 1000);
	return fault_remedy(fault, "raise %s",
			    max_ms == policy->max_time_ms ? "max_execution_time_seconds in sources.json"
							  : "max_timeout_seconds in workfs.json");
}

static int request_check(const struct job_request *request, struct fault *fault)
{
	if (!request->context && !request->stateless)
		return fault_say(fault, -EINVAL, "a job needs a context, unless it is stateless");
	if ((request->context && context_check_id(request->context, fault) < 0) ||
	    (request->key && request_check_key(request->key, fault) < 0))
		return fault->code;
	if (request->stateless && request->key)
		return fault_say(fault, -EINVAL,
				 "--stateless excludes --key: nothing would remember the key");
	if (request->stateless && request->detach)
		return fault_say(fault, -EINVAL, "--stateless excludes --detach: the receipt is not kept");
	if (request->detach && request->with_stdin)
		return fault_say(fault, -EINVAL,
				 "--detach excludes --stdin: nobody would be there to send it");
	if (request->command_size > SANDBOX_COMMAND_MAX) {
		fault_say(fault, -E2BIG, "the command has %zu bytes, and the limit is %d",
			  request->command_size, SANDBOX_COMMAND_MAX);
		return fault_remedy(fault, "pass large data on standard input");
	}
	if (request->id && strlen(request->id) >= JOB_ID_SIZE)
		return receipt_explain_missing(request->context, request->id, fault);
	return 0;
}

static struct receipt *request_to_receipt(const struct job_request *request, const char *context,
					  const struct scheduler *scheduler, const struct policy *policy)
{
	AUTO(receipt_free) struct receipt *receipt = receipt_new();

	if (!receipt || io_random_hex(receipt->id, sizeof(receipt->id)) < 0)
		return NULL;
	if (request->id)
		snprintf(receipt->id, sizeof(receipt->id), "%s", request->id);
	memcpy(receipt->context, context, strlen(context) + 1);
	receipt->key = request->key ? strdup(request->key) : NULL;
	receipt->node = strdup(scheduler->node);
	receipt->command = calloc(1, request->command_size + 1);
	receipt->approval = json_deep_copy(request->approval);
	if (!receipt->command || !receipt->node || (request->key && !receipt->key) ||
	    (request->approval && !receipt->approval))
		return NULL;
	memcpy(receipt->command, request->command, request->command_size);
	receipt->command_size = request->command_size;
	receipt->is_argv = request->is_argv;
	receipt->parallel = request->parallel;
	receipt->with_stdin = request->with_stdin;
	receipt->timeout_ms = request->timeout_ms ? request->timeout_ms
						  : job_default_timeout_ms(scheduler->options.config, policy);
	receipt->submitted_us = clock_wall_us();
	return TAKE(receipt);
}

int job_submit(struct scheduler *scheduler, const struct job_request *request, struct caller *caller,
	       struct fault *fault)
{
	const struct config *config = scheduler->options.config;
	const struct policy *policy = scheduler_policy(scheduler);
	const char *context = request->context ? request->context : STATELESS_ID;
	AUTO(receipt_free) struct receipt *receipt = NULL;
	AUTO(free) struct job *job = NULL;

	if (request_check(request, fault) < 0 || request_check_timeout(request, config, policy, fault) < 0)
		return fault->code;
	receipt = request_to_receipt(request, context, scheduler, policy);
	job = calloc(1, sizeof(*job));
	if (!receipt || !job)
		return fault_set(fault, -ENOMEM, "take the job");
	if ((request->stateless ? active_context_take_stateless
				: active_context_take)(scheduler, context, &job->active, fault) < 0)
		return fault->code;

	memcpy(job->id, receipt->id, sizeof(job->id));
	job->receipt = TAKE(receipt);
	job->mounts_fd = -1;
	job->parallel = request->parallel;
	job->detach = request->detach;
	job->has_own_timeout = request->timeout_ms && !request->timeout_is_default;
	job->is_retry = request->id;
	job->was_pending = request->id && request->approval;
	job->queue_full = queue_is_full(job->active);
	relay_init(&job->relay, caller, config->output_limit_bytes, request->with_stdin);
	list_init(&job->callers);
	caller->submitted = true;
	caller->delivery = request->stream && !request->detach ? DELIVER_LIVE : DELIVER_IN_RECEIPT;
	job_add_caller(job, caller);
	queue_enter(job);
	job_enter(TAKE(job));
	return 0;
}
