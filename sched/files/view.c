#include "sched/files/view.h"
#include "sched/helpers/view-linger.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/jsonx.h"
#include "sched/context/active-context.h"
#include "sched/files/call.h"
#include "worktree/manifest.h"

static void user_on_lost(struct view_user *use, const struct fault *cause, bool may_retry)
{
	struct file_op *op = CONTAINER_OF(use, struct file_op, user.use);

	/* A view that died while idle is noticed late. */
	if (may_retry && !op->user.has_begun && !op->is_stopped && !op->user.was_retried) {
		op->user.was_retried = true;
		file_view_begin(op, op->user.callback);
		return;
	}
	json_decref(op->user.touched);
	op->user.touched = json_true();
	op->user.on_lost(op, cause);
}

void file_view_give_up(struct file_op *op, const struct fault *cause)
{
	if (op->user.use.view)
		shared_view_give_up(&op->user.use, cause);
}

uint64_t file_view_sending_progress(const struct file_op *op)
{
	return op->user.use.view ? view_link_sending_progress(op->user.use.view->link) : 0;
}

/* The call's thread has descriptors of its own, and reaches ours by name. */
static int user_take_root(struct file_op *op, struct fault *fault)
{
	char path[32];

	op->view_fd = fcntl(op->user.use.view->root_fd, F_DUPFD_CLOEXEC, 0);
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

	op->user.has_begun = reply;
	if (reply && op->view_fd < 0 && user_take_root(op, &failure) < 0)
		fault = &failure;
	op->user.callback(op, fault);
}

static const char *call_kind(const struct file_op *op)
{
	if (op->request.verb == FILE_EDIT || op->request.verb == FILE_WRITE ||
	    (op->request.verb == FILE_MOVE && op->request.overwrite))
		return "edit";
	return file_op_changes(op) ? "write" : "read";
}

static json_t *call_command(const struct file_request *request)
{
	static const char *const verbs[] = {
		[FILE_WRITE] = "write",   [FILE_EDIT] = "edit",   [FILE_MOVE] = "move",
		[FILE_DELETE] = "delete", [FILE_MKDIR] = "mkdir", [FILE_CHMOD] = "chmod",
		[FILE_SETTLE] = NULL
	};
	char text[1024];

	snprintf(text, sizeof(text), "file %s %.500s%s%.500s", verbs[request->verb] ?: "",
		 request->path ?: "", request->to ? " " : "", request->to ?: "");
	return jsonx_string(text);
}

/* A node that keeps no history still finishes with an undo that another has begun. */
static json_t *call_label(const struct file_op *op)
{
	if (op->undo_label)
		return json_deep_copy(op->undo_label);
	if (!file_op_changes(op) || !op->keeps_history)
		return NULL;
	return json_pack("{s:s, s:s, s:o, s:o}", "id", op->step_id, "kind", "file", "who",
			 jsonx_string(op->principal.name), "command", call_command(&op->request));
}

static int user_join(struct file_op *op, struct fault *fault)
{
	static const struct view_user_methods methods = { .kind = VIEW_FILE_CALL, .lost = user_on_lost };
	struct view_user *use = &op->user.use;
	struct node *node = op->files->node;

	use->methods = &methods;
	if (shared_view_join(node, use, &op->view_key, NULL, op->manifest, NULL, fault) < 0)
		return fault->code;
	shared_view_open(use->view);
	json_decref(op->rule_list);
	op->rule_list = policy_file_rules(node_policy(node), op->volume_path, op->request.context,
					  manifest_former_ids(op->manifest));
	op->must_sweep = file_op_changes(op) && !use->view->was_swept;
	use->view->was_swept |= op->must_sweep;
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
	struct view_user *use = &op->user.use;
	struct fault fault;

	if (op->is_direct) {
		callback(op, user_go_direct(op, &fault) < 0 ? &fault : NULL);
		return;
	}
	if (!use->view && (user_join(op, &fault) < 0 || !use->view)) {
		callback(op, &fault);
		return;
	}
	shared_view_set_manifest(use->view, op->manifest);
	op->keeps_history = shared_view_has_history(use->view);
	op->user.callback = callback;
	shared_view_ask(use, "begin",
			json_pack("{s:s, s:i, s:b, s:o, s:O, s:o*}", "call", call_kind(op), "pid",
				  op->thread_id, "alone", active_context_take_alone(use->view), "watches",
				  manifest_watches(op->manifest), "rules", op->rule_list, "step",
				  call_label(op)),
			user_on_begun, op);
}

static void user_on_attached(void *data, const json_t *reply, const struct fault *fault)
{
	struct file_op *op = data;

	(void)reply;
	op->user.callback(op, fault);
}

void file_view_attach(struct file_op *op, void (*callback)(struct file_op *op, const struct fault *fault))
{
	op->user.callback = callback;
	shared_view_ask(&op->user.use, "attach", json_pack("{s:i}", "pid", op->attached_pid),
			user_on_attached, op);
}

static void user_leave(struct file_op *op)
{
	shared_view_leave(&op->user.use);
	if (files_are_barred(op->files, op->request.context))
		shared_views_give_way(op->files->node, op->request.context);
	op->user.callback(op, NULL);
}

/* The call has closed its own files, and seen the result, unless they are in a tree that a job has staged. */
static void user_on_ended(void *data, const json_t *reply, const struct fault *fault)
{
	struct file_op *op = data;

	(void)fault;
	if (op->status >= 0)
		op->status = view_reply_check_sent(reply, &op->fault) ?: op->status;
	op->user.touched = json_incref(json_object_get(reply, "touched")) ?: json_true();
	if (op->request.verb >= FILE_WRITE && json_is_object(json_object_get(reply, "history")))
		json_object_set_new(op->result, "history", json_deep_copy(json_object_get(reply, "history")));
	if (op->request.verb == FILE_UNDO)
		json_object_set_new(op->result, "changes", json_deep_copy(json_object_get(reply, "changes")));
	user_leave(op);
}

void file_view_end(struct file_op *op, void (*callback)(struct file_op *op, const struct fault *fault))
{
	op->user.callback = callback;
	if (op->user.use.view && op->user.has_begun)
		shared_view_ask(&op->user.use, "end", json_object(), user_on_ended, op);
	else
		user_leave(op);
}
