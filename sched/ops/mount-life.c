#include "sched/ops/mount-life.h"

#include <fcntl.h>
#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "base/log.h"
#include "sched/context/volume-task.h"
#include "sched/helpers/view-routes.h"
#include "worktree/manifest.h"

#define UNMOUNT_WAIT_MS 2000
/* A mount that keeps failing is tried again ever less often. */
#define PAUSE_MIN_MS 100
#define PAUSE_MAX_MS 10000

struct open_task {
	struct volume_task task;
	struct mount *mount;
	bool is_new, read_only;
	struct view_key key;
};

static void mount_release(void *data);

static struct node *mount_node(const struct mount *mount)
{
	return &mount->scheduler->node;
}

json_t *mount_to_json(const struct mount *mount)
{
	return json_pack("{s:s, s:o, s:b}", "context_id", mount->record.key.context, "path",
			 jsonx_string(mount->record.path), "read_only", mount->record.read_only);
}

/* The mount table is changed by tasks in its lane. Each holds it, and no two that are pending share a struct.
 */
static struct placing *placing_prepare(struct mount *mount, struct placing *placing)
{
	*placing = (struct placing){ .node = mount_node(mount),
				     .record = mount->record,
				     .data = mount,
				     .is_gone = mount->is_gone,
				     .keeper_fd = -1,
				     .device_fd = -1 };
	mount->holds++;
	return placing;
}

static void placing_submit(struct placing *placing, void (*work)(struct task *), void (*done)(struct task *))
{
	struct mount *mount = placing->data;

	placing->task = (struct task){ .work = work, .done = done };
	task_submit(placing->node->workers, &mount->lane, &placing->task);
}

static struct mount *mount_of(struct task *task)
{
	return CONTAINER_OF(task, struct placing, task)->data;
}

/* Ending */

/* Callers who still wait are answered last, when nothing of the mount is left. */
static void mount_free(struct mount *mount)
{
	if (mount->adder) {
		fault_wrap(&mount->fault, "mount context \"%s\"", mount->record.key.context);
		caller_fail(mount->adder, &mount->fault);
	}
	if (mount->remover)
		caller_reply(mount->remover,
			     json_pack("{s:o, s:O?}", "path", jsonx_string(mount->record.path), "published",
				       mount->follow.published));
	mount_node(mount)->last_busy_us = clock_steady_us();
	loop_timer_stop(&mount->timer);
	list_remove(&mount->link);
	json_decref(mount->follow.published);
	free(mount->record.path);
	free(mount);
}

static void mount_on_pause_end(void *data)
{
	mount_start(data);
}

static void check_done(struct task *task)
{
	struct mount *mount = mount_of(task);
	bool is_there = CONTAINER_OF(task, struct placing, task)->status != 0;

	if (!mount->is_over && is_there)
		log_line("the mount of context \"%s\" at \"%s\" has failed, and will be mounted again: %s",
			 mount->record.key.context, mount->record.path, FAULT_MESSAGE(&mount->fault));
	else if (!mount->is_over)
		log_line("the mount of context \"%s\" at \"%s\" has ended", mount->record.key.context,
			 mount->record.path);
	mount->is_over |= !is_there;
	mount->is_checked = true;
	mount_release(mount);
}

static void mount_unpin(struct mount *mount)
{
	struct active_context *pinned = TAKE(mount->pinned);

	list_remove(&mount->lease.link);
	pinned->others_wrote = true;
	handover_settle(pinned);
	active_context_release(pinned);
}

