#include "sched/ops/mount-follow.h"

#include "base/log.h"
#include "fs/context/expiry.h"
#include "sched/helpers/route-lock.h"
#include "worktree/manifest.h"

#define POLL_MS 1000

static struct mount_follow *follow_of(struct task *task)
{
	return CONTAINER_OF(task, struct mount_follow, task);
}

static void follow_run(struct mount_follow *follow, void (*work)(struct task *), void (*done)(struct task *))
{
	loop_timer_stop(&follow->timer);
	follow->is_busy = true;
	follow->is_due = false;
	follow->task = (struct task){ .work = work, .done = done };
	task_submit(follow->node->workers, NULL, &follow->task);
}

int mount_follow_open(struct mount_follow *follow, struct node *node, const char *context, bool read_only,
		      struct view_key *ret_key, struct fault *fault)
{
	AUTO(context_close) struct context *opened = NULL;
	AUTO(close) int lock_fd = -1;

	if (context_open(node->volume, context, &opened, fault) < 0 ||
	    view_key_read(opened, ret_key, fault) < 0)
		return fault->code;
	if (!read_only) {
		lock_fd = route_lock_take(opened, fault);
		if (lock_fd < 0)
			return lock_fd;
	}
	if (manifest_read(opened, &follow->manifest, fault) < 0)
		return fault->code;
	route_lock_advance(lock_fd, follow->manifest);
	context_keep_using(opened, &node->config->context_defaults);
	if (!read_only)
		publishing_begin(node, opened, &follow->intent);
	follow->node = node;
	follow->context = TAKE(opened);
	follow->lock_fd = fd_take(&lock_fd);
	return 0;
}

/* Leaves found NULL if the manifest can't be read: the view then keeps the routes that it has. */
static void follow_read(struct mount_follow *follow)
{
	struct fault fault;
	bool failed = manifest_read(follow->context, &follow->found, &fault) < 0;

	if (failed && !follow->has_complained)
		log_fault(&fault);
	follow->has_complained = failed;
}

static void end_work(struct task *task)
{
	struct mount_follow *follow = follow_of(task);

	if (follow->lock_fd >= 0) {
		fd_close(&follow->lock_fd);
		follow_read(follow);
		follow->published = publishing_run(follow->node, follow->context,
						   follow->found ? follow->found : follow->manifest, NULL);
		publishing_end(follow->node, follow->context, &follow->intent, follow->published);
	}
	context_note_use(follow->context, &follow->node->config->context_defaults);
	context_close(TAKE(follow->context));
	json_decref(TAKE(follow->found));
	json_decref(TAKE(follow->manifest));
}

static void end_done(struct task *task)
{
	struct mount_follow *follow = follow_of(task);

	follow->on_ended(follow->data);
}

void mount_follow_end(struct mount_follow *follow, void (*on_ended)(void *data), void *data)
{
	follow->on_ended = on_ended;
	follow->data = data;
	if (!follow->is_busy)
		follow_run(follow, end_work, end_done);
}

static void poll_work(struct task *task)
{
	struct mount_follow *follow = follow_of(task);

	if (follow->in_force)
		route_lock_advance(follow->lock_fd, follow->manifest);
	context_keep_using(follow->context, &follow->node->config->context_defaults);
	follow_read(follow);
}

static void follow_on_timer(void *data)
{
	mount_follow_refresh(data);
}

static void poll_done(struct task *task)
{
	struct mount_follow *follow = follow_of(task);
	json_t *found = TAKE(follow->found);

	follow->is_busy = false;
	follow->is_behind &= !follow->in_force;
	if (found && follow->view && !json_equal(found, follow->manifest)) {
		json_decref(follow->manifest);
		follow->manifest = TAKE(found);
		follow->is_behind = follow->is_due = true;
	}
	json_decref(found);
	if (follow->view)
		follow->apply(follow);
	if (follow->on_ended)
		follow_run(follow, end_work, end_done);
	else
		loop_timer_start(&follow->timer, follow->node->loop, follow->is_due ? 0 : POLL_MS,
				 follow_on_timer, follow);
}

void mount_follow_refresh(struct mount_follow *follow)
{
	if (!follow->view)
		return;
	if (follow->is_busy) {
		follow->is_due = true;
		return;
	}
	follow->in_force = view_link_is_settled(follow->view);
	follow_run(follow, poll_work, poll_done);
}

void mount_follow_start(struct mount_follow *follow, struct view_link *view,
			void (*apply)(struct mount_follow *follow))
{
	follow->apply = apply;
	follow->view = view;
	mount_follow_refresh(follow);
}
