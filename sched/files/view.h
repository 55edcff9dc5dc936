/* A call's use of its context's view, to whose server it is an actor. */
#pragma once

#include "sched/helpers/shared-view.h"

struct file_op;

struct file_user {
	struct view_user use;
	bool has_begun, was_retried;
	json_t *touched; /* the worktrees whose refs it changed; true if that is not known */
	void (*callback)(struct file_op *op, const struct fault *fault);
	void (*on_lost)(struct file_op *op, const struct fault *fault); /* in place of any callback */
};

/* Starts the view if need be, gives it op->manifest, and has it catch up. May call back at once. */
void file_view_begin(struct file_op *op, void (*callback)(struct file_op *op, const struct fault *fault));

/* Tells the view of op->attached_pid. */
void file_view_attach(struct file_op *op, void (*callback)(struct file_op *op, const struct fault *fault));

/* Calls back, perhaps at once, when what the call wrote is closed on the volume. */
void file_view_end(struct file_op *op, void (*callback)(struct file_op *op, const struct fault *fault));

/* Frees a call that hangs in the view, if it has one. It loses that. */
void file_view_give_up(struct file_op *op, const struct fault *cause);

/* As view_link_sending_progress. The call may be waiting for a backlog. */
uint64_t file_view_sending_progress(const struct file_op *op);
