#include "sched/jobs/trip.h"

#include <string.h>

#include "base/clock.h"
#include "base/jsonx.h"
#include "sched/jobs/scheduler.h"

#define FIRST_WAIT_MS 500
#define LONGEST_WAIT_MS 8000 /* CephFS may take 5 s to open a request */
#define ANSWER_WAIT_MS 10000
#define NOBODY_MS 25
#define PAUSE_MIN_MS 2
#define PAUSE_MAX_MS 25

static void trip_set_timer(struct trip *trip, int64_t delay_ms, void (*callback)(void *data))
{
	loop_timer_start(&trip->timer, trip->scheduler->options.loop, delay_ms, callback, trip);
}

static void trip_on_over(void *data)
{
	struct trip *trip = data;

	list_remove(&trip->link);
	if (--trip->scheduler->trips.count == 0)
		loop_timer_stop(&trip->scheduler->trips.timer);
	free(TAKE(trip->text));
	trip->done(trip);
}

static void trip_end(struct trip *trip, int status, int64_t delay_ms)
{
	trip->status = status;
	if (status > 0)
		trip->silent_since_us = 0;
	else if (status == 0 && !trip->silent_since_us && !trip->holder->is_leaving)
		trip->silent_since_us = clock_steady_us();
	trip_set_timer(trip, delay_ms, trip_on_over);
}

static bool trip_is_unwanted(const struct trip *trip)
{
	return trip->scheduler->stopping && trip->hold_ms > 0;
}

/* Through the volume. One scan of the folder serves all trips that wait. */

static void trips_watch(struct scheduler *scheduler);

static void trip_run(struct trip *trip, void (*work)(struct task *), void (*done)(struct task *))
{
	trip->is_waiting = false;
	loop_timer_stop(&trip->timer);
	trip->task = (struct task){ .work = work, .done = done };
	task_submit(trip->scheduler->workers, NULL, &trip->task);
}

/* -ETIMEDOUT: the request has been withdrawn. -ENOENT: the holder has taken it, and owes the answer. */
static void fetch_work(struct task *task)
{
	struct trip *trip = CONTAINER_OF(task, struct trip, task);
	const struct volume *volume = trip->scheduler->options.volume;

	trip->status = mail_fetch(volume, trip->id, &trip->answer, &trip->fault);
	if (trip->status == -ENOENT && !trip->was_taken &&
	    mail_withdraw(volume, trip->holder->inbox, trip->id))
		trip->status = -ETIMEDOUT;
}

static void fetch_done(struct task *task);

static void trip_fetch(void *data)
{
	trip_run(data, fetch_work, fetch_done);
}

static void trip_on_overdue(void *data)
{
	struct trip *trip = data;

	trip->is_last = trip->was_taken;
	trip_fetch(trip);
}

static void trip_await(struct trip *trip, int64_t wait_ms)
{
	trip->is_waiting = true;
	trip_set_timer(trip, trip_is_unwanted(trip) ? 0 : wait_ms, trip_on_overdue);
	trips_watch(trip->scheduler);
}

static void trip_fail(struct trip *trip)
{
	trip_end(trip, fault_wrap(&trip->fault, "ask node \"%s\"", trip->holder->node), 0);
}

static void fetch_done(struct task *task)
{
	struct trip *trip = CONTAINER_OF(task, struct trip, task);

	if (trip->status == -ENOENT && !trip->is_last) {
		trip->was_taken = true;
		trip_await(trip, trip->hold_ms ? trip->hold_ms + trip->wait_ms : ANSWER_WAIT_MS);
	} else if (trip->status >= 0 || trip->status == -ENOENT || trip->status == -ETIMEDOUT) {
		trip_end(trip, trip->status >= 0, 0);
	} else {
		trip_fail(trip);
	}
}

static void look_work(struct task *task)
{
	struct scheduler *scheduler = CONTAINER_OF(task, struct scheduler, trips.task);
	int64_t began_us = clock_steady_us();

	scheduler->trips.answered = mail_list_answers(scheduler->options.volume);
	scheduler->trips.rest_ms = mail_rest_ms(began_us);
}

static void look_done(struct task *task)
{
	struct scheduler *scheduler = CONTAINER_OF(task, struct scheduler, trips.task);
	struct trips *trips = &scheduler->trips;
	bool some_wait = false;

	LIST_EACH (trip, &trips->all, struct trip, link) {
		if (trip->is_waiting && json_object_get(trips->answered, trip->id))
			trip_fetch(trip);
		some_wait |= trip->is_waiting;
	}
	json_decref(TAKE(trips->answered));
	trips->is_looking = false;
	if (trips->pause_ms < PAUSE_MAX_MS)
		trips->pause_ms += PAUSE_MIN_MS;
	if (some_wait)
		trips_watch(scheduler);
}

