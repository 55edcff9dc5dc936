/*
 * Keeps a mount's routes up with its context's worktrees, which any node may change, and its rules up with
 * the policy. Publishes at its end.
 */
#pragma once

#include "sched/context/publishing.h"
#include "sched/helpers/view-link.h"

/* Embed it, zeroed. */
struct mount_follow {
	struct view_link *view; /* the owner clears it before ending the view */
	json_t *manifest;       /* that the view was last given */
	json_t *published;      /* after the end, if it was writable; the owner frees it */

	/* Private. */
	struct node *node;
	struct context *context;
	int lock_fd;
	struct publish_intent intent;
	struct task task;
	struct loop_timer timer;
	json_t *found;
	bool in_force; /* the view has confirmed manifest */
	bool is_busy, is_due, has_complained;
	void (*on_ended)(void *data);
	void *data;
};

/* On a worker. If it succeeds, mount_follow_end must follow. */
int mount_follow_open(struct mount_follow *follow, struct node *node, const char *context, bool read_only,
		      struct fault *fault);

void mount_follow_start(struct mount_follow *follow, struct view_link *view);

/* Looks now rather than within a second. Does nothing before the start or without a view. */
void mount_follow_refresh(struct mount_follow *follow);

/* Once the view is gone. */
void mount_follow_end(struct mount_follow *follow, void (*on_ended)(void *data), void *data);
