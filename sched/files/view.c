#include "sched/files/view.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "sched/files/call.h"
#include "worktree/manifest.h"

#define BEGINS_MAX 16 /* of one call */

struct file_view {
	struct files *files;
	struct list link, users;
	char context[CONTEXT_ID_MAX + 1];
	ino_t folder_ino, state_ino; /* a context that was made anew has others */
	struct view_link *server;    /* NULL while it ends */
	int64_t generation;          /* of its manifest */
	bool was_swept;
	struct loop_timer idle_timer;
};

static int64_t manifest_generation(const json_t *manifest)
{
	return json_integer_value(json_object_get(manifest, "generation"));
}

static void view_end(void *data)
{
	struct file_view *view = data;

	loop_timer_stop(&view->idle_timer);
	if (view->server)
		view_link_end(TAKE(view->server), NULL);
}

static void view_on_ended(void *data)
{
	struct file_view *view = data;

	view->files->node->last_busy_us = clock_steady_us();
	list_remove(&view->link);
	free(view);
}

static void view_on_lost(void *data, const struct fault *fault)
{
	struct file_view *view = data;

	view_end(view);
	LIST_EACH (op, &view->users, struct file_op, user.link) {
		list_remove(&op->user.link);
		op->user.view = NULL;
		json_decref(op->user.touched);
		op->user.touched = json_true();
		op->user.on_lost(op, fault);
	}
}

void file_view_kill(struct file_view *view, const struct fault *cause)
{
	view_link_abort(view->server);
	view_on_lost(view, cause);
}

void file_views_end_idle(struct files *files, const char *context)
{
	LIST_EACH (view, &files->views, struct file_view, link) {
		if (list_is_empty(&view->users) && (!context || strcmp(view->context, context) == 0))
			view_end(view);
	}
}

static json_int_t user_job(const struct file_user *user)
{
	return user->serial * BEGINS_MAX + user->begun;
}

/* The call's thread has descriptors of its own, and reaches ours by name. */
static int user_take_root(struct file_op *op, struct fault *fault)
{
	char path[32];

	op->view_fd = fcntl(op->user.view->server->root_fd, F_DUPFD_CLOEXEC, 0);
	if (op->view_fd < 0)
		return fault_set(fault, -errno, "use the view");
	snprintf(path, sizeof(path), "/proc/self/fd/%d", op->view_fd);
	op->mount_path = strdup(path);
	return op->mount_path ? 0 : fault_set(fault, -ENOMEM, "use the view");
}

static void user_on_begun(void *data, const json_t *reply, const struct fault *fault)
{
	struct file_op *op = data;
	struct fault failure;

	op->user.begun += reply != NULL;
	if (reply && op->view_fd < 0 && user_take_root(op, &failure) < 0)
		fault = &failure;
	op->user.callback(op, fault);
}

static void user_send_begin(struct file_op *op)
{
	struct file_user *user = &op->user;

	user->awaits_routes = false;
	json_decref(op->rule_list);
	op->rule_list = policy_file_rules(node_policy(op->files->node), op->volume_path, op->request.context);
	view_link_send(user->view->server, &user->request,
		       json_pack("{s:s, s:I, s:o, s:O}", "op", "begin", "job", user_job(user), "watches",
				 manifest_watches(op->manifest), "rules", op->rule_list),
		       user_on_begun, op);
}

static void view_on_routed(void *data)
{
	LIST_EACH (op, &((struct file_view *)data)->users, struct file_op, user.link) {
		if (op->user.awaits_routes)
			user_send_begin(op);
	}
}

static struct file_view *view_start(const struct file_op *op, struct fault *fault)
{
	static const struct view_events events = {
		.routed = view_on_routed,
		.lost = view_on_lost,
		.ended = view_on_ended,
	};
	struct node *node = op->files->node;
	AUTO(free) struct file_view *view = calloc(1, sizeof(*view));
	struct view_options options = {
		.volume_path = op->volume_path,
		.context = op->request.context,
		.manifest = op->manifest,
		.uid = node->config->job_uid,
		.gid = node->config->job_gid,
	};

