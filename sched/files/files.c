/* The loop's side of a call: the lease if it needs one, the context, the thread, then publishing. */
#include "sched/files/files.h"
#include "sched/helpers/view-linger.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/io.h"
#include "fs/context/expiry.h"
#include "fs/volume/reserve.h"
#include "fs/volume/state.h"
#include "fs/volume/storage.h"
#include "sched/context/active-context.h"
#include "sched/files/call.h"
#include "worktree/manifest.h"

#define CALLS_MAX 2048 /* more than one HTTP client can hold open by default */
#define STACK_BYTES ((size_t)2 * 1024 * 1024)

static struct node *op_node(const struct file_op *op)
{
	return op->files->node;
}

static void op_answer(struct file_op *op, const struct fault *fault)
{
	struct caller *caller = TAKE(op->caller);

	if (!caller)
		return;
	if (fault)
		caller_fail(caller, fault);
	else
		caller_reply(caller, TAKE(op->result));
}

static void op_drop_lease(struct file_op *op)
{
	if (list_is_empty(&op->lease.link))
		return;
	list_remove(&op->lease.link);
	/* Publishing may repair, which passes no view. */
	op->active->others_wrote |= json_object_get(op->result, "published") || op->status < 0;
	handover_settle(op->active);
}

static void op_finish(struct file_op *op)
{
	loop_timer_stop(&op->watchdog);
	op_drop_lease(op);
	if (op->active)
		active_context_release(op->active);
	list_remove(&op->link);
	op->files->op_count--;
	op_node(op)->last_busy_us = clock_steady_us();
	if (op->status >= 0)
		op_answer(op, NULL);
	else
		op_answer(op, op->is_stopped ? &op->cause : &op->fault);
	if (op->left_torn && !op_node(op)->stopping)
		files_settle(op->files, op->request.context);
	file_op_free(op);
}

/* Stopping */

static void op_watch(struct file_op *op);

static void op_resume(struct file_op *op)
{
	op->serving = ASK_NOTHING;
	op_watch(op);
	sem_post(&op->answered);
}

static void op_mark_stopped(struct file_op *op, const struct fault *cause)
{
	if (!op->is_stopped)
		op->cause = *cause;
	op->is_stopped = true;
}

/* May free it. A change that is past its last check is still made, and answered as made. */
static void op_stop(struct file_op *op, const struct fault *cause)
{
	op_mark_stopped(op, cause);
	if (op->serving == ASK_INPUT || op->serving == ASK_OUTPUT) {
		op_resume(op);
	} else if (!list_is_empty(&op->wait.link)) {
		handover_cancel(op->active, &op->wait);
		op->status = cause->code;
		op_finish(op);
	}
}

static void op_on_watchdog(void *data)
{
	struct file_op *op = data;
	struct fault fault;

	if (op->steps != op->steps_seen || file_view_sending_progress(op) > op->sending_seen) {
		op_watch(op);
		return;
	}
	fault_say(&fault, -ETIMEDOUT, "the files of context \"%s\" did not answer within %g s%s",
		  op->request.context, (double)op_node(op)->config->lease_timeout_ms / 500,
		  file_op_changes(op) ? ", so it is not known whether the change was made" : "");
	fault_remedy(&fault, "check that the volume responds");
	op_mark_stopped(op, &fault);
	op_answer(op, &fault);
	file_view_give_up(op, &fault);
}

static void probe_work(struct task *task)
{
	struct statvfs unused;

	fstatvfs(CONTAINER_OF(task, struct files, probe)->node->volume->fd, &unused);
}

static void probe_done(struct task *task)
{
	struct files *files = CONTAINER_OF(task, struct files, probe);

	files->is_probing = false;
	LIST_EACH (op, &files->ops, struct file_op, link)
		op->steps += op->is_opening;
}

/* Unpacking a context may take minutes, so an opening is stuck only if the volume itself doesn't answer. */
static void op_on_slow_opening(void *data)
{
	struct file_op *op = data;
	struct files *files = op->files;
	const struct node *node = op_node(op);

	loop_timer_start(&op->watchdog, node->loop, node->config->lease_timeout_ms, op_on_watchdog, op);
	if (files->is_probing)
		return;
	files->is_probing = true;
	files->probe = (struct task){ .work = probe_work, .done = probe_done };
	task_submit(op_node(op)->workers, NULL, &files->probe);
}

/* Runs except while the call waits for its caller, the lease or git. */
static void op_watch(struct file_op *op)
{
	const struct node *node = op_node(op);
	int64_t timeout_ms = node->config->lease_timeout_ms;

	op->steps_seen = op->steps;
	op->sending_seen = file_view_sending_progress(op);
	if (op->is_opening)
		loop_timer_start(&op->watchdog, node->loop, timeout_ms, op_on_slow_opening, op);
	else
		loop_timer_start(&op->watchdog, node->loop, 2 * timeout_ms, op_on_watchdog, op);
}

