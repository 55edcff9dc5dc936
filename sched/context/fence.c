#include "sched/context/fence.h"

#include "base/log.h"
#include "sched/context/unfinished-index.h"
#include "sched/context/volume-task.h"

#define CONFIRMATIONS_PER_TIMEOUT 6

static bool active_context_may_write(struct active_context *active)
{
	return lease_user_find(&active->users, ~LEASE_EDIT);
}

void fence_drop(struct active_context *active, const struct fault *cause)
{
	if (active->fence.is_down)
		return;
	log_line("end the jobs of context \"%s\": %s", active->id, cause->text);
	active->fence.is_down = active->handover.is_yielding = true;
	active_context_hold(active);
	if (active->view_user.view)
		shared_view_fence(active->view_user.view, cause);
	LIST_EACH (user, &active->users, struct lease_user, link) {
		if (user->lost)
			user->lost(user, cause);
	}
	handover_settle(active);
	active_context_release(active);
}

/* Not in the lane, where git may be at work for longer than the timeout. */
static void confirm_work(struct task *task)
{
	struct active_context *active = CONTAINER_OF(task, struct active_context, fence.task);

	active->fence.status = context_state_confirm_aside(&active->state, &active->fence.fault);
}

static void confirm_done(struct task *task)
{
	struct active_context *active = CONTAINER_OF(task, struct active_context, fence.task);

	loop_timer_stop(&active->fence.timer);
	active->fence.is_confirming = false;
	if (active->fence.status < 0 && active_context_may_write(active))
		fence_drop(active, &active->fence.fault);
	fence_watch(active);
	active_context_release(active);
}

static void fence_on_deadline(void *data)
{
	struct active_context *active = data;
	struct fault fault;

	fault_say(&fault, -ETIMEDOUT, "this node could not confirm its lease within %g s",
		  (double)active->node->config->lease_timeout_ms / 1000);
	fence_drop(active, &fault);
}

static void fence_confirm(void *data)
{
	struct active_context *active = data;
	const struct node *node = active->node;

	if (!active_context_may_write(active))
		return;
	active_context_hold(active);
	active->fence.is_confirming = true;
	active->fence.task = (struct task){ .work = confirm_work, .done = confirm_done };
	task_submit(active->node->workers, NULL, &active->fence.task);
	loop_timer_start(&active->fence.timer, node->loop, node->config->lease_timeout_ms, fence_on_deadline,
			 active);
}

void fence_watch(struct active_context *active)
{
	const struct node *node = active->node;

	if (!active->own_volume_path && !active->fence.is_confirming &&
	    !loop_timer_is_running(&active->fence.timer) && active_context_may_write(active))
		loop_timer_start(&active->fence.timer, node->loop,
				 node->config->lease_timeout_ms / CONFIRMATIONS_PER_TIMEOUT, fence_confirm,
				 active);
}

/* Opening the state is all it takes. */
static int reclaim_work(struct volume_task *task)
{
	return context_state_open(&task->active->state, STATE_OPEN_MARK, &task->fault);
}

static void fence_reclaim(void *contexts, const char *context);

/* A holder that is running jobs has no reserved context. One that is silent may answer later. */
static void reclaim_done(struct volume_task *task)
{
	if (task->status == -ENOENT || task->status == -EBUSY)
		unfinished_index_remove(task->node, task->context);
	else if (task->status == -EHOSTUNREACH && !task->node->stopping)
		fence_reclaim(task->active->contexts, task->context);
	else if (task->status < 0)
		log_line("settle context \"%s\": %s", task->context, FAULT_MESSAGE(&task->fault));
}

static void fence_reclaim(void *contexts, const char *context)
{
	struct fault fault;
	struct volume_task *task = volume_task_new_in_lane(sizeof(*task), contexts, NULL, context, &fault);

	if (!task)
		return;
	volume_task_need_lease(task, 0, true);
	volume_task_send(task, reclaim_work, reclaim_done);
}

void fence_released(struct active_context *active)
{
	if (active->fence.is_down && !active->node->stopping)
		fence_reclaim(active->contexts, active->id);
	active->fence.is_down = false;
}

void fence_reclaim_all(struct active_contexts *contexts)
{
	unfinished_index_each(contexts->node, fence_reclaim, contexts);
}
