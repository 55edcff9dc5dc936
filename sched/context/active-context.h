/*
 * A context that is active on this node: its state, its lease's users, and its hold on the view.
 *
 * It lives while it is held, by a job or a task, and then idles for a while before it leaves the view and
 * releases the lease. Its work on the volume goes through one lane, which gives that work an order without
 * any lock. For the loop's thread.
 */
#pragma once

#include "base/table.h"
#include "sched/context/context-state.h"
#include "sched/context/fence.h"
#include "sched/context/handover.h"
#include "sched/context/lease-user.h"
#include "sched/context/watch.h"
#include "sched/helpers/shared-view.h"
#include "sched/peers/peers.h"

struct active_contexts {
	struct node *node;
	struct peers *peers;
	struct table by_id;
	struct list all;  /* the same, and the stateless ones */
	struct list idle; /* longest idle first */
	size_t count, idle_count, idle_limit;
};

/* For what the jobs keep of a context. */
struct context_events {
	void (*view_ends)(void *data);
	void (*freed)(void *data);
};

struct active_context {
	char id[CONTEXT_ID_MAX + 1];
	struct table_item by_id;
	struct node *node;
	struct active_contexts *contexts;
	struct list link, idle_link;
	char *own_volume_path; /* if it is stateless */
	unsigned holds;
	struct loop_timer idle_timer;
	const struct context_events *events; /* once it has had a job */
	void *data;

	struct lane lane;
	/* For tasks in the lane. The loop may look only while nobody holds the context. */
	struct context_state state;
	struct task close_task;
	struct list users;   /* lease-user.h; in order of arrival */
	struct list watches; /* watch.h */
	json_t *bookmarks;   /* how far named readers have got: see sched/follow/read.h */
	struct handover handover;
	struct fence fence;

	json_t *manifest; /* the state's, as of the last task that has ended */
	struct view_user view_user;
	unsigned view_opening;        /* state.openings when it joined */
	struct view_link *early_view; /* spawned, and not yet serving */
	bool others_wrote;            /* workfs has, other than through the view, since the last job began */
	/* The lane's. A mount may outlive its daemon, and so write without the lease. */
	unsigned checked_opening;
	atomic_bool has_outside_writer;
};

void active_contexts_init(struct active_contexts *contexts, struct peers *peers);

/* Each returns the context held. The id must be valid. */
int active_context_take(struct active_contexts *contexts, const char *id, struct active_context **ret,
			struct fault *fault);
int active_context_take_stateless(struct active_contexts *contexts, const char *id,
				  struct active_context **ret, struct fault *fault);

void active_context_hold(struct active_context *active);

/* May free it. */
void active_context_release(struct active_context *active);

/* Lets a view server load meanwhile, if there is none. Unless it is needed, it ends with the last hold. */
void active_context_expect_view(struct active_context *active);

/* Makes sure that it has the view of the context as of this opening of its state. */
int active_context_need_view(struct active_context *active, const struct view_key *key, unsigned opening,
			     struct fault *fault);

/* In the lane, with the state open: what the last needs. */
int active_context_read_key(struct active_context *active, struct view_key *ret, struct fault *fault);

/* control.h's "alone", for a job or a file call that is about to begin in this view. */
bool active_context_take_alone(struct shared_view *view);

/* From a task's done. The view, if there is one, is sent the routes. */
void active_context_set_manifest(struct active_context *active, json_t *manifest);

/* Leaves the view, which no job may be using. If that ends it, later tasks in the lane find it gone. */
void active_context_end_view(struct active_context *active);

/* For context_state_open, in a task that is about to be submitted. */
unsigned active_context_renew_flag(const struct active_context *active);