static void trips_look(void *data)
{
	struct scheduler *scheduler = data;

	scheduler->trips.is_looking = true;
	scheduler->trips.task = (struct task){ .work = look_work, .done = look_done };
	task_submit(scheduler->workers, NULL, &scheduler->trips.task);
}

static void trips_watch(struct scheduler *scheduler)
{
	struct trips *trips = &scheduler->trips;

	if (!trips->is_looking && !loop_timer_is_running(&trips->timer))
		loop_timer_start(&trips->timer, scheduler->options.loop, trips->pause_ms + trips->rest_ms,
				 trips_look, scheduler);
}

static void post_work(struct task *task)
{
	struct trip *trip = CONTAINER_OF(task, struct trip, task);

	trip->status = mail_post(trip->scheduler->options.volume, trip->holder->inbox, trip->text, trip->id,
				 &trip->fault);
}

static void post_done(struct task *task)
{
	struct trip *trip = CONTAINER_OF(task, struct trip, task);

	trip->scheduler->trips.pause_ms = PAUSE_MIN_MS;
	if (trip->status < 0)
		trip_fail(trip);
	else
		trip_await(trip, trip->wait_ms);
}

/* Over the network. After a failure the dialer refuses that node for a while, so the next trip is posted. */

static void trip_on_dialed(struct dial *dial, bool is_answered)
{
	struct trip *trip = CONTAINER_OF(dial, struct trip, dial);

	if (!is_answered)
		buffer_clear(&trip->answer);
	trip_end(trip, is_answered, 0);
}

static bool trip_dial(struct trip *trip)
{
	struct scheduler *scheduler = trip->scheduler;
	int64_t timeout_ms = scheduler->options.config->lease_timeout_ms;

	if (!trip->holder->address.url[0])
		return false;
	if (!scheduler->trips.dialer)
		scheduler->trips.dialer = dialer_new(scheduler);
	trip->dial = (struct dial){
		.holder = trip->holder,
		.text = trip->text,
		.answer = &trip->answer,
		.timeout_ms = trip->hold_ms + (timeout_ms < ANSWER_WAIT_MS ? timeout_ms : ANSWER_WAIT_MS),
		.done = trip_on_dialed,
	};
	return scheduler->trips.dialer && dial_start(scheduler->trips.dialer, &trip->dial);
}

/* A short first wait notices soon that the holder has died; longer ones give a slow one its chance. */
void trip_start(struct trip *trip, struct scheduler *scheduler, const struct holder *holder,
		const json_t *request)
{
	int64_t silent_ms = trip->silent_since_us ? (clock_steady_us() - trip->silent_since_us) / 1000 : 0;

	trip->scheduler = scheduler;
	trip->holder = holder;
	trip->text = json_dumps(request, JSON_COMPACT);
	trip->wait_ms = silent_ms < LONGEST_WAIT_MS ? FIRST_WAIT_MS + silent_ms : LONGEST_WAIT_MS;
	if (scheduler->trips.count++ == 0)
		list_init(&scheduler->trips.all);
	list_append(&scheduler->trips.all, &trip->link);
	if (holder->is_leaving) {
		trip->silent_since_us = 0; /* There is nobody to ask, so nobody is silent. */
		trip_end(trip, 0, NOBODY_MS);
	} else if (silent_ms > scheduler->options.config->lease_timeout_ms) {
		fault_say(&trip->fault, -EHOSTUNREACH,
			  "context \"%s\" is leased to node \"%s\", which does not answer",
			  json_string_value(json_object_get(request, "context")), holder->node);
		trip_end(trip,
			 fault_remedy(&trip->fault,
				      "try again: if that node is dead, the storage will free its lock"),
			 0);
	} else if (!trip->text) {
		fault_set(&trip->fault, -ENOMEM, "make the request");
		trip_fail(trip);
	} else if (!holder->inbox[0] || trip_is_unwanted(trip)) {
		trip_end(trip, 0, NOBODY_MS);
	} else if (!trip_dial(trip)) {
		trip_run(trip, post_work, post_done);
	}
}

void trips_stop(struct trips *trips)
{
	if (trips->count == 0)
		return;
	LIST_EACH (trip, &trips->all, struct trip, link) {
		if (trip_is_unwanted(trip) && trip->is_waiting)
			trip_set_timer(trip, 0, trip_on_overdue);
		else if (trip_is_unwanted(trip))
			dial_cancel(&trip->dial);
	}
}

void trips_clear(struct trips *trips)
{
	dialer_free(TAKE(trips->dialer));
}