/* Closing */

static bool op_must_publish(const struct file_op *op)
{
	const json_t *touched = op->user.touched;

	return file_op_changes(op) && json_object_size(json_object_get(op->manifest, "worktrees")) > 0 &&
	       (json_is_true(touched) || json_object_size(touched) > 0);
}

static void close_work(struct task *task)
{
	struct file_op *op = CONTAINER_OF(task, struct file_op, task);
	const json_t *only = json_is_object(op->user.touched) ? op->user.touched : NULL;
	AUTO(json_decref) json_t *accounts = NULL;

	fd_close(&op->view_fd);
	if (!op->context)
		return;
	if (op_must_publish(op)) {
		accounts = publishing_run(op_node(op), op->context, op->manifest, only);
		json_object_set(op->result, "published", accounts);
	}
	publishing_end(op_node(op), op->context, &op->intent, accounts);
	context_close(TAKE(op->context));
}

static void close_done(struct task *task)
{
	op_finish(CONTAINER_OF(task, struct file_op, task));
}

static void op_close(struct file_op *op, const struct fault *fault)
{
	(void)fault;
	op->serving = ASK_NOTHING;
	if (op_must_publish(op))
		loop_timer_stop(&op->watchdog);
	op->task = (struct task){ .work = close_work, .done = close_done };
	task_submit(op_node(op)->workers, NULL, &op->task);
}

/* Serving the thread */

static void op_on_view(struct file_op *op, const struct fault *fault)
{
	if (fault)
		op_mark_stopped(op, fault);
	op_resume(op);
}

static void op_on_view_lost(struct file_op *op, const struct fault *fault)
{
	if (op->serving == ASK_END)
		op_close(op, NULL);
	else if (op->serving == ASK_VIEW || op->serving == ASK_ATTACH)
		op_on_view(op, fault);
	else
		op_stop(op, fault);
}

/* The caller fills one buffer while the thread writes the other. */
static void op_move_input(struct file_op *op)
{
	if (op->serving == ASK_INPUT && (op->input_ended || buffer_size(&op->input) >= FILE_CHUNK)) {
		struct buffer spare = op->received;

		buffer_consume(&spare, buffer_size(&spare));
		op->received = op->input;
		op->input = spare;
		op_resume(op);
	}
	if (!op->wants_input && !op->input_ended && buffer_size(&op->input) < FILE_CHUNK) {
		op->wants_input = true;
		op->caller->methods->want_input(op->caller);
	}
}

static void op_on_input(struct caller *caller, const char *data, size_t size)
{
	struct file_op *op = caller->operation;
	struct fault fault;

	if (!op->wants_input || op->is_stopped) {
		fault_say(&fault, -EPROTO, "the caller sent bytes that were not asked for");
		op_stop(op, &fault);
	} else if (size > 0 && buffer_append(&op->input, data, size) < 0) {
		fault_set(&fault, -ENOMEM, "take the file's bytes");
		op_stop(op, &fault);
	} else {
		op->wants_input = false;
		op->input_ended = size == 0;
		op_move_input(op);
	}
}

static void op_on_drained(struct caller *caller)
{
	struct file_op *op = caller->operation;

	if (op->serving == ASK_OUTPUT && op->caller->methods->backlog(op->caller) <= FILE_CHUNK)
		op_resume(op);
}

static void op_on_cancel(struct caller *caller)
{
	struct fault fault;

	fault_say(&fault, -ECANCELED, "canceled by its caller");
	op_stop(caller->operation, &fault);
}

static void op_on_leave(struct caller *caller)
{
	struct file_op *op = caller->operation;
	struct fault fault;

	fault_say(&fault, -ECONNRESET, "the caller left");
	op_answer(op, &fault);
	op_stop(op, &fault);
}

/* A call that has lost its caller is always stopped. */
static void op_serve(struct file_op *op)
{
	struct caller *caller = op->caller;

	op->serving = op->ask;
	if (op->ask == ASK_END) {
		pthread_join(op->thread, NULL);
		op_watch(op);
		file_view_end(op, op_close);
	} else if (op->is_stopped) {
		op_resume(op);
	} else if (op->ask == ASK_VIEW) {
		op_watch(op);
		file_view_begin(op, op_on_view);
	} else if (op->ask == ASK_ATTACH) {
		file_view_attach(op, op_on_view);
	} else if (op->ask == ASK_ANNOUNCE) {
		caller->methods->progress(caller, op->announcement);
		op_resume(op);
	} else if (op->ask == ASK_OUTPUT) {
		loop_timer_stop(&op->watchdog);
		caller->methods->output(caller, STREAM_OUT, op->output, op->output_size);
		op_on_drained(caller);
	} else {
		loop_timer_stop(&op->watchdog);
		op_move_input(op);
	}
}

