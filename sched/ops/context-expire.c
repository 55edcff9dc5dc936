/* Packs a context that has passed its TTL, or purges one that has been packed for long enough. */
#include <stdio.h>

#include "fs/context/pack.h"
#include "sched/context/publishing.h"
#include "sched/jobs/approvals.h"
#include "sched/ops/context-delete.h"
#include "sched/ops/contexts.h"
#include "sched/ops/pack-task.h"

struct expiring {
	struct pack_task pack;
	bool is_dry_run;
	struct expiry_outcome outcome;
	json_t *written; /* the result of PACK_WRITE */
	void (*on_outcome)(void *data, const struct expiry_outcome *outcome);
	void *data;
};

static struct volume *expiring_volume(const struct expiring *expiring)
{
	return expiring->pack.task.node->volume;
}

/* Unlike a delete that someone asked for, it gives up where the receipts can't be opened. */
static int expire_check(struct expiring *expiring, struct context_state *state, struct fault *fault)
{
	int r = context_state_open(state, STATE_OPEN_RENEW, fault);

	if (r < 0)
		return r;
	r = context_state_check_free(state, fault);
	if (r == -EBUSY)
		expiring->outcome.obstacle = "reserved";
	if (r >= 0 && (r = approvals_count(state, fault)) > 0)
		r = fault_say(fault, -EBUSY, "it has a job that awaits approval");
	if (r < 0)
		return r;
	if (!expiring->is_dry_run)
		r = delete_publish(state->node, state->context, NULL, fault);
	else if (state->owes_publish)
		r = fault_say(fault, -EBUSY, "its commits could not be published at the last try");
	if (r < 0)
		expiring->outcome.obstacle = "unpublished";
	return r;
}

static int expire_check_unchanged(void *data, int files_fd, int state_fd, struct fault *fault)
{
	struct expiring *expiring = data;
	struct pack_request request = pack_task_request(&expiring->pack, PACK_CHECK);
	AUTO(json_decref) json_t *result = NULL;

	request.files_fd = files_fd;
	request.state_fd = state_fd;
	snprintf(request.stamp, sizeof(request.stamp), "%s",
		 json_string_value(json_object_get(expiring->written, "stamp")) ?: "");
	return pack_call(&request, &expiring->pack.progress, &result, fault);
}

/* Others may open the context while its archive is written. It is they who win. */
static int expire_pack(struct expiring *expiring, struct context_state *state, struct fault *fault)
{
	struct expiry *expiry = &expiring->outcome.expiry;
	struct volume *volume = expiring_volume(expiring);
	AUTO(pack_close) struct pack pack = PACK_CLOSED;
	int r = 0;

	if (!expiring->is_dry_run || expiry_has_receipts(volume, state->id))
		r = expire_check(expiring, state, fault);
	if (state->unsaved_count == 0)
		context_state_close(state);
	if (r < 0 || (r = delete_retry(&expiring->pack.task, expiry_check_unused)) < 0 ||
	    expiry_judge(volume, state->id, expiry) != VERDICT_DUE)
		return r;
	expiry->is_done = expiring->is_dry_run;
	if (expiring->is_dry_run)
		return 0;
	if (pack_begin(&pack, volume, state->id, fault) < 0 || expire_check(expiring, state, fault) < 0 ||
	    (json_object_size(json_object_get(state->manifest, "worktrees")) > 0 &&
	     publishing_call(state->node, "worktree.hold", state->id, fault) < 0) ||
	    pack_task_write(&expiring->pack, PACK_WRITE, pack.archive_fd, &expiring->written) < 0)
		return fault->code;
	return pack_commit(&pack, expiry, expire_check_unchanged, expiring, fault);
}

static int expire_purge(struct expiring *expiring, struct fault *fault)
{
	const struct volume_task *task = &expiring->pack.task;
	struct expiry *expiry = &expiring->outcome.expiry;
	int r;

	expiry->is_done = expiring->is_dry_run;
	if (expiring->is_dry_run)
		return 0;
	r = context_purge(expiring_volume(expiring), task->context, expiry, fault);
	if (expiry->is_done)
		delete_traces(task, NULL);
	return r;
}

static int expire_work(struct volume_task *task)
{
	struct expiring *expiring = CONTAINER_OF(task, struct expiring, pack.task);
	struct expiry *expiry = &expiring->outcome.expiry;
	struct context_state *state = &task->active->state;
	enum verdict verdict = expiry_judge(expiring_volume(expiring), task->context, expiry);
	int r = verdict == VERDICT_DUE ? expire_pack(expiring, state, &task->fault) : 0;

	if (state->unsaved_count == 0 && r != -EREMOTE)
		context_state_close(state);
	if (verdict == VERDICT_PURGE)
		r = expire_purge(expiring, &task->fault);
	/* Whatever went wrong doesn't matter if someone has used, packed or deleted it meanwhile. */
	if (r < 0 && !expiry->is_done &&
	    expiry_judge(expiring_volume(expiring), task->context, expiry) != verdict) {
		expiring->outcome.obstacle = NULL;
		return 0;
	}
	return r;
}

static void expire_done(struct volume_task *task)
{
	struct expiring *expiring = CONTAINER_OF(task, struct expiring, pack.task);
	struct expiry_outcome *outcome = &expiring->outcome;
	int r = task->status;

	json_decref(expiring->written);
	outcome->fault = task->fault;
	if (outcome->expiry.is_done) {
		outcome->is_error = r < 0;
	} else if (r == CONTEXT_PACKED) {
		outcome->expiry.verdict = VERDICT_PACKED;
		outcome->expiry.reason = task->fault;
	} else if (r < 0 && !outcome->obstacle) {
		outcome->is_error = r != -EBUSY && r != -EREMOTE && r != -EHOSTUNREACH &&
				    r != -ECONNABORTED && r != -ECANCELED;
		outcome->obstacle = outcome->is_error ? "failed" : "in_use";
	}
	if (outcome->is_error)
		fault_wrap(&outcome->fault, "expire context \"%s\"", task->context);
	expiring->on_outcome(expiring->data, outcome);
}

/* A job, or another node's request for the lease, must not wait in the lane while an archive is written. */
static bool expire_is_in_the_way(struct pack_task *pack)
{
	return pack->progress.done > 0 && pack->task.active->holds > 1;
}

void contexts_expire(struct scheduler *scheduler, const char *id, bool is_dry_run,
		     void (*on_outcome)(void *data, const struct expiry_outcome *outcome), void *data)
{
	struct expiry_outcome failure = { .obstacle = "failed", .is_error = true };
	struct expiring *expiring =
		volume_task_new_in_lane(sizeof(*expiring), &scheduler->contexts, NULL, id, &failure.fault);

	if (!expiring) {
		on_outcome(data, &failure);
		return;
	}
	expiring->outcome.expiry.purge_days = scheduler->node.config->purge_days;
	expiring->is_dry_run = is_dry_run;
	expiring->pack.task.makes_room = !is_dry_run;
	expiring->on_outcome = on_outcome;
	expiring->data = data;
	pack_task_watch(&expiring->pack, NULL, expire_is_in_the_way);
	delete_send(&expiring->pack.task, expire_work, expire_done, false);
}
