/*
 * One mount, from its first start to its end. It starts again whenever it loses its server or its lease, and
 * meanwhile stays in the tree, dead, so that access to it fails. For the loop's thread.
 */
#pragma once

#include "sched/context/lease-user.h"
#include "sched/ops/mount-follow.h"
#include "sched/ops/mount-place.h"
#include "sched/ops/scheduler.h"

struct mount {
	struct scheduler *scheduler;
	struct list link;
	struct mount_record record;
	struct caller *adder; /* until it is mounted */
	struct caller *remover;
	bool is_placed; /* in the tree */
	bool is_gone;   /* since before this daemon started, so its folder is free for another */
	bool is_over;   /* it won't start again */

	/* Private. */
	struct view_user user;
	struct mount_follow follow;
	struct lease_user lease;
	struct active_context *pinned; /* whose lease it keeps, if it is writable and sharing is exclusive */
	unsigned holds;                /* its tasks, its view, and that view's end */
	bool is_following, awaits_open, is_served, is_checked;
	json_t *routes, *rules; /* of its own connection */
	struct fault fault;     /* why it last failed */
	struct lane lane;
	struct placing starting, removing, clearing;
	struct loop_timer timer;
	int64_t started_us, pause_ms;
};

/* Lists it, and takes over the record's path. NULL: out of memory. */
struct mount *mount_new(struct scheduler *scheduler, struct mount_record *record);

/* Either may free it. The second is for the mount of an earlier daemon, whose server it takes up. */
void mount_start(struct mount *mount);
void mount_resume(struct mount *mount);

/* Unmounts it unless it is in use, and answers remover. */
void mount_remove_if_unused(struct mount *mount);

/* Ends it, in use or not. With keep, it stays for the next daemon. */
void mount_end(struct mount *mount, bool keep);

json_t *mount_to_json(const struct mount *mount);