/* Each time that nothing holds it, it takes the next step towards its end, or towards another start. */
static void mount_release(void *data)
{
	struct mount *mount = data;

	if (--mount->holds > 0)
		return;
	if (mount->is_following) {
		mount->is_following = false;
		mount->holds++;
		mount_follow_end(&mount->follow, mount_release, mount);
		return;
	}
	if (mount->pinned)
		mount_unpin(mount);
	if (mount->adder && !mount->is_over) {
		mount_end(mount, false);
	} else if (mount->is_over) {
		mount_free(mount);
	} else if (!mount->is_checked) {
		placing_submit(placing_prepare(mount, &mount->starting), placing_check, check_done);
	} else {
		bool has_lasted = clock_steady_us() - mount->started_us > PAUSE_MAX_MS * INT64_C(1000);

		mount->pause_ms = has_lasted ? 0 : mount->pause_ms;
		loop_timer_start(&mount->timer, mount_node(mount)->loop, mount->pause_ms, mount_on_pause_end,
				 mount);
		mount->pause_ms = mount->pause_ms < PAUSE_MAX_MS / 2 ? 2 * mount->pause_ms + PAUSE_MIN_MS
								     : PAUSE_MAX_MS;
	}
}

/* It has left its view, or been made to. */
static void mount_drop_view(struct mount *mount)
{
	loop_timer_stop(&mount->timer);
	json_decref(TAKE(mount->routes));
	json_decref(TAKE(mount->rules));
	mount->follow.view = NULL;
	mount->is_served = mount->awaits_open = false;
	mount_release(mount);
}

/* Git is told the path of only one of the mounts that share a view, which must not be one that has gone. */
static void mount_show_another(const struct mount *mount)
{
	struct shared_view *view = mount->user.view;

	LIST_EACH (other, &mount->scheduler->mounts, struct mount, link) {
		if (other != mount && other->user.view == view && other->record.shares && other->follow.view)
			shared_view_show(view, other->record.path);
	}
}

static void mount_leave_view(void *data)
{
	struct mount *mount = data;

	if (!mount->user.view)
		return;
	if (mount->record.shares && !mount->user.view->outlives_daemon)
		mount_show_another(mount);
	shared_view_leave(&mount->user);
	mount_drop_view(mount);
}

/* The server closes its files first, unless the volume hangs. */
static void mount_end_service(struct mount *mount)
{
	if (!mount->is_served) {
		mount_leave_view(mount);
		return;
	}
	view_link_post(mount->user.view->link,
		       json_pack("{s:s, s:I}", "op", "unmount", "mount", (json_int_t)mount->record.number),
		       -1);
	loop_timer_start(&mount->timer, mount_node(mount)->loop, UNMOUNT_WAIT_MS, mount_leave_view, mount);
}

static void clear_done(struct task *task)
{
	struct mount *mount = mount_of(task);

	mount_end_service(mount);
	mount_release(mount);
}

void mount_end(struct mount *mount, bool keep)
{
	if (mount->is_over)
		return;
	mount->is_over = true;
	loop_timer_stop(&mount->timer);
	if (!keep || mount->adder) {
		placing_submit(placing_prepare(mount, &mount->clearing), placing_clear, clear_done);
		return;
	}
	mount->holds++;
	if (mount->is_served)
		mount->user.view->outlives_daemon = true;
	mount_leave_view(mount);
	mount_release(mount);
}

static void remove_done(struct task *task)
{
	struct placing *placing = CONTAINER_OF(task, struct placing, task);
	struct mount *mount = placing->data;

	if (placing->status < 0)
		caller_fail(TAKE(mount->remover), &placing->fault);
	else
		mount_end(mount, false);
	mount_release(mount);
}

void mount_remove_if_unused(struct mount *mount)
{
	loop_timer_stop(&mount->timer);
	placing_submit(placing_prepare(mount, &mount->removing), placing_remove_unused, remove_done);
}

/* Serving */

static void mount_fail(struct mount *mount, const struct fault *fault)
{
	mount->fault = *fault;
	mount_end_service(mount);
}

static json_t *mount_routes(const struct mount *mount)
{
	return view_routes_make(mount->record.key.context, mount->follow.manifest, mount->record.path, false);
}

