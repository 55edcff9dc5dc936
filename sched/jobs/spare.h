/*
 * A sandbox that is built ahead, for a context's next job. It has never run anything. The first is built when
 * a job has ended, and leaves a prepared tree behind. Each further one starts from a copy of that tree, while
 * the job that took the last one runs.
 *
 * A job takes it only if its own policy, grants and worktrees are those that it was built for, and uses it
 * only if spare_confirm then finds the host and the view unchanged. Otherwise the job builds its own, so no
 * failure here is ever a job's. An active context has at most one, which goes with its view and doesn't hold
 * the active context.
 */
#pragma once

#include "sched/jobs/job.h"

/* From a job that is ending, or that has just started its command in a spare. */
void spare_prepare(const struct job *job);

/* Does nothing if the active context has none. */
void spare_discard(struct job_queue *queue);

/*
 * If the active context has one that fits: sets job->spare, job->sandbox, whose events are still to be read,
 * and its limits, which has been sent.
 */
bool spare_take(struct job *job);

/*
 * For a worker, once the sandbox is ready and the view has begun the job. mounts_fd is process 1's mount
 * table. True if the sandbox is what would be built now.
 */
bool spare_confirm(const struct spare *spare, int mounts_fd);

/* For one that was taken. */
void spare_free(struct spare *spare);
