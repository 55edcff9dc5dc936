#include "sched/context/fence.h"

#include "base/log.h"
#include "sched/context/unfinished-index.h"
#include "sched/context/volume-task.h"
#include "sched/files/files.h"
#include "sched/jobs/job.h"
#include "sched/ops/mounts.h"

#define CONFIRMATIONS_PER_TIMEOUT 6

static bool active_context_may_write(struct active_context *active)
{
	return active->handover.pins > 0 || active->handover.writes > 0 ||
	       active_context_accepted_job(active);
}

void fence_drop(struct active_context *active, const struct fault *cause)
{
	if (active->fence.is_down)
		return;
	log_line("end the jobs of context \"%s\": %s", active->id, cause->text);
	active->fence.is_down = active->handover.is_yielding = true;
	active_context_hold(active);
	active_context_kill_view(active, cause);
	files_fence(active->scheduler->files, active->id, cause);
	mounts_abort_pinned(active->scheduler, active->id);
	LIST_EACH (job, &active->jobs, struct job, link) {
		if (job->phase != PHASE_WAITING)
			job_interrupt(job, JOB_FAILED, cause->text);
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
		  (double)active->scheduler->options.config->lease_timeout_ms / 1000);
	fence_drop(active, &fault);
}

static void fence_confirm(void *data)
{
	struct active_context *active = data;
	const struct scheduler_options *node = &active->scheduler->options;

	if (!active_context_may_write(active))
		return;
	active_context_hold(active);
	active->fence.is_confirming = true;
	active->fence.task = (struct task){ .work = confirm_work, .done = confirm_done };
	task_submit(active->scheduler->workers, NULL, &active->fence.task);
	loop_timer_start(&active->fence.timer, node->loop, node->config->lease_timeout_ms, fence_on_deadline,
			 active);
}

void fence_watch(struct active_context *active)
{
	const struct scheduler_options *node = &active->scheduler->options;

	if (!active->is_stateless && !active->fence.is_confirming &&
	    !loop_timer_is_running(&active->fence.timer) && active_context_may_write(active))
		loop_timer_start(&active->fence.timer, node->loop,
				 node->config->lease_timeout_ms / CONFIRMATIONS_PER_TIMEOUT, fence_confirm,
				 active);
}

/* Opening the records is all it takes. */
static int reclaim_work(struct volume_task *task)
{
	return context_state_open(&task->active->state, STATE_OPEN_MARK, &task->fault);
}

static void fence_reclaim(struct scheduler *scheduler, const char *context);

/* A holder that is running jobs has no reserved context. One that is silent may answer later. */
static void reclaim_done(struct volume_task *task)
{
	if (task->status == -ENOENT || task->status == -EBUSY)
		unfinished_index_remove(task->scheduler, task->context);
	else if (task->status == -EHOSTUNREACH && !task->scheduler->stopping)
		fence_reclaim(task->scheduler, task->context);
	else if (task->status < 0)
		log_line("settle context \"%s\": %s", task->context, FAULT_MESSAGE(&task->fault));
}

static void fence_reclaim(struct scheduler *scheduler, const char *context)
{
	struct fault fault;
	struct volume_task *task = volume_task_new_in_lane(sizeof(*task), scheduler, NULL, context, &fault);

	if (!task)
		return;
	volume_task_need_lease(task, 0, true);
	volume_task_send(task, reclaim_work, reclaim_done);
}

void fence_released(struct active_context *active)
{
	if (active->fence.is_down && !active->scheduler->stopping)
		fence_reclaim(active->scheduler, active->id);
	active->fence.is_down = false;
}

void fence_reclaim_all(struct scheduler *scheduler)
{
	unfinished_index_each(scheduler, fence_reclaim);
}