static json_t *mount_rules(const struct mount *mount)
{
	struct node *node = mount_node(mount);

	return policy_file_rules(node_policy(node), node->volume->path, mount->record.key.context,
				 manifest_former_ids(mount->follow.manifest));
}

/* Takes over value, and sends it as "routes" or "rules" if it is news. */
static void mount_update(struct mount *mount, const char *op, json_t **last, json_t *value)
{
	if (!value || json_equal(value, *last)) {
		json_decref(value);
		return;
	}
	json_decref(*last);
	*last = value;
	view_link_post(
		mount->user.view->link,
		json_pack("{s:s, s:I, s:O}", "op", op, "mount", (json_int_t)mount->record.number, op, value),
		-1);
}

static void mount_apply(struct mount_follow *follow)
{
	struct mount *mount = CONTAINER_OF(follow, struct mount, follow);

	shared_view_set_manifest(mount->user.view, follow->manifest);
	if (mount->record.shares) {
		shared_view_show(mount->user.view, NULL);
		return;
	}
	mount_update(mount, "routes", &mount->routes, mount_routes(mount));
	mount_update(mount, "rules", &mount->rules, mount_rules(mount));
}

static void mount_on_held(void *data, const json_t *reply, const struct fault *fault)
{
	struct mount *mount = data;

	if (!reply) {
		mount->is_served = fault->code != -ENOENT;
		mount_fail(mount, fault);
		return;
	}
	mount->is_placed = true;
	if (mount->adder && !mount->is_over)
		caller_reply(TAKE(mount->adder), mount_to_json(mount));
	mount_follow_start(&mount->follow, mount->user.view->link, mount_apply);
}

/* The server keeps the routes' lock too, since it may outlive us with these routes. */
static void mount_hold(struct mount *mount)
{
	if (mount->record.shares)
		shared_view_show(mount->user.view, mount->record.path);
	mount_apply(&mount->follow);
	view_link_send(mount->user.view->link, &mount->user.request,
		       json_pack("{s:s, s:I}", "op", "hold", "mount", (json_int_t)mount->record.number),
		       mount->follow.lock_fd, mount_on_held, mount);
}

static void mount_on_served(void *data, const json_t *reply, const struct fault *fault)
{
	struct mount *mount = data;

	mount->is_served = reply || fault->code == -EEXIST;
	if (reply)
		mount_hold(mount);
	else
		mount_fail(mount, fault);
}

static json_t *mount_message(struct mount *mount, const struct placing *placing)
{
	const struct mount_record *record = &mount->record;

	if (record->shares)
		return json_pack("{s:s, s:I, s:I, s:I, s:I}", "op", "mount", "mount",
				 (json_int_t)record->number, "uid", (json_int_t)record->owner.uid, "gid",
				 (json_int_t)record->owner.gid, "shares", (json_int_t)placing->mount_id);
	mount->routes = mount_routes(mount);
	mount->rules = mount_rules(mount);
	return json_pack("{s:s, s:I, s:I, s:I, s:b, s:O, s:O}", "op", "mount", "mount",
			 (json_int_t)record->number, "uid", (json_int_t)record->owner.uid, "gid",
			 (json_int_t)record->owner.gid, "read_only", record->read_only, "routes",
			 mount->routes, "rules", mount->rules);
}

static void attach_done(struct task *task)
{
	struct placing *placing = CONTAINER_OF(task, struct placing, task);
	struct mount *mount = placing->data;

	mount->record = placing->record;
	if (placing->status < 0) {
		mount_fail(mount, &placing->fault);
	} else if (mount->user.view) {
		mount->is_served = true;
		mount->user.view->was_shared |= mount->record.shares;
		view_link_send(mount->user.view->link, &mount->user.request, mount_message(mount, placing),
			       placing->device_fd, mount_on_served, mount);
	}
	fd_close(&placing->device_fd);
	mount_release(mount);
}

