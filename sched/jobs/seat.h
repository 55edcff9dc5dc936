/*
 * A context that is active on this node: its records, its jobs and their view.
 *
 * A seat lives while it is held, by a job or an errand, and then idles for a
 * while before it stops the view and releases the lease. Its work on the volume
 * goes through one lane, which gives that work an order without any lock.
 */
#pragma once

#include "sched/jobs/fence.h"
#include "sched/jobs/handover.h"
#include "sched/jobs/records.h"
#include "sched/jobs/view-link.h"
#include "sched/jobs/watch.h"

struct seat {
	char id[CONTEXT_ID_MAX + 1]; /* first: the scheduler's tree compares it */
	struct scheduler *scheduler;
	struct list link, idle_link, busy_link;
	bool is_stateless;
	char *own_volume_path;
	unsigned holds;
	struct loop_timer idle_timer;

	struct lane lane;
	struct records
		records; /* for tasks in the lane; the loop may look only while nobody holds the seat */
	struct task close_task;
	struct handover handover;
	struct fence fence;

	json_t *manifest;  /* the records', as of the last task that has ended */
	struct list edits; /* worktrees being added or removed, the one under way first */
	struct view_link *view;
	unsigned view_opening;        /* records.openings when it started */
	struct view_link *early_view; /* spawned, and not yet serving */
	struct spare *spare;          /* spare.h; or NULL */

	struct list jobs;           /* in order of submission */
	struct list watches, feeds; /* watch.h, feed.h */
	int64_t queued_jobs, running_jobs;
	bool serial_job_runs, has_run_job;
	bool others_wrote; /* workfs has, other than through the view, since the last job began */
};

/* Each returns the seat held. The id must be valid. */
int seat_take(struct scheduler *scheduler, const char *id, struct seat **ret, struct fault *fault);
int seat_take_stateless(struct scheduler *scheduler, const char *id, struct seat **ret, struct fault *fault);

void seat_hold(struct seat *seat);

/* May free the seat. */
void seat_release(struct seat *seat);

/* Lets a view server load meanwhile, if there is none. Unless it is needed, it ends with the last hold. */
void seat_expect_view(struct seat *seat);

/* Makes sure that seat->view serves the context as of this opening of its records. */
int seat_need_view(struct seat *seat, unsigned opening, struct fault *fault);

/* From a task's done. The view, if there is one, is sent the routes. */
void seat_set_manifest(struct seat *seat, json_t *manifest);

/* -EBUSY, with the remedy, if it has a job. */
int seat_check_no_job(struct seat *seat, struct fault *fault);

/* Stops the view, which no job may be using. Later tasks in the lane find it gone. */
void seat_end_view(struct seat *seat);

/* Kills a view that hangs. Every job that uses it is told. */
void seat_abort_view(struct seat *seat);

/* The same, for another cause. */
void seat_kill_view(struct seat *seat, const struct fault *cause);

/* The first job that relies on the lease, if any does. */
struct job *seat_accepted_job(struct seat *seat);

/* For records_open, in a task that is about to be submitted. */
unsigned seat_renew_flag(struct seat *seat);
