/*
 * Keeps a mount's routes up with its context's worktrees, which any node may change, and its rules up with
 * the policy. Publishes at its end.
 */
#pragma once

#include "sched/context/publishing.h"
#include "sched/helpers/shared-view.h"

/* Embed it, zeroed. */
struct mount_follow {
	struct view_link *view; /* the owner clears it before ending the view */
	json_t *manifest;       /* the newest */
	int lock_fd;            /* route-lock.h's, or -1 */
	bool is_behind;         /* the lock is, so refresh when the view has settled */
	json_t *published;      /* after the end, if it was writable; the owner frees it */

	/* Private. */
	struct node *node;
	struct context *context;
	void (*apply)(struct mount_follow *follow);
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
		      struct view_key *ret_key, struct fault *fault);

/* apply gives the view the routes of the manifest and the rules of the policy, if they have changed. */
void mount_follow_start(struct mount_follow *follow, struct view_link *view,
			void (*apply)(struct mount_follow *follow));

/* Looks now rather than within a second. Does nothing before the start or without a view. */
void mount_follow_refresh(struct mount_follow *follow);

/* Once the view is gone. */
void mount_follow_end(struct mount_follow *follow, void (*on_ended)(void *data), void *data);