static bool mount_may_share(const struct mount *mount)
{
	return geteuid() == 0 && !mount->record.read_only;
}

static void mount_attach(struct mount *mount)
{
	struct shared_view *view = mount->user.view;
	struct placing *placing = placing_prepare(mount, &mount->starting);

	placing->record.jobs_owner = view->owner;
	placing->is_again = mount->is_placed;
	if (mount_may_share(mount) && view->is_ready) {
		/* Its first users must find the rules in force. */
		view_link_post(view->link,
			       json_pack("{s:s, s:o}", "op", "rules", "rules", mount_rules(mount)), -1);
		placing->keeper_fd = fcntl(view->link->keeper_fd, F_DUPFD_CLOEXEC, 0);
	}
	placing_submit(placing, placing_attach, attach_done);
}

static void user_on_changed(struct view_user *user)
{
	struct mount *mount = CONTAINER_OF(user, struct mount, user);

	if (mount->awaits_open && !mount->is_over && !user->view->is_opening &&
	    view_link_is_settled(user->view->link)) {
		mount->awaits_open = false;
		mount_attach(mount);
	} else if (mount->follow.is_behind) {
		mount_follow_refresh(&mount->follow);
	}
}

static void user_on_lost(struct view_user *user, const struct fault *cause, bool may_retry)
{
	struct mount *mount = CONTAINER_OF(user, struct mount, user);

	(void)may_retry;
	mount->fault = *cause;
	mount_drop_view(mount);
}

static void user_on_unmounted(struct view_user *user)
{
	struct mount *mount = CONTAINER_OF(user, struct mount, user);

	fault_say(&mount->fault, -ENOTCONN, "its connection was aborted");
	mount_leave_view(mount);
}

static struct lane *user_on_ending(struct view_user *user)
{
	CONTAINER_OF(user, struct mount, user)->holds++;
	return NULL;
}

static void user_on_ended(void *user)
{
	mount_release(CONTAINER_OF(user, struct mount, user));
}

/* Starting */

static void mount_on_lease_lost(struct lease_user *lease, const struct fault *cause)
{
	struct mount *mount = CONTAINER_OF(lease, struct mount, lease);

	if (mount->user.view)
		shared_view_kill(mount->user.view, cause);
}

static int open_work(struct volume_task *task)
{
	struct open_task *open = CONTAINER_OF(task, struct open_task, task);
	struct context_state *state = task->active ? &task->active->state : NULL;
	struct fault *fault = &task->fault;

	if (state && (context_state_open(state, task->wait.open_flags, fault) < 0 ||
		      (open->is_new && context_state_check_free(state, fault) < 0)))
		return fault->code;
	if (open->is_new && (!open->read_only || context_is_missing(task->node->volume, task->context)) &&
	    context_create(task->node->volume, task->context, &task->node->config->context_defaults, fault) <
		    0)
		return fault->code;
	return mount_follow_open(&open->mount->follow, task->node, task->context, open->read_only, &open->key,
				 fault);
}

static int mount_join(struct mount *mount, const struct view_key *key, struct fault *fault)
{
	struct view_user *user = &mount->user;
	int64_t socket_number;

	if (shared_view_join(mount_node(mount), user, key, NULL, mount->follow.manifest, NULL, fault) < 0)
		return fault->code;
	mount->holds++;
	socket_number = mount_node(mount)->is_guest
				? 0
				: view_link_linger(user->view->link, mount->record.number, fault);
	if (socket_number < 0)
		return fault->code;
	mount->record.key = *key;
	mount->record.socket_number = socket_number;
	if (mount_may_share(mount))
		shared_view_open(user->view);
	mount->awaits_open = true;
	user_on_changed(user);
	return 0;
}