static void files_on_wake(void *data, unsigned ready)
{
	struct files *files = data;
	struct list due;
	eventfd_t count;

	(void)ready;
	eventfd_read(files->wake_fd, &count);
	list_init(&due);
	pthread_mutex_lock(&files->lock);
	LIST_EACH (op, &files->asking, struct file_op, ask_link) {
		list_remove(&op->ask_link);
		list_append(&due, &op->ask_link);
	}
	pthread_mutex_unlock(&files->lock);
	LIST_EACH (op, &due, struct file_op, ask_link) {
		list_remove(&op->ask_link);
		op_serve(op);
	}
}

/* Opening */

static int op_start_thread(struct file_op *op)
{
	pthread_attr_t attributes;
	sigset_t all;
	int r;

	sigfillset(&all);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	r = pthread_attr_setsigmask_np(&attributes, &all);
	if (r == 0)
		r = pthread_create(&op->thread, &attributes, file_thread_run, op);
	pthread_attr_destroy(&attributes);
	return r == 0 ? 0 : fault_set(&op->fault, -r, "start a thread");
}

static bool op_creates(const struct file_op *op)
{
	return op->request.verb == FILE_WRITE || op->request.verb == FILE_MKDIR;
}

/* Without FUSE the file tools can't reach a ref. */
static bool op_may_move_ref(const struct file_op *op)
{
	AUTO(json_decref) json_t *manifest = NULL;
	struct fault ignored;

	return file_op_changes(op) && !op->is_direct &&
	       manifest_read(op->context, &manifest, &ignored) >= 0 &&
	       json_object_size(json_object_get(manifest, "worktrees")) > 0;
}

static int op_name_step(struct file_op *op, struct fault *fault)
{
	int r = io_random_hex(op->step_id, sizeof(op->step_id));

	principal_name(&op->principal, op->uid);
	if (op->request.verb == FILE_UNDO)
		snprintf(op->step_id, sizeof(op->step_id), "%s", op->request.job_id);
	return r < 0 ? fault_set(fault, r, "name a step") : 0;
}

static int op_open_context(struct file_op *op, struct fault *fault)
{
	const struct context_defaults *defaults = &op_node(op)->config->context_defaults;
	struct volume *volume = op_node(op)->volume;
	const char *id = op->request.context;
	AUTO(reserve_repay) struct reserve_loan loan = { 0 };

	if (op->request.verb == FILE_DELETE)
		reserve_borrow_all(&loan, volume);
	if (op->active && (context_state_open(&op->active->state, op->wait.open_flags, fault) < 0 ||
			   context_state_check_free(&op->active->state, fault) < 0))
		return fault->code;
	if ((op_creates(op) && context_create(volume, id, defaults, fault) < 0) ||
	    context_open(volume, id, &op->context, fault) < 0 ||
	    (file_op_changes(op) && context_prepare(op->context, defaults, fault) < 0))
		return fault->code;
	op->finds_unfinished = (op->active || !op_node(op)->config->is_exclusive) &&
			       state_has_unfinished(op->context->state_fd, op->is_direct);
	if (file_op_changes(op) && op_name_step(op, fault) < 0)
		return fault->code;
	if (loan.volume)
		file_make_locks(op->context);
	/* Reading is a use too, but makes no context of a folder that is none. */
	if (!file_op_changes(op) && storage_has(volume, op->context->fd, CONTEXT_FILE) > 0)
		context_note_use(op->context, defaults);
	if (view_key_read(op->context, &op->view_key, fault) < 0)
		return fault->code;
	if (op_may_move_ref(op))
		publishing_begin(op_node(op), op->context, &op->intent);
	return 0;
}

static void open_work(struct task *task)
{
	struct file_op *op = CONTAINER_OF(task, struct file_op, task);

	op->status = op_open_context(op, &op->fault);
}

static void open_done(struct task *task)
{
	struct file_op *op = CONTAINER_OF(task, struct file_op, task);
	int r = op->status;

	op->is_opening = false;
	op_watch(op);
	if (r == -EREMOTE && op->active && !op->is_stopped) {
		loop_timer_stop(&op->watchdog);
		op_drop_lease(op);
		handover_wait(op->active, &op->wait);
		return;
	}
	if (r >= 0 && op->active)
		fence_watch(op->active);
	if (r >= 0)
		r = op->is_stopped ? op->cause.code : op_start_thread(op);
	if (r < 0) {
		op->status = r;
		op_close(op, NULL);
	}
}

