/* A job's use of its context's view. */
#pragma once

#include "sched/helpers/shared-view.h"

struct job;

struct job_view {
	struct view_link *link; /* from "begin" until "end" */
	struct view_user user;
	struct view_key key;
	pid_t thread;        /* the server's for this job, or 0 */
	unsigned opening;    /* of the context's state, when it was admitted */
	bool follows_helper; /* which may have written to the context just before it */
	json_t *manifest;    /* the state's, when it started */
	json_t *touched;     /* the worktrees in which it may have moved a ref, as keys; NULL: not known */
};

/* The fields of control.h's "begin". */
json_t *job_begin_fields(const struct job *job);

/* In the lane. Refuses a context with a quota that this node's views can't enforce. */
int job_check_quota(const struct job *job, struct fault *fault);

/* Puts the kind of its view, and the promises which that gives up, into the receipt. */
void job_note_view(struct job *job);
