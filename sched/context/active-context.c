#include "sched/context/active-context.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "sched/jobs/job.h"
#include "sched/jobs/output-buffer.h"
#include "sched/jobs/spare.h"

/* With no view to keep warm, the lease is kept only for the next page of a listing. */
#define READER_IDLE_MS 1000
#define FLUSH_RETRY_MS 1000

static int active_context_compare(const void *one, const void *other)
{
	return strcmp(one, other);
}

static struct active_context *active_context_new(struct scheduler *scheduler, const char *id)
{
	struct active_context *active = calloc(1, sizeof(*active));

	if (!active)
		return NULL;
	snprintf(active->id, sizeof(active->id), "%s", id);
	active->scheduler = scheduler;
	active->state = (struct context_state){ .scheduler = scheduler, .id = active->id };
	pthread_mutex_init(&active->state.lease_lock, NULL);
	list_init(&active->handover.waits);
	list_init(&active->handover.held_back);
	list_init(&active->jobs);
	list_init(&active->edits);
	list_init(&active->watches);
	list_init(&active->output_buffers);
	list_append(&scheduler->all_contexts, &active->link);
	scheduler->context_count++;
	inbox_wake(scheduler);
	return active;
}

static void active_context_free(struct active_context *active)
{
	if (!active->is_stateless)
		tdelete(active->id, &active->scheduler->contexts, active_context_compare);
	list_remove(&active->link);
	active->scheduler->context_count--;
	loop_timer_stop(&active->fence.timer);
	loop_timer_stop(&active->handover.timer);
	pthread_mutex_destroy(&active->state.lease_lock);
	output_buffers_free(active);
	json_decref(active->manifest);
	free(active->own_volume_path);
	free(active);
}

int active_context_take(struct scheduler *scheduler, const char *id, struct active_context **ret,
			struct fault *fault)
{
	struct active_context **found = tfind(id, &scheduler->contexts, active_context_compare);
	struct active_context *active = found ? *found : active_context_new(scheduler, id);

	if (active && !found && !tsearch(active, &scheduler->contexts, active_context_compare))
		active_context_free(TAKE(active));
	if (!active)
		return fault_set(fault, -ENOMEM, "open context \"%s\"", id);
	active_context_hold(active);
	*ret = active;
	return 0;
}

int active_context_take_stateless(struct scheduler *scheduler, const char *id, struct active_context **ret,
				  struct fault *fault)
{
	struct active_context *active = active_context_new(scheduler, id);

	if (!active)
		return fault_set(fault, -ENOMEM, "make a stateless context");
	active->is_stateless = true;
	if (scheduler_make_folder(scheduler, &active->own_volume_path, fault) < 0) {
		active_context_free(active);
		return fault->code;
	}
	active->state.own_volume_path = active->own_volume_path;
	active_context_hold(active);
	*ret = active;
	return 0;
}

void active_context_hold(struct active_context *active)
{
	if (!list_is_empty(&active->idle_link))
		active->scheduler->idle_context_count--;
	list_remove(&active->idle_link);
	loop_timer_stop(&active->idle_timer);
	active->holds++;
}

static void close_work(struct task *task)
{
	context_state_close(&CONTAINER_OF(task, struct active_context, close_task)->state);
}

static void flush_work(struct task *task)
{
	struct fault already_logged;

	context_state_flush(&CONTAINER_OF(task, struct active_context, close_task)->state, &already_logged);
}

static void close_done(struct task *task)
{
	active_context_release(CONTAINER_OF(task, struct active_context, close_task));
}

static void active_context_wind_down(struct active_context *active, void (*work)(struct task *))
{
	active_context_hold(active);
	active_context_end_view(active);
	active->close_task = (struct task){ .work = work, .done = close_done };
	task_submit(active->scheduler->workers, &active->lane, &active->close_task);
}

/* Whoever takes the active context meanwhile queues behind this in the lane, and opens it again. */
static void active_context_retire(void *data)
{
	active_context_wind_down(data, close_work);
}

/* A receipt that is only in memory would go with the active context, so until it is stored the active context
 * is not idle. */
static void active_context_flush(void *data)
{
	active_context_wind_down(data, flush_work);
}

static void active_context_idle(struct active_context *active)
{
	struct scheduler *scheduler = active->scheduler;
	int64_t idle_ms = scheduler->options.config->context_idle_ms;

	if (!active->view && idle_ms > READER_IDLE_MS)
		idle_ms = READER_IDLE_MS;
	scheduler->last_busy_us = clock_steady_us();
	list_append(&scheduler->idle_contexts, &active->idle_link);
	loop_timer_start(&active->idle_timer, scheduler->options.loop, idle_ms, active_context_retire,
			 active);
	if (++scheduler->idle_context_count > scheduler->idle_context_limit)
		active_context_retire(
			CONTAINER_OF(scheduler->idle_contexts.next, struct active_context, idle_link));
}