/* It counts as a write first, so that the lease can't leave between the task's taking it and its done. */
static void op_open(struct file_op *op)
{
	if (op->active)
		list_append(&op->active->users, &op->lease.link);
	op->is_opening = true;
	op_watch(op);
	op->task = (struct task){ .work = open_work, .done = open_done };
	task_submit(op_node(op)->workers, op->active ? &op->active->lane : NULL, &op->task);
}

static void op_on_lease(struct lease_wait *wait, const struct fault *fault)
{
	struct file_op *op = CONTAINER_OF(wait, struct file_op, wait);

	if (!fault) {
		op_open(op);
		return;
	}
	op->fault = *fault;
	op->status = fault->code;
	op_finish(op);
}

static void op_on_lease_lost(struct lease_user *lease, const struct fault *cause)
{
	struct file_op *op = CONTAINER_OF(lease, struct file_op, lease);

	op_stop(op, cause);
	file_view_give_up(op, cause);
}

int files_call(struct files *files, const struct file_request *request, struct caller *caller,
	       struct fault *fault)
{
	static const struct caller_handler handler = { op_on_input, op_on_drained, op_on_cancel, op_on_leave,
						       NULL };
	struct file_op *op;

	if (context_check_id(request->context, fault) < 0)
		return fault->code;
	if (files->op_count >= CALLS_MAX)
		return fault_say(fault, -EAGAIN, "this node is already serving %d file calls", CALLS_MAX);
	if (files_are_barred(files, request->context))
		return fault_say(fault, -EAGAIN, "context \"%s\" is being deleted", request->context);
	op = file_op_new(files, request);
	if (!op)
		return fault_set(fault, -ENOMEM, "take the request");
	op->user.on_lost = op_on_view_lost;
	op->lease = (struct lease_user){ .kind = LEASE_FILE_CALL, .lost = op_on_lease_lost };
	op->wait = (struct lease_wait){ .open_flags = op_creates(op) ? STATE_OPEN_CREATE : 0,
					.resume = op_on_lease };
	if (files->node->config->is_exclusive && file_op_changes(op) && !request->job_id &&
	    active_context_take(files->contexts, request->context, &op->active, fault) < 0) {
		file_op_free(op);
		return fault->code;
	}
	op->caller = caller;
	op->principal = caller->principal;
	op->uid = caller->uid;
	caller_attach(caller, &handler, op);
	list_append(&files->ops, &op->link);
	files->op_count++;
	if (op->active && op->active->handover.is_yielding)
		list_append(&op->active->handover.held_back, &op->wait.link);
	else
		op_open(op);
	return 0;
}

/* All calls */

int files_new(struct active_contexts *contexts, struct files **ret, struct fault *fault)
{
	struct node *node = contexts->node;
	struct files *files = malloc(sizeof(*files));
	int r;

	if (!files)
		return fault_set(fault, -ENOMEM, "set up the file tools");
	*files = (struct files){ .node = node, .contexts = contexts, .lock = PTHREAD_MUTEX_INITIALIZER };
	list_init(&files->ops);
	list_init(&files->bars);
	list_init(&files->asking);
	r = files->wake_fd = errno_result(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (r >= 0)
		r = loop_watch_start(&files->watch, node->loop, files->wake_fd, POLLIN, files_on_wake, files);
	if (r < 0) {
		files_free(files);
		return fault_set(fault, r, "set up the file tools");
	}
	*ret = files;
	return 0;
}

void files_free(struct files *files)
{
	if (!files)
		return;
	loop_watch_stop(&files->watch);
	fd_close(&files->wake_fd);
	free(files);
}

bool files_are_busy(const struct files *files)
{
	return files->op_count > 0 || shared_views_linger(files->node) > 0;
}

void files_stop(struct files *files)
{
	struct fault fault;

	fault_say(&fault, -ECONNABORTED, "the daemon was stopped");
	LIST_EACH (op, &files->ops, struct file_op, link)
		op_stop(op, &fault);
	shared_views_give_way(files->node, NULL);
}

void files_bar_start(struct files *files, struct files_bar *bar, const char *context)
{
	bar->context = context;
	list_append(&files->bars, &bar->link);
}

void files_bar_stop(struct files_bar *bar)
{
	list_remove(&bar->link);
}

bool files_are_barred(const struct files *files, const char *context)
{
	LIST_EACH (bar, &files->bars, struct files_bar, link) {
		if (strcmp(bar->context, context) == 0)
			return true;
	}
	return false;
}
