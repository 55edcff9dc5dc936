/* The views that file tools use: one for each context that has a call. To the server, each call is a job. */
#pragma once

#include "sched/helpers/view-link.h"

struct file_op;
struct files;

/* A call's share of this. */
struct file_user {
	struct file_view *view;
	struct list link;
	struct view_request request;
	int64_t serial;
	unsigned begun; /* jobs that it has yet to end */
	bool awaits_routes;
	json_t *touched; /* the worktrees whose refs it changed; true if that is not known */
	void (*callback)(struct file_op *op, const struct fault *fault);
	void (*on_lost)(struct file_op *op, const struct fault *fault); /* in place of any callback */
};

/* Starts the view if need be, gives it op->manifest, and has it catch up. May call back at once. */
void file_view_begin(struct file_op *op, void (*callback)(struct file_op *op, const struct fault *fault));

/* Calls back, perhaps at once, when what the call wrote is closed on the volume. */
void file_view_end(struct file_op *op, void (*callback)(struct file_op *op, const struct fault *fault));

/* All its users lose it. */
void file_view_kill(struct file_view *view, const struct fault *cause);

/* Ends the unused views of a context, or of all if that is NULL. */
void file_views_end_idle(struct files *files, const char *context);
