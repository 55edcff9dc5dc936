/*
 * Within a context, ordinary jobs run one at a time, in order. A parallel job
 * stands outside that order: it waits for none of them, and none waits for it.
 *
 * Between contexts, a free slot goes to the one that has the fewest jobs running,
 * and among those to the one that has waited longest.
 */
#include <inttypes.h>

#include "sched/jobs/job.h"

/* Jobs are admitted in order, so none that is queued comes after one that is not yet. */
static struct job *seat_next_job(struct seat *seat)
{
	LIST_EACH (job, &seat->jobs, struct job, link) {
		if (job->phase == PHASE_QUEUED && (job->parallel || !seat->serial_job_runs))
			return job;
	}
	return NULL;
}

static struct job *queue_pick(struct scheduler *scheduler)
{
	struct job *best = NULL;

	LIST_EACH (seat, &scheduler->busy_seats, struct seat, busy_link) {
		struct job *job = seat_next_job(seat);

		if (!job)
			list_remove(&seat->busy_link);
		else if (!best || seat->running_jobs < best->seat->running_jobs)
			best = job;
		if (best && best->seat->running_jobs == 0)
			break;
	}
	return best;
}

static void queue_count(struct job *job, int change)
{
	struct seat *seat = job->seat;

	if (job->has_slot) {
		seat->running_jobs += change;
		seat->scheduler->running_jobs += change;
		if (!job->parallel)
			seat->serial_job_runs = change > 0;
	} else if (!job->queue_full) {
		seat->queued_jobs += change;
		seat->scheduler->queued_jobs += change;
	}
}

void queue_offer(struct seat *seat)
{
	struct scheduler *scheduler = seat->scheduler;
	struct job *job;

	if (!seat_next_job(seat))
		list_remove(&seat->busy_link);
	else if (list_is_empty(&seat->busy_link))
		list_append(&scheduler->busy_seats, &seat->busy_link);

	while (scheduler->running_jobs < scheduler->options.config->max_running_jobs &&
	       (job = queue_pick(scheduler))) {
		queue_count(job, -1);
		job->has_slot = true;
		queue_count(job, 1);
		list_remove(&job->seat->busy_link);
		list_append(&scheduler->busy_seats, &job->seat->busy_link);
		job_start(job);
	}
}

void queue_enter(struct job *job)
{
	list_append(&job->seat->jobs, &job->link);
	queue_count(job, 1);
}

void queue_leave(struct job *job)
{
	list_remove(&job->link);
	queue_count(job, -1);
	/* A context that has just had its turn goes behind those that came meanwhile. */
	if (job->has_slot)
		list_remove(&job->seat->busy_link);
	queue_offer(job->seat);
}

bool queue_has_slot_for(const struct job *job)
{
	const struct seat *seat = job->seat;
	const struct scheduler *scheduler = seat->scheduler;

	return seat->queued_jobs == 1 && (job->parallel || !seat->serial_job_runs) &&
	       scheduler->running_jobs + scheduler->queued_jobs <=
		       scheduler->options.config->max_running_jobs;
}

bool queue_is_full(const struct seat *seat)
{
	const struct config *config = seat->scheduler->options.config;

	return seat->scheduler->queued_jobs >= config->max_queued_jobs ||
	       seat->queued_jobs >= config->max_queued_jobs_per_context;
}

int queue_explain_full(const struct scheduler *scheduler, struct fault *fault)
{
	const struct config *config = scheduler->options.config;

	fault_say(fault, -EAGAIN,
		  "the queue is full: %" PRId64 " jobs may wait in a context, and %" PRId64 " on this node",
		  config->max_queued_jobs_per_context, config->max_queued_jobs);
	return fault_remedy(fault,
			    "try again later, or raise max_queued_jobs_per_context or max_queued_jobs");
}
