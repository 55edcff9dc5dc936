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
static struct job *queue_next_job(struct active_context *active)
{
	LIST_EACH (job, &active->jobs, struct job, link) {
		if (job->phase == PHASE_QUEUED && (job->parallel || !active->serial_job_runs))
			return job;
	}
	return NULL;
}

static struct job *queue_pick(struct scheduler *scheduler)
{
	struct job *best = NULL;

	LIST_EACH (active, &scheduler->busy_contexts, struct active_context, busy_link) {
		struct job *job = queue_next_job(active);

		if (!job)
			list_remove(&active->busy_link);
		else if (!best || active->running_jobs < best->active->running_jobs)
			best = job;
		if (best && best->active->running_jobs == 0)
			break;
	}
	return best;
}

static void queue_count(struct job *job, int change)
{
	struct active_context *active = job->active;

	if (job->has_slot) {
		active->running_jobs += change;
		active->scheduler->running_jobs += change;
		if (!job->parallel)
			active->serial_job_runs = change > 0;
	} else if (!job->queue_full) {
		active->queued_jobs += change;
		active->scheduler->queued_jobs += change;
	}
}

void queue_offer(struct active_context *active)
{
	struct scheduler *scheduler = active->scheduler;
	struct job *job;

	if (!queue_next_job(active))
		list_remove(&active->busy_link);
	else if (list_is_empty(&active->busy_link))
		list_append(&scheduler->busy_contexts, &active->busy_link);

	while (scheduler->running_jobs < scheduler->options.config->max_running_jobs &&
	       (job = queue_pick(scheduler))) {
		queue_count(job, -1);
		job->has_slot = true;
		queue_count(job, 1);
		list_remove(&job->active->busy_link);
		list_append(&scheduler->busy_contexts, &job->active->busy_link);
		job_start(job);
	}
}

void queue_enter(struct job *job)
{
	list_append(&job->active->jobs, &job->link);
	queue_count(job, 1);
}

void queue_leave(struct job *job)
{
	list_remove(&job->link);
	queue_count(job, -1);
	/* A context that has just had its turn goes behind those that came meanwhile. */
	if (job->has_slot)
		list_remove(&job->active->busy_link);
	queue_offer(job->active);
}

bool queue_has_slot_for(const struct job *job)
{
	const struct active_context *active = job->active;
	const struct scheduler *scheduler = active->scheduler;

	return active->queued_jobs == 1 && (job->parallel || !active->serial_job_runs) &&
	       scheduler->running_jobs + scheduler->queued_jobs <=
		       scheduler->options.config->max_running_jobs;
}

bool queue_is_full(const struct active_context *active)
{
	const struct config *config = active->scheduler->options.config;

	return active->scheduler->queued_jobs >= config->max_queued_jobs ||
	       active->queued_jobs >= config->max_queued_jobs_per_context;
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
