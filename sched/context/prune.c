#include "sched/context/prune.h"

#include "base/log.h"
#include "fs/context/expiry.h"
#include "fs/volume/clock-record.h"
#include "sched/context/active-context.h"
#include "sched/context/volume-task.h"

void context_note_use_by_id(const struct node *node, const char *id)
{
	AUTO(context_close) struct context *context = NULL;
	struct fault ignored;

	if (context_open(node->volume, id, &context, &ignored) >= 0)
		context_note_use(context, &node->config->context_defaults);
}

static int note_work(struct volume_task *task)
{
	struct context_state *state = &task->active->state;

	if (state->store && !state->is_lost)
		context_note_use(state->context, &task->node->config->context_defaults);
	return 0;
}

static void prune_send(struct active_context *active, int (*work)(struct volume_task *),
		       void (*done)(struct volume_task *))
{
	struct volume_task *task;
	struct fault fault;

	if (active->own_volume_path || active->node->stopping)
		return;
	task = volume_task_new_in_lane(sizeof(*task), active->contexts, NULL, active->id, &fault);
	if (task)
		volume_task_send(task, work, done);
}

void active_contexts_note_use(struct active_contexts *contexts)
{
	LIST_EACH (active, &contexts->all, struct active_context, link) {
		if (lease_user_find(&active->users, LEASE_JOB))
			prune_send(active, note_work, NULL);
	}
}

void prune_record_clock(struct volume *volume, const struct config *config)
{
	int64_t days =
		config->purge_days > config->receipt_max_days ? config->purge_days : config->receipt_max_days;
	int64_t kept_ms = days * 86400000;

	clock_record_update(volume, kept_ms > config->receipt_min_ms ? kept_ms : config->receipt_min_ms);
}

static int64_t certain_us(const void *volume)
{
	return clock_record_certain_us(volume);
}

/* It never takes a lease. Opening a state that is open confirms its own. */
static int prune_work(struct volume_task *task)
{
	const struct config *config = task->node->config;
	struct context_state *state = &task->active->state;
	struct retention limits = {
		.min_age_ms = config->receipt_min_ms,
		.max_age_ms = config->receipt_max_days * 86400000,
		.count = config->receipt_max_count,
		.output_bytes = config->receipt_max_output_bytes,
		.certain_us = certain_us,
		.data = task->node->volume,
	};
	int r;

	if (!state->store || context_state_open(state, 0, &task->fault) < 0)
		return 0;
	r = store_prune(state->store, &limits, &task->fault);
	if (r < 0)
		log_fault(&task->fault);
	return r;
}

static void prune_done(struct volume_task *task)
{
	if (task->status > 0 && !task->node->stopping)
		volume_task_run(task, prune_work, prune_done);
}

void prune_receipts(struct active_context *active)
{
	prune_send(active, prune_work, prune_done);
}