static void mount_go_on(struct mount *mount, struct open_task *open)
{
	struct volume_task *task = &open->task;

	/* A copy of the jobs' view can't be cut off alone, and must not go on without its lease and its
	 * routes. */
	if (task->status < 0 && mount->is_served && mount->record.shares) {
		shared_view_kill(mount->user.view, &task->fault);
		return;
	}
	if (task->status < 0) {
		mount_fail(mount, &task->fault);
		return;
	}
	if (mount->pinned)
		fence_watch(mount->pinned);
	if (mount->is_served) {
		shared_view_set_manifest(mount->user.view, mount->follow.manifest);
		if (mount->record.shares)
			shared_view_open(mount->user.view);
		mount_hold(mount);
	} else if (mount_join(mount, &open->key, &task->fault) < 0) {
		mount_fail(mount, &task->fault);
	}
}

static void open_done(struct volume_task *task)
{
	struct open_task *open = CONTAINER_OF(task, struct open_task, task);

	open->mount->is_following = task->status >= 0;
	if (!open->mount->is_over)
		mount_go_on(open->mount, open);
	mount_release(open->mount);
}

/* The pin comes first, so that the lease can't leave between the task's taking it and the view's start. */
static int mount_pin(struct mount *mount, struct volume_task *task, struct fault *fault)
{
	if (active_context_take(&mount->scheduler->contexts, task->context, &task->active, fault) < 0)
		return fault->code;
	mount->pinned = task->active;
	active_context_hold(mount->pinned);
	mount->lease = (struct lease_user){ .kind = LEASE_MOUNT, .lost = mount_on_lease_lost };
	list_append(&mount->pinned->users, &mount->lease.link);
	handover_settle(mount->pinned);
	volume_task_need_lease(task, mount->adder ? STATE_OPEN_CREATE : 0, false);
	task->wait.caller = mount->adder;
	return 0;
}

void mount_start(struct mount *mount)
{
	struct node *node = mount_node(mount);
	AUTO(free)
	struct open_task *open =
		volume_task_new(sizeof(*open), node, NULL, mount->record.key.context, &mount->fault);

	json_decref(mount->follow.published);
	mount->follow = (struct mount_follow){ 0 };
	mount->started_us = clock_steady_us();
	mount->is_checked = false;
	mount->holds++;
	if (!open || (node->config->is_exclusive && !mount->record.read_only &&
		      mount_pin(mount, &open->task, &mount->fault) < 0)) {
		mount_release(mount);
		return;
	}
	open->mount = mount;
	open->is_new = mount->adder;
	open->read_only = mount->record.read_only;
	volume_task_send(&TAKE(open)->task, open_work, open_done);
}

/* One that has gone meanwhile is started too, and so has what was committed through it published. */
void mount_resume(struct mount *mount)
{
	const struct mount_record *record = &mount->record;

	mount->is_placed = true;
	mount->is_served = shared_view_resume(mount_node(mount), &mount->user, &record->key,
					      record->socket_number, record->jobs_owner, &mount->fault) == 0;
	if (mount->is_served) {
		mount->holds++;
		mount->user.view->was_shared |= record->shares;
	} else {
		mount->is_gone =
			mount_count(record->path, mount_node(mount)->mount_source, &mount->fault) == 0;
	}
	mount_start(mount);
}

struct mount *mount_new(struct scheduler *scheduler, struct mount_record *record)
{
	static const struct view_user_methods methods = { .kind = VIEW_MOUNT,
							  .lost = user_on_lost,
							  .changed = user_on_changed,
							  .unmounted = user_on_unmounted,
							  .ending = user_on_ending,
							  .ended = user_on_ended };
	struct mount *mount = record->path ? calloc(1, sizeof(*mount)) : NULL;

	if (!mount) {
		free(record->path);
		return NULL;
	}
	mount->scheduler = scheduler;
	mount->record = *record;
	mount->user = (struct view_user){ .methods = &methods, .job = record->number };
	fault_say(&mount->fault, -ECANCELED, "the daemon was stopped");
	list_append(&scheduler->mounts, &mount->link);
	return mount;
}
