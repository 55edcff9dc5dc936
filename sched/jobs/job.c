#include "sched/jobs/job.h"

#include "base/clock.h"
#include "sched/core/helper-wait.h"

static void job_on_work(struct task *run)
{
	struct job *job = CONTAINER_OF(run, struct job, task.run);

	job->task.status = job->task.work(job, &job->task.fault);
}

static void job_on_done(struct task *run)
{
	struct job *job = CONTAINER_OF(run, struct job, task.run);

	job->task.pending--;
	job_advance(job, job->task.done(job));
}

bool job_may_have_moved_refs(const struct job *job)
{
	return job->machine.may_have_run && (!job->view.touched || json_object_size(job->view.touched) > 0 ||
					     !json_equal(job->active->state.manifest, job->view.manifest));
}

/* Only a job that will not run any more passes. It never passes the end of a view, which is a plain task. */
static bool job_may_pass(struct task *run, bool is_behind_plain)
{
	const struct job *job = CONTAINER_OF(run, struct job, task.run);

	if (is_behind_plain || job_is_at(job, STEP_ADMIT) || !job->active->state.store)
		return false;
	if (!job_is_at(job, STEP_FINISH))
		return run->hurried_us;
	return !job_may_have_moved_refs(job) ||
	       (run->hurried_us && clock_steady_us() - run->hurried_us > HELPER_GRACE_US);
}

enum job_event job_run_task(struct job *job, int (*work)(struct job *job, struct fault *fault),
			    enum job_event (*done)(struct job *job))
{
	job->task.run = (struct task){ .work = job_on_work,
				       .done = job_on_done,
				       .may_pass = job_may_pass,
				       .hurried_us = job->task.run.hurried_us };
	job->task.work = work;
	job->task.done = done;
	job->task.pending++;
	task_submit(job->node->workers, &job->active->lane, &job->task.run);
	return EVENT_NONE;
}
