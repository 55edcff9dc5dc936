/* What a job's sandbox holds, and what it is to run. */
#pragma once

#include "sched/jobs/checkout.h"
#include "sched/jobs/job-grants.h"
#include "sched/jobs/queue.h"
#include "sched/sandbox/sandbox.h"

struct job_sandbox {
	struct sandbox *process;
	int mounts_fd; /* process 1's mount table, which puts off the unmounting until after the answer */
	struct loop_watch channel_watch, exit_watch;
	bool is_paused;                /* its events wait */
	struct terminal_size terminal; /* zeros: none */

	struct spare *spare;      /* that it came from, unless it was built for this job */
	struct task confirm_task; /* beside the one that stores the job as working */
	bool spare_is_stale;
};

/*
 * Starts process 1, over the context's view. What goes into it must be known to spare.c. access must come
 * from this config, or it may not hide a secret that the config's paths show. tree_fd is NULL unless it is a
 * spare: then it points to the prepared tree to copy, or to -1 to have one kept. checkout may be NULL.
 */
int job_sandbox_start(struct job_queue *queue, const struct config *config, const struct policy *policy,
		      const struct job_access *access, struct limit_group *limit_group,
		      const struct job_checkout *checkout, const int *tree_fd, struct sandbox **ret,
		      struct fault *fault);

/* Whether an OCI runtime makes its sandbox. It then gets no spare. */
bool job_has_runtime(const struct job *job);

/* Between SIGTERM and SIGKILL. */
int64_t job_stop_grace_ms(const struct job *job);

/* Puts the layers that process 1 reported into the receipt. */
void job_note_layers(struct job *job, unsigned layers);

/* Both once process 1 is ready. The first sets mounts_fd, if it can. */
void job_hold_mounts(struct job *job);
int job_send_command(struct job *job, struct fault *fault);
