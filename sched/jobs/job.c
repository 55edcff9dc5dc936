#include "sched/jobs/job.h"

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

enum job_event job_run_task(struct job *job, int (*work)(struct job *job, struct fault *fault),
			    enum job_event (*done)(struct job *job))
{
	job->task.run = (struct task){ .work = job_on_work, .done = job_on_done };
	job->task.work = work;
	job->task.done = done;
	job->task.pending++;
	task_submit(job->node->workers, &job->active->lane, &job->task.run);
	return EVENT_NONE;
}
