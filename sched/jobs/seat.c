#include "sched/jobs/seat.h"

#include <search.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "sched/jobs/feed.h"
#include "sched/jobs/job.h"
#include "sched/jobs/spare.h"

/* With no view to keep warm, the lease is kept only for the next page of a listing. */
#define READER_IDLE_MS 1000
#define FLUSH_RETRY_MS 1000

static int seat_compare(const void *one, const void *other)
{
	return strcmp(one, other);
}

static struct seat *seat_new(struct scheduler *scheduler, const char *id)
{
	struct seat *seat = calloc(1, sizeof(*seat));

	if (!seat)
		return NULL;
	snprintf(seat->id, sizeof(seat->id), "%s", id);
	seat->scheduler = scheduler;
	seat->records = (struct records){ .scheduler = scheduler, .id = seat->id };
	pthread_mutex_init(&seat->records.lease_lock, NULL);
	list_init(&seat->handover.waits);
	list_init(&seat->handover.held_back);
	list_init(&seat->jobs);
	list_init(&seat->edits);
	list_init(&seat->watches);
	list_init(&seat->feeds);
	list_append(&scheduler->all_seats, &seat->link);
	scheduler->seat_count++;
	inbox_wake(scheduler);
	return seat;
}

static void seat_free(struct seat *seat)
{
	if (!seat->is_stateless)
		tdelete(seat->id, &seat->scheduler->seats, seat_compare);
	list_remove(&seat->link);
	seat->scheduler->seat_count--;
	loop_timer_stop(&seat->fence.timer);
	loop_timer_stop(&seat->handover.timer);
	pthread_mutex_destroy(&seat->records.lease_lock);
	feeds_free(seat);
	json_decref(seat->manifest);
	free(seat->own_volume_path);
	free(seat);
}

int seat_take(struct scheduler *scheduler, const char *id, struct seat **ret, struct fault *fault)
{
	struct seat **found = tfind(id, &scheduler->seats, seat_compare);
	struct seat *seat = found ? *found : seat_new(scheduler, id);

	if (seat && !found && !tsearch(seat, &scheduler->seats, seat_compare))
		seat_free(TAKE(seat));
	if (!seat)
		return fault_set(fault, -ENOMEM, "open context \"%s\"", id);
	seat_hold(seat);
	*ret = seat;
	return 0;
}

int seat_take_stateless(struct scheduler *scheduler, const char *id, struct seat **ret, struct fault *fault)
{
	struct seat *seat = seat_new(scheduler, id);

	if (!seat)
		return fault_set(fault, -ENOMEM, "make a stateless context");
	seat->is_stateless = true;
	if (scheduler_make_folder(scheduler, &seat->own_volume_path, fault) < 0) {
		seat_free(seat);
		return fault->code;
	}
	seat->records.own_volume_path = seat->own_volume_path;
	seat_hold(seat);
	*ret = seat;
	return 0;
}

void seat_hold(struct seat *seat)
{
	if (!list_is_empty(&seat->idle_link))
		seat->scheduler->idle_seat_count--;
	list_remove(&seat->idle_link);
	loop_timer_stop(&seat->idle_timer);
	seat->holds++;
}

static void close_work(struct task *task)
{
	records_close(&CONTAINER_OF(task, struct seat, close_task)->records);
}

static void flush_work(struct task *task)
{
	struct fault already_logged;

	records_flush(&CONTAINER_OF(task, struct seat, close_task)->records, &already_logged);
}

static void close_done(struct task *task)
{
	seat_release(CONTAINER_OF(task, struct seat, close_task));
}

static void seat_wind_down(struct seat *seat, void (*work)(struct task *))
{
	seat_hold(seat);
	seat_end_view(seat);
	seat->close_task = (struct task){ .work = work, .done = close_done };
	task_submit(seat->scheduler->workers, &seat->lane, &seat->close_task);
}

/* Whoever takes the seat meanwhile queues behind this in the lane, and opens it again. */
static void seat_retire(void *data)
{
	seat_wind_down(data, close_work);
}

/* A receipt that is only in memory would go with the seat, so until it is stored the seat is not idle. */
static void seat_flush(void *data)
{
	seat_wind_down(data, flush_work);
}

static void seat_idle(struct seat *seat)
{
	struct scheduler *scheduler = seat->scheduler;
	int64_t idle_ms = scheduler->options.config->context_idle_ms;

	if (!seat->view && idle_ms > READER_IDLE_MS)
		idle_ms = READER_IDLE_MS;
	scheduler->last_busy_us = clock_steady_us();
	list_append(&scheduler->idle_seats, &seat->idle_link);
	loop_timer_start(&seat->idle_timer, scheduler->options.loop, idle_ms, seat_retire, seat);
	if (++scheduler->idle_seat_count > scheduler->idle_seat_limit)
		seat_retire(CONTAINER_OF(scheduler->idle_seats.next, struct seat, idle_link));
}