	if (!view) {
		fault_set(fault, -ENOMEM, "start the view server");
		return NULL;
	}
	if (view_link_start(node, &options, &events, view, &view->server, fault) < 0)
		return NULL;
	view->files = op->files;
	view->folder_ino = op->folder_ino;
	view->state_ino = op->state_ino;
	view->generation = manifest_generation(op->manifest);
	snprintf(view->context, sizeof(view->context), "%s", op->request.context);
	list_init(&view->users);
	list_append(&op->files->views, &view->link);
	return TAKE(view);
}

static struct file_view *view_find(const struct file_op *op)
{
	LIST_EACH (view, &op->files->views, struct file_view, link) {
		if (view->server && view->folder_ino == op->folder_ino && view->state_ino == op->state_ino &&
		    strcmp(view->context, op->request.context) == 0)
			return view;
	}
	return NULL;
}

static int user_join(struct file_op *op, struct fault *fault)
{
	struct file_view *view = view_find(op);

	if (!view)
		view = view_start(op, fault);
	if (!view)
		return fault->code;
	op->user.view = view;
	op->user.serial = ++op->files->next_serial;
	list_append(&view->users, &op->user.link);
	loop_timer_stop(&view->idle_timer);
	op->must_sweep = file_op_changes(op) && !view->was_swept;
	view->was_swept |= op->must_sweep;
	return 0;
}

/* Without FUSE a call works on the volume itself, and place_find keeps it within bounds. */
static int user_go_direct(struct file_op *op, struct fault *fault)
{
	if (!op->mount_path) {
		op->mount_path = strdup(op->volume_path);
		op->rule_list = json_array();
		op->must_sweep = file_op_changes(op);
	}
	return op->mount_path && op->rule_list ? 0 : fault_set(fault, -ENOMEM, "use the volume");
}

void file_view_begin(struct file_op *op, void (*callback)(struct file_op *op, const struct fault *fault))
{
	struct file_view *view;
	struct fault fault;

	if (op->is_direct) {
		callback(op, user_go_direct(op, &fault) < 0 ? &fault : NULL);
		return;
	}
	if (!op->user.view && (user_join(op, &fault) < 0 || !op->user.view)) {
		callback(op, &fault);
		return;
	}
	view = op->user.view;
	if (manifest_generation(op->manifest) > view->generation) {
		view->generation = manifest_generation(op->manifest);
		view_link_set_manifest(view->server, op->manifest);
	}
	op->user.callback = callback;
	op->user.awaits_routes = true;
	if (view_link_is_routed(view->server))
		user_send_begin(op);
}

static void user_leave(struct file_user *user)
{
	struct file_view *view = TAKE(user->view);
	struct node *node = view->files->node;
	bool may_linger = !node->stopping && !files_are_barred(view->files, view->context);

	list_remove(&user->link);
	if (list_is_empty(&view->users))
		loop_timer_start(&view->idle_timer, node->loop, may_linger ? FILE_VIEW_IDLE_MS : 0, view_end,
				 view);
}

static void user_on_ended(void *data, const json_t *reply, const struct fault *fault)
{
	struct file_op *op = data;
	struct file_user *user = &op->user;
	json_t *touched = json_object_get(reply, "touched");

	/* A fault is about other calls' open files: this one has closed its own, and seen the result. */
	(void)fault;
	if (!user->touched)
		user->touched = json_object();
	if (!touched || json_object_update(user->touched, touched) < 0) {
		json_decref(user->touched);
		user->touched = json_true();
	}
	file_view_end(op, user->callback);
}

void file_view_end(struct file_op *op, void (*callback)(struct file_op *op, const struct fault *fault))
{
	struct file_user *user = &op->user;

	if (user->view && user->begun > 0) {
		user->callback = callback;
		user->begun--;
		view_link_send(user->view->server, &user->request,
			       json_pack("{s:s, s:I}", "op", "end", "job", user_job(user)), user_on_ended,
			       op);
		return;
	}
	if (user->view)
		user_leave(user);
	callback(op, NULL);
}