static void active_context_end_early_view(struct active_context *active)
{
	active_context_hold(active);
	view_link_end(TAKE(active->early_view), &active->lane);
}

void active_context_release(struct active_context *active)
{
	bool is_closed;

	if (--active->holds > 0)
		return;
	if (active->early_view) {
		active_context_end_early_view(active);
		return;
	}
	is_closed = !active->state.context && !active->view;
	/* A closed active context stays only to remember that it is another node's turn. */
	if (is_closed && context_state_has_yielded(&active->state) && !active->scheduler->stopping)
		loop_timer_start(&active->idle_timer, active->scheduler->options.loop, READER_IDLE_MS,
				 active_context_retire, active);
	else if (is_closed)
		active_context_free(active);
	else if (active->is_stateless || active->scheduler->stopping || !active->state.store ||
		 active->state.is_lost)
		active_context_retire(active);
	else if (active->state.unsaved_count > 0)
		loop_timer_start(&active->idle_timer, active->scheduler->options.loop, FLUSH_RETRY_MS,
				 active_context_flush, active);
	else
		active_context_idle(active);
}

unsigned active_context_renew_flag(struct active_context *active)
{
	return active_context_accepted_job(active) || active->handover.pins > 0 || active->handover.writes > 0
		       ? 0
		       : STATE_OPEN_RENEW;
}

struct job *active_context_accepted_job(struct active_context *active)
{
	LIST_EACH (job, &active->jobs, struct job, link) {
		if (job->phase != PHASE_WAITING)
			return job;
	}
	return NULL;
}

int active_context_check_no_job(struct active_context *active, struct fault *fault)
{
	const struct job *job = LIST_FRONT(&active->jobs, struct job, link);

	if (!job)
		return 0;
	fault_say(fault, -EBUSY, "context \"%s\" is in use by job %s", active->id, job->id);
	return fault_remedy(fault, "wait for it, or end it with: workfs job cancel %s %s", active->id,
			    job->id);
}

void active_context_set_manifest(struct active_context *active, json_t *manifest)
{
	if (json_equal(manifest, active->manifest))
		return;
	json_decref(active->manifest);
	active->manifest = json_incref(manifest);
	if (active->view)
		view_link_set_manifest(active->view, manifest);
}

void active_context_end_view(struct active_context *active)
{
	if (!active->view)
		return;
	spare_discard(active);
	active_context_hold(active);
	view_link_end(TAKE(active->view), &active->lane);
}

static void active_context_on_view_ended(void *data)
{
	active_context_release(data);
}

static void active_context_on_view_lost(void *data, const struct fault *fault)
{
	struct active_context *active = data;
	const struct view_link *view = active->view;
	bool had_started = view->is_ready;

	active_context_end_view(active);
	LIST_EACH (job, &active->jobs, struct job, link) {
		if (job->view == view)
			job_lose_view(job, had_started, fault);
	}
}

void active_context_kill_view(struct active_context *active, const struct fault *cause)
{
	if (!active->view)
		return;
	view_link_abort(active->view);
	active_context_on_view_lost(active, cause);
}

void active_context_abort_view(struct active_context *active)
{
	struct fault fault;

	fault_say(&fault, -ETIMEDOUT, "the view server did not answer, and was killed");
	fault_remedy(&fault, "check that the volume responds");
	active_context_kill_view(active, &fault);
}

static const struct view_events view_events = { .lost = active_context_on_view_lost,
						.ended = active_context_on_view_ended };

void active_context_expect_view(struct active_context *active)
{
	struct fault met_again_later;

	if (!active->view && !active->early_view)
		view_link_spawn(active->scheduler, NULL, &view_events, active, &active->early_view,
				&met_again_later);
}

int active_context_need_view(struct active_context *active, unsigned opening, struct fault *fault)
{
	const struct scheduler_options *node = &active->scheduler->options;
	struct view_options options = {
		.volume_path = active->is_stateless ? active->own_volume_path : node->volume->path,
		.context = active->id,
		.manifest = active->manifest,
		.uid = node->config->job_uid,
		.gid = node->config->job_gid,
	};

	if (active->view_opening != opening)
		active_context_end_view(active);
	active->view_opening = opening;
	if (active->view)
		return 0;
	if (active->early_view && view_link_has_exited(active->early_view))
		active_context_end_early_view(active);
	if (!active->early_view)
		return view_link_start(active->scheduler, &options, &view_events, active, &active->view,
				       fault);
	active->view = TAKE(active->early_view);
	view_link_serve(active->view, &options);
	return 0;
}