static void seat_end_early_view(struct seat *seat)
{
	seat_hold(seat);
	view_link_end(TAKE(seat->early_view), &seat->lane);
}

void seat_release(struct seat *seat)
{
	bool is_closed;

	if (--seat->holds > 0)
		return;
	if (seat->early_view) {
		seat_end_early_view(seat);
		return;
	}
	is_closed = !seat->records.context && !seat->view;
	/* A closed seat stays only to remember that it is another node's turn. */
	if (is_closed && records_have_yielded(&seat->records) && !seat->scheduler->stopping)
		loop_timer_start(&seat->idle_timer, seat->scheduler->options.loop, READER_IDLE_MS,
				 seat_retire, seat);
	else if (is_closed)
		seat_free(seat);
	else if (seat->is_stateless || seat->scheduler->stopping || !seat->records.store ||
		 seat->records.is_lost)
		seat_retire(seat);
	else if (seat->records.unsaved_count > 0)
		loop_timer_start(&seat->idle_timer, seat->scheduler->options.loop, FLUSH_RETRY_MS, seat_flush,
				 seat);
	else
		seat_idle(seat);
}

unsigned seat_renew_flag(struct seat *seat)
{
	return seat_accepted_job(seat) || seat->handover.pins > 0 || seat->handover.writes > 0
		       ? 0
		       : RECORDS_RENEW;
}

struct job *seat_accepted_job(struct seat *seat)
{
	LIST_EACH (job, &seat->jobs, struct job, link) {
		if (job->phase != PHASE_WAITING)
			return job;
	}
	return NULL;
}

int seat_check_no_job(struct seat *seat, struct fault *fault)
{
	const struct job *job = LIST_FRONT(&seat->jobs, struct job, link);

	if (!job)
		return 0;
	fault_say(fault, -EBUSY, "context \"%s\" is in use by job %s", seat->id, job->id);
	return fault_remedy(fault, "wait for it, or end it with: workfs job cancel %s %s", seat->id, job->id);
}

void seat_set_manifest(struct seat *seat, json_t *manifest)
{
	if (json_equal(manifest, seat->manifest))
		return;
	json_decref(seat->manifest);
	seat->manifest = json_incref(manifest);
	if (seat->view)
		view_link_set_manifest(seat->view, manifest);
}

void seat_end_view(struct seat *seat)
{
	if (!seat->view)
		return;
	spare_discard(seat);
	seat_hold(seat);
	view_link_end(TAKE(seat->view), &seat->lane);
}

static void seat_on_view_ended(void *data)
{
	seat_release(data);
}

static void seat_on_view_lost(void *data, const struct fault *fault)
{
	struct seat *seat = data;
	const struct view_link *view = seat->view;
	bool had_started = view->is_ready;

	seat_end_view(seat);
	LIST_EACH (job, &seat->jobs, struct job, link) {
		if (job->view == view)
			job_lose_view(job, had_started, fault);
	}
}

void seat_kill_view(struct seat *seat, const struct fault *cause)
{
	if (!seat->view)
		return;
	view_link_abort(seat->view);
	seat_on_view_lost(seat, cause);
}

void seat_abort_view(struct seat *seat)
{
	struct fault fault;

	fault_say(&fault, -ETIMEDOUT, "the view server did not answer, and was killed");
	fault_remedy(&fault, "check that the volume responds");
	seat_kill_view(seat, &fault);
}

static const struct view_events view_events = { .lost = seat_on_view_lost, .ended = seat_on_view_ended };

void seat_expect_view(struct seat *seat)
{
	struct fault met_again_later;

	if (!seat->view && !seat->early_view)
		view_link_spawn(seat->scheduler, NULL, &view_events, seat, &seat->early_view,
				&met_again_later);
}

int seat_need_view(struct seat *seat, unsigned opening, struct fault *fault)
{
	const struct scheduler_options *node = &seat->scheduler->options;
	struct view_options options = {
		.volume_path = seat->is_stateless ? seat->own_volume_path : node->volume->path,
		.context = seat->id,
		.manifest = seat->manifest,
		.uid = node->config->job_uid,
		.gid = node->config->job_gid,
	};

	if (seat->view_opening != opening)
		seat_end_view(seat);
	seat->view_opening = opening;
	if (seat->view)
		return 0;
	if (seat->early_view && view_link_has_exited(seat->early_view))
		seat_end_early_view(seat);
	if (!seat->early_view)
		return view_link_start(seat->scheduler, &options, &view_events, seat, &seat->view, fault);
	seat->view = TAKE(seat->early_view);
	view_link_serve(seat->view, &options);
	return 0;
}
