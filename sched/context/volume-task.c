#include "sched/context/volume-task.h"

#include <assert.h>
#include <stdio.h>

#include "base/clock.h"
#include "fs/volume/reserve.h"
#include "sched/peers/peer-forward.h"

#define TICK_MS 100

void *volume_task_new(size_t size, struct node *node, struct caller *caller, const char *context,
		      struct fault *fault)
{
	struct volume_task *task;

	if (context && context_check_id(context, fault) < 0)
		return NULL;
	task = calloc(1, size);
	if (!task) {
		fault_set(fault, -ENOMEM, "take the request");
		return NULL;
	}
	task->node = node;
	task->caller = caller;
	task->holds = 1;
	snprintf(task->context, sizeof(task->context), "%s", context ? context : "");
	return task;
}

void *volume_task_new_in_lane(size_t size, struct active_contexts *contexts, struct caller *caller,
			      const char *context, struct fault *fault)
{
	AUTO(free) struct volume_task *task = volume_task_new(size, contexts->node, caller, context, fault);

	if (!task || active_context_take(contexts, context, &task->active, fault) < 0)
		return NULL;
	return TAKE(task);
}

static void volume_task_on_tick(void *data)
{
	struct volume_task *task = data;
	AUTO(json_decref) json_t *progress = task->tick(task);

	if (progress && task->caller && task->caller->methods->backlog(task->caller) == 0)
		task->caller->methods->progress(task->caller, progress);
	volume_task_watch(task, task->tick);
}

void volume_task_watch(struct volume_task *task, json_t *(*tick)(struct volume_task *))
{
	task->tick = tick;
	loop_timer_start(&task->ticker, task->node->loop, TICK_MS, volume_task_on_tick, task);
}

void volume_task_answer(struct volume_task *task)
{
	loop_timer_stop(&task->ticker);
	if (!task->caller)
		return;
	if (task->status == -EREMOTE && task->is_forwarded)
		peer_forward(task->active->contexts->peers, &task->holder,
			     task->wait.resume ? FORWARD_CHANGE : FORWARD_QUERY, task->caller);
	else if (task->status < 0)
		caller_fail(task->caller, &task->fault);
	else
		caller_reply(task->caller, TAKE(task->result));
}

static void volume_task_on_work(struct task *run)
{
	struct volume_task *task = CONTAINER_OF(run, struct volume_task, run);
	AUTO(reserve_repay) struct reserve_loan loan = { 0 };

	if (task->status < 0)
		return;
	if (task->makes_room)
		reserve_borrow_all(&loan, task->node->volume);
	task->status = task->work(task);
	if (task->status < 0)
		volume_explain(&task->fault);
	if (task->active && !task->skips_lane && !run->is_passing)
		context_state_end_reading(&task->active->state);
	if (task->status == -EREMOTE && task->active && !task->skips_lane)
		task->holder = task->active->state.holder;
}

void volume_task_release(struct volume_task *task)
{
	assert(task->holds > 0);
	if (--task->holds > 0)
		return;
	loop_timer_stop(&task->ticker);
	if (task->active)
		active_context_release(task->active);
	json_decref(task->result);
	free(task);
}

static void volume_task_finish(struct volume_task *task)
{
	task->done(task);
	volume_task_release(task);
}

static void volume_task_resume(struct lease_wait *wait, const struct fault *fault)
{
	struct volume_task *task = CONTAINER_OF(wait, struct volume_task, wait);

	if (fault) {
		task->fault = *fault;
		task->is_forwarded = fault->code == -EBUSY && task->follows_lease && !task->caller->is_remote;
		task->status = task->is_forwarded ? -EREMOTE : fault->code;
		volume_task_finish(task);
	} else {
		volume_task_send(task, task->work, task->done);
	}
}

void volume_task_need_lease(struct volume_task *task, unsigned open_flags, bool if_idle)
{
	task->wait = (struct lease_wait){
		.caller = task->caller,
		.open_flags = open_flags,
		.if_idle = if_idle,
		.resume = volume_task_resume,
	};
}

static void volume_task_on_done(struct task *run)
{
	struct volume_task *task = CONTAINER_OF(run, struct volume_task, run);

	if (task->status == -EREMOTE && task->wait.resume && !task->node->stopping)
		handover_wait(task->active, &task->wait);
	else
		volume_task_finish(task);
}

static bool volume_task_may_pass(struct task *run, bool is_behind_plain)
{
	const struct volume_task *task = CONTAINER_OF(run, struct volume_task, run);

	(void)is_behind_plain;
	return task->is_query && task->active->state.store;
}

void volume_task_run(struct volume_task *task, int (*work)(struct volume_task *),
		     void (*done)(struct volume_task *))
{
	struct lane *lane = NULL;

	task->holds++;
	task->work = work;
	task->done = done;
	task->run = (struct task){ .work = volume_task_on_work,
				   .done = volume_task_on_done,
				   .may_pass = volume_task_may_pass,
				   .hurried_us = task->is_query ? clock_steady_us() : 0 };
	task->status = task->check ? task->check(task) : 0;
	if (task->active && !task->skips_lane && task->status >= 0)
		lane = &task->active->lane;
	task->renew_flag = lane ? active_context_renew_flag(task->active) : 0;
	task_submit(task->node->workers, lane, &task->run);
}

void volume_task_send(struct volume_task *task, int (*work)(struct volume_task *),
		      void (*done)(struct volume_task *))
{
	volume_task_run(task, work, done ? done : volume_task_answer);
	volume_task_release(task);
}

int volume_task_start(struct node *node, struct caller *caller, const char *context,
		      int (*work)(struct volume_task *), struct fault *fault)
{
	struct volume_task *task = volume_task_new(sizeof(*task), node, caller, context, fault);

	if (!task)
		return fault->code;
	volume_task_send(task, work, NULL);
	return 0;
}

int volume_task_open(struct volume_task *task, unsigned flags)
{
	/* The task that it passes relies on the state. */
	unsigned renew_flag = task->run.is_passing ? 0 : task->renew_flag;

	return context_state_open(&task->active->state, renew_flag | flags, &task->fault);
}
