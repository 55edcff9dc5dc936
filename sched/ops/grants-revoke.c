/*
 * Revoking marks the stored grant, sweeps until no job holds it, and then removes it. If another node has the
 * lease, the revocation is forwarded once the mark is made.
 *
 * A job reads its grants in the context's lane, and a sweep passes through that lane after the mark is
 * durable. So each job has either read the mark, or is there for the sweep to find.
 */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "fs/context/state-table.h"
#include "sched/audit/audit.h"
#include "sched/context/volume-task.h"
#include "sched/jobs/job.h"
#include "sched/ops/grants.h"
#include "sched/peers/peer-forward.h"

#define SWEEP_AGAIN_MS 50
#define ENDING_WAIT_MS 60000 /* beyond the stragglers' grace */

struct sweep {
	struct volume_task task;
	char id[GRANT_ID_SIZE];
};

struct revocation {
	struct volume_task task;
	struct caller sweeper;
	char id[GRANT_ID_SIZE];
	struct principal author;
	uid_t uid;
	int64_t deadline_us;
	bool was_marked;
};

/* An uncertain job's processes may live on, on a node that is cut off. */
static int sweep_work(struct volume_task *task)
{
	const struct sweep *sweep = CONTAINER_OF(task, struct sweep, task);
	struct context_state *state = &task->active->state;
	struct fault hindrance;
	int64_t cursor = 0;

	if (volume_task_open(task, 0) < 0)
		return task->fault.code;
	if (!state->is_reserved || context_state_check_free(state, &hindrance) >= 0)
		return 0;
	for (;;) {
		AUTO(receipt_free) struct receipt *receipt = NULL;
		int r = store_next(state->store, STORE_UNSETTLED, &cursor, &receipt, &task->fault);

		if (r <= 0)
			return r;
		/* An unfinished job is live here, unless a receipt could not be stored. */
		if (!job_state_is_final(receipt->state) && hindrance.code == -EBUSY)
			continue;
		if (receipt->identity && grants_find(receipt->grants, sweep->id, NULL))
			return fault_say(&task->fault, -EBUSY, "job %s holds it, and its processes may live",
					 receipt->id);
	}
}

static void sweep_done(struct volume_task *task)
{
	const struct sweep *sweep = CONTAINER_OF(task, struct sweep, task);

	if (task->status == -EREMOTE) {
		peer_forward(task->active->contexts->peers, &task->holder, FORWARD_QUERY, task->caller);
		return;
	}
	task->result = json_array();
	LIST_EACH (job, jobs_of(task->active), struct job, slot.link) {
		if (job_grants_revoke(job, sweep->id) &&
		    json_array_append_new(task->result, json_string(job->id)) < 0)
			task->status = fault_set(&task->fault, -ENOMEM, "list the jobs");
	}
	volume_task_answer(task);
}

/* Cancels the jobs that hold a revoked grant, and lists those that have yet to end. */
static int grants_sweep(struct scheduler *scheduler, const char *context, const char *id,
			struct caller *caller, struct fault *fault)
{
	struct sweep *sweep =
		volume_task_new_in_lane(sizeof(*sweep), &scheduler->contexts, caller, context, fault);

	if (!sweep)
		return fault->code;
	snprintf(sweep->id, sizeof(sweep->id), "%s", id);
	volume_task_send(&sweep->task, sweep_work, sweep_done);
	return 0;
}

static int explain_no_grant(const char *context, const char *id, struct fault *fault)
{
	fault_say(fault, -ENOENT, "context \"%s\" has no grant \"%.64s\"", context, id);
	return fault_remedy(fault, "see: workfs grant list %s", context);
}

struct editing {
	struct revocation *revocation;
	const struct context *context;
};

static int mark_edit(json_t *grants, void *data, struct fault *fault)
{
	const struct editing *editing = data;
	struct volume_task *task = &editing->revocation->task;
	char now[CLOCK_TEXT_SIZE];
	json_t *grant;

	if (grants_check(editing->context, grants, fault) < 0)
		return fault->code;
	grant = grants_find(grants, editing->revocation->id, NULL);
	if (!grant)
		return explain_no_grant(task->context, editing->revocation->id, fault);
	editing->revocation->was_marked = grant_is_revoked(grant);
	if (!grant_is_revoked(grant))
		json_object_set_new(grant, "revoked_at", json_string(clock_format(clock_wall_us(), now)));
	task->result = grant_describe(task->context, grant);
	if (!grant_is_revoked(grant) || json_object_set_new(task->result, "jobs", json_array()) < 0)
		return fault_set(fault, -ENOMEM, "revoke the grant");
	return 0;
}

static int remove_edit(json_t *grants, void *data, struct fault *fault)
{
	const struct editing *editing = data;
	size_t index = 0;

	if (grants_check(editing->context, grants, fault) < 0)
		return fault->code;
	if (grants_find(grants, editing->revocation->id, &index))
		json_array_remove(grants, index);
	return 0;
}

static int revocation_edit(struct volume_task *task, int (*edit)(json_t *, void *, struct fault *))
{
	AUTO(context_close) struct context *context = NULL;
	struct editing editing = { .revocation = CONTAINER_OF(task, struct revocation, task) };

	if (context_open(task->node->volume, task->context, &context, &task->fault) < 0)
		return task->fault.code;
	editing.context = context;
	return state_table_edit(&grant_table, context, edit, &editing, &task->fault);
}

