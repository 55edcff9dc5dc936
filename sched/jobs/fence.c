#include "sched/jobs/fence.h"

#include "base/log.h"
#include "sched/jobs/errand.h"
#include "sched/jobs/files.h"
#include "sched/jobs/job.h"
#include "sched/jobs/marks.h"
#include "sched/jobs/mounts.h"

#define CONFIRMATIONS_PER_TIMEOUT 6

static bool seat_may_write(struct seat *seat)
{
	return seat->handover.pins > 0 || seat->handover.writes > 0 || seat_accepted_job(seat);
}

void fence_drop(struct seat *seat, const struct fault *cause)
{
	if (seat->fence.is_down)
		return;
	log_line("end the jobs of context \"%s\": %s", seat->id, cause->text);
	seat->fence.is_down = seat->handover.is_yielding = true;
	seat_hold(seat);
	seat_kill_view(seat, cause);
	files_fence(seat->scheduler->files, seat->id, cause);
	mounts_abort_pinned(seat->scheduler, seat->id);
	LIST_EACH (job, &seat->jobs, struct job, link) {
		if (job->phase != PHASE_WAITING)
			job_interrupt(job, JOB_FAILED, cause->text);
	}
	handover_settle(seat);
	seat_release(seat);
}

/* Not in the lane, where git may be at work for longer than the timeout. */
static void confirm_work(struct task *task)
{
	struct seat *seat = CONTAINER_OF(task, struct seat, fence.task);

	seat->fence.status = records_confirm_aside(&seat->records, &seat->fence.fault);
}

static void confirm_done(struct task *task)
{
	struct seat *seat = CONTAINER_OF(task, struct seat, fence.task);

	loop_timer_stop(&seat->fence.timer);
	seat->fence.is_confirming = false;
	if (seat->fence.status < 0 && seat_may_write(seat))
		fence_drop(seat, &seat->fence.fault);
	fence_watch(seat);
	seat_release(seat);
}

static void fence_on_deadline(void *data)
{
	struct seat *seat = data;
	struct fault fault;

	fault_say(&fault, -ETIMEDOUT, "this node could not confirm its lease within %g s",
		  (double)seat->scheduler->options.config->lease_timeout_ms / 1000);
	fence_drop(seat, &fault);
}

static void fence_confirm(void *data)
{
	struct seat *seat = data;
	const struct scheduler_options *node = &seat->scheduler->options;

	if (!seat_may_write(seat))
		return;
	seat_hold(seat);
	seat->fence.is_confirming = true;
	seat->fence.task = (struct task){ .work = confirm_work, .done = confirm_done };
	task_submit(seat->scheduler->workers, NULL, &seat->fence.task);
	loop_timer_start(&seat->fence.timer, node->loop, node->config->lease_timeout_ms, fence_on_deadline,
			 seat);
}

void fence_watch(struct seat *seat)
{
	const struct scheduler_options *node = &seat->scheduler->options;

	if (!seat->is_stateless && !seat->fence.is_confirming && !loop_timer_is_running(&seat->fence.timer) &&
	    seat_may_write(seat))
		loop_timer_start(&seat->fence.timer, node->loop,
				 node->config->lease_timeout_ms / CONFIRMATIONS_PER_TIMEOUT, fence_confirm,
				 seat);
}

/* Opening the records is all it takes. */
static int reclaim_work(struct errand *errand)
{
	return records_open(&errand->seat->records, RECORDS_MARK, &errand->fault);
}

static void fence_reclaim(struct scheduler *scheduler, const char *context);

/* A holder that is running jobs has no reserved context. One that is silent may answer later. */
static void reclaim_done(struct errand *errand)
{
	if (errand->status == -ENOENT || errand->status == -EBUSY)
		mark_remove(errand->scheduler, errand->context);
	else if (errand->status == -EHOSTUNREACH && !errand->scheduler->stopping)
		fence_reclaim(errand->scheduler, errand->context);
	else if (errand->status < 0)
		log_line("settle context \"%s\": %s", errand->context, FAULT_MESSAGE(&errand->fault));
}

static void fence_reclaim(struct scheduler *scheduler, const char *context)
{
	struct fault fault;
	struct errand *errand = errand_new_seated(sizeof(*errand), scheduler, NULL, context, &fault);

	if (!errand)
		return;
	errand_need_lease(errand, 0, true);
	errand_send(errand, reclaim_work, reclaim_done);
}

void fence_released(struct seat *seat)
{
	if (seat->fence.is_down && !seat->scheduler->stopping)
		fence_reclaim(seat->scheduler, seat->id);
	seat->fence.is_down = false;
}

void fence_reclaim_all(struct scheduler *scheduler)
{
	marks_each(scheduler, fence_reclaim);
}
