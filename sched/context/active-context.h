/*
 * A context that is active on this node: its records, its jobs and their view.
 *
 * An active context lives while it is held, by a job or a task, and then idles for a
 * while before it stops the view and releases the lease. Its work on the volume
 * goes through one lane, which gives that work an order without any lock.
 */
#pragma once

#include "sched/context/context-state.h"
#include "sched/context/fence.h"
#include "sched/context/handover.h"
#include "sched/context/watch.h"
#include "sched/helpers/view-link.h"

struct active_context {
	char id[CONTEXT_ID_MAX + 1]; /* first: the scheduler's tree compares it */
	struct scheduler *scheduler;
	struct list link, idle_link, busy_link;
	bool is_stateless;
	char *own_volume_path;
	unsigned holds;
	struct loop_timer idle_timer;

	struct lane lane;
	struct context_state state; /* for tasks in the lane; the loop may look only while nobody holds the
				       active context */
	struct task close_task;
	struct handover handover;
	struct fence fence;

	json_t *manifest;  /* the records', as of the last task that has ended */
	struct list edits; /* worktrees being added or removed, the one under way first */
	struct view_link *view;
	unsigned view_opening;        /* records.openings when it started */
	struct view_link *early_view; /* spawned, and not yet serving */
	struct spare *spare;          /* spare.h; or NULL */

	struct list jobs;                    /* in order of submission */
	struct list watches, output_buffers; /* watch.h, output-buffer.h */
	int64_t queued_jobs, running_jobs;
	bool serial_job_runs, has_run_job;
	bool others_wrote; /* workfs has, other than through the view, since the last job began */
};

/* Each returns the active context held. The id must be valid. */
int active_context_take(struct scheduler *scheduler, const char *id, struct active_context **ret,
			struct fault *fault);
int active_context_take_stateless(struct scheduler *scheduler, const char *id, struct active_context **ret,
				  struct fault *fault);

void active_context_hold(struct active_context *active);

/* May free the active context. */
void active_context_release(struct active_context *active);

/* Lets a view server load meanwhile, if there is none. Unless it is needed, it ends with the last hold. */
void active_context_expect_view(struct active_context *active);

/* Makes sure that active context->view serves the context as of this opening of its records. */
int active_context_need_view(struct active_context *active, unsigned opening, struct fault *fault);

/* From a task's done. The view, if there is one, is sent the routes. */
void active_context_set_manifest(struct active_context *active, json_t *manifest);

/* -EBUSY, with the remedy, if it has a job. */
int active_context_check_no_job(struct active_context *active, struct fault *fault);

/* Stops the view, which no job may be using. Later tasks in the lane find it gone. */
void active_context_end_view(struct active_context *active);

/* Kills a view that hangs. Every job that uses it is told. */
void active_context_abort_view(struct active_context *active);

/* The same, for another cause. */
void active_context_kill_view(struct active_context *active, const struct fault *cause);

/* The first job that relies on the lease, if any does. */
struct job *active_context_accepted_job(struct active_context *active);

/* For context_state_open, in a task that is about to be submitted. */
unsigned active_context_renew_flag(struct active_context *active);