static int mark_work(struct volume_task *task)
{
	struct revocation *revocation = CONTAINER_OF(task, struct revocation, task);

	if (revocation_edit(task, mark_edit) < 0)
		return task->fault.code;
	if (!revocation->was_marked) {
		log_line("grant %s of context \"%s\" is revoked", revocation->id, task->context);
		audit_grant(task->result, false, principal_name(&revocation->author, revocation->uid));
	}
	return 0;
}

/* A mark that stays behind does no harm. */
static int remove_work(struct volume_task *task)
{
	if (revocation_edit(task, remove_edit) < 0)
		log_fault(&task->fault);
	return 0;
}

static int pause_work(struct volume_task *task)
{
	(void)task;
	usleep(SWEEP_AGAIN_MS * 1000);
	return 0;
}

static void revocation_give_up(struct revocation *revocation, const struct fault *cause)
{
	struct volume_task *task = &revocation->task;
	struct fault fault = *cause;

	fault_wrap(&fault, "grant %s is revoked for new jobs, but the end of running ones is not confirmed",
		   revocation->id);
	fault_remedy(&fault, "to confirm it, repeat: workfs grant revoke %s %s", task->context,
		     revocation->id);
	caller_fail(task->caller, &fault);
}

static void revocation_on_swept(struct caller *sweeper, const json_t *live, const struct fault *fault);

static void sweeper_start(struct caller *sweeper)
{
	struct revocation *revocation = CONTAINER_OF(sweeper, struct revocation, sweeper);
	struct volume_task *task = &revocation->task;
	struct fault fault;

	if (grants_sweep(scheduler_of(task->node), task->context, revocation->id, sweeper, &fault) < 0)
		caller_fail(sweeper, &fault);
}

/* It can be forwarded in the caller's place, so that a failure there is still told as one of the sweep. */
static void revocation_ready_sweeper(struct revocation *revocation)
{
	static const struct caller_methods methods = { .finish = revocation_on_swept };
	const struct caller *caller = revocation->task.caller;

	revocation->sweeper = (struct caller){ .methods = &methods,
					       .uid = caller->uid,
					       .gid = caller->gid,
					       .principal = caller->principal,
					       .is_remote = caller->is_remote,
					       .retry = caller->retry };
	revocation->sweeper.retry.unpack = NULL;
	revocation->sweeper.retry.run = sweeper_start;
	json_incref(caller->retry.params);
}

static void revocation_sweep(struct volume_task *task)
{
	struct revocation *revocation = CONTAINER_OF(task, struct revocation, task);
	struct fault fault;

	if (task->node->stopping) {
		fault_say(&fault, -ECONNABORTED, "the daemon was stopped");
	} else if (clock_steady_us() > revocation->deadline_us) {
		fault_say(&fault, -ETIMEDOUT, "a job has been canceled, and has yet to end");
	} else {
		task->holds++;
		revocation_ready_sweeper(revocation);
		sweeper_start(&revocation->sweeper);
		return;
	}
	revocation_give_up(revocation, &fault);
}

static void jobs_note(json_t *jobs, const json_t *job)
{
	for (size_t i = 0; i < json_array_size(jobs); i++) {
		if (json_equal(json_array_get(jobs, i), job))
			return;
	}
	json_array_append_new(jobs, json_deep_copy(job));
}

static void revocation_on_swept(struct caller *sweeper, const json_t *live, const struct fault *fault)
{
	struct revocation *revocation = CONTAINER_OF(sweeper, struct revocation, sweeper);
	struct volume_task *task = &revocation->task;

	/* A revocation that was forwarded gives its whole result. */
	if (fault || json_is_object(live)) {
		if (fault)
			revocation_give_up(revocation, fault);
		else
			caller_reply(task->caller, json_incref((json_t *)live));
		volume_task_release(task);
		return;
	}
	for (size_t i = 0; i < json_array_size(live); i++)
		jobs_note(json_object_get(task->result, "jobs"), json_array_get(live, i));
	if (json_array_size(live) > 0)
		volume_task_send(task, pause_work, revocation_sweep);
	else
		volume_task_send(task, remove_work, NULL);
}

static void mark_done(struct volume_task *task)
{
	struct revocation *revocation = CONTAINER_OF(task, struct revocation, task);
	int64_t wait_ms = task->node->config->straggler_grace_ms + ENDING_WAIT_MS;

	if (task->status < 0) {
		volume_task_answer(task);
		return;
	}
	revocation->deadline_us = clock_steady_us() + wait_ms * 1000;
	revocation_sweep(task);
}

int grants_revoke(struct scheduler *scheduler, const char *context, const char *id, struct caller *caller,
		  struct fault *fault)
{
	struct revocation *revocation;

	if (context_check_id(context, fault) < 0)
		return fault->code;
	if (strcmp(id, GRANT_STANDING) == 0) {
		fault_say(fault, -EINVAL, "a standing grant is part of workfs.json");
		return fault_remedy(fault, "remove it there, and restart each daemon");
	}
	if (strlen(id) >= GRANT_ID_SIZE)
		return explain_no_grant(context, id, fault);
	revocation = volume_task_new(sizeof(*revocation), &scheduler->node, caller, context, fault);
	if (!revocation)
		return fault->code;
	revocation->author = caller->principal;
	revocation->uid = caller->uid;
	snprintf(revocation->id, sizeof(revocation->id), "%s", id);
	volume_task_send(&revocation->task, mark_work, mark_done);
	return 0;
}
