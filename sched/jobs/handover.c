#include "sched/jobs/handover.h"

#include "base/clock.h"
#include "base/jsonx.h"
#include "sched/jobs/errand.h"
#include "sched/jobs/forward.h"
#include "sched/jobs/job.h"
#include "sched/jobs/worktrees.h"

#define TRY_LOCAL_MS 10
#define TRY_NETWORK_MS 50
#define ASK_AGAIN_US 1000000 /* which also shows that the holder still lives */

struct attempt {
	struct errand errand;
	unsigned open_flags;
	int64_t rest_ms;
};

struct want {
	struct errand errand;
	struct trip trip;
	int64_t generation;
	bool if_idle;
};

/* Resuming one may add another, which is for the next round. */
static void waits_resume(struct list *waits, bool only_if_idle, const struct fault *fault)
{
	struct list due;

	list_init(&due);
	LIST_EACH (wait, waits, struct lease_wait, link) {
		if (wait->if_idle || !only_if_idle) {
			list_remove(&wait->link);
			list_append(&due, &wait->link);
		}
	}
	for (struct lease_wait *wait; (wait = LIST_FRONT(&due, struct lease_wait, link));) {
		list_remove(&wait->link);
		wait->resume(wait, fault);
	}
}

void handover_fail(struct seat *seat, const struct fault *fault)
{
	seat_hold(seat);
	loop_timer_stop(&seat->handover.timer);
	waits_resume(&seat->handover.held_back, false, fault);
	waits_resume(&seat->handover.waits, false, fault);
	seat_release(seat);
}

void handover_cancel(struct seat *seat, struct lease_wait *wait)
{
	list_remove(&wait->link);
	if (list_is_empty(&seat->handover.waits))
		loop_timer_stop(&seat->handover.timer);
}

/* Asking */

static void ask_done(struct trip *trip)
{
	struct want *want = CONTAINER_OF(trip, struct want, trip);
	struct errand *errand = &want->errand;
	struct seat *seat = errand->seat;
	struct handover *handover = &seat->handover;

	if (trip->status > 0)
		trip->status = forward_read(&trip->answer, NULL, &errand->result, &trip->fault);
	handover->is_asking = false;
	/* Whatever it says is out of date if we have had the lease since. */
	if (handover->asked_generation == errand->holder.generation) {
		handover->silent_since_us = trip->status < 0 ? 0 : trip->silent_since_us;
		handover->asked_us = errand->result ? clock_steady_us() : 0;
		if (trip->status < 0 && trip->status != -EREMOTE)
			waits_resume(&handover->waits, want->if_idle, &trip->fault);
	}
	if (list_is_empty(&handover->waits))
		loop_timer_stop(&handover->timer);
	buffer_clear(&trip->answer);
	errand_release(errand);
}

static void handover_ask(struct seat *seat, const struct holder *holder)
{
	struct handover *handover = &seat->handover;
	bool is_new = holder->generation != handover->asked_generation;
	AUTO(json_decref) json_t *request = NULL;
	struct fault fault;
	struct want *want;

	if (handover->is_asking || (!is_new && clock_steady_us() - handover->asked_us < ASK_AGAIN_US))
		return;
	want = errand_new_seated(sizeof(*want), seat->scheduler, NULL, seat->id, &fault);
	if (!want)
		return;
	want->if_idle = true;
	LIST_EACH (wait, &handover->waits, struct lease_wait, link)
		want->if_idle &= wait->if_idle;
	request = json_pack("{s:s, s:s, s:I, s:b}", "op", "want", "context", seat->id, "generation",
			    (json_int_t)holder->generation, "if_idle", want->if_idle);
	want->trip.silent_since_us = is_new ? 0 : handover->silent_since_us;
	want->errand.holder = *holder;
	want->trip.done = ask_done;
	handover->is_asking = true;
	handover->asked_generation = holder->generation;
	trip_start(&want->trip, seat->scheduler, &want->errand.holder, request);
}

static int try_work(struct errand *errand)
{
	struct attempt *attempt = CONTAINER_OF(errand, struct attempt, errand);
	int64_t began_us = clock_steady_us();
	int r = records_open(&errand->seat->records, attempt->open_flags | RECORDS_LINGER, &errand->fault);

	attempt->rest_ms = mail_rest_ms(began_us);
	return r;
}

static void handover_try(void *data);

static void waits_drop_left(struct list *waits)
{
	struct fault fault;

	fault_say(&fault, -ECONNRESET, "the caller left");
	LIST_EACH (wait, waits, struct lease_wait, link) {
		if (wait->caller && wait->caller->left) {
			list_remove(&wait->link);
			wait->resume(wait, &fault);
		}
	}
}

static void try_done(struct errand *errand)
{
	struct seat *seat = errand->seat;
	struct handover *handover = &seat->handover;
	const struct scheduler_options *node = &seat->scheduler->options;
	int64_t pause_ms = CONTAINER_OF(errand, struct attempt, errand)->rest_ms +
			   (node->volume->is_local ? TRY_LOCAL_MS : TRY_NETWORK_MS);

	handover->is_trying = false;
	if (errand->status != -EREMOTE) {
		handover->asked_generation = 0;
		waits_resume(&handover->waits, false, errand->status < 0 ? &errand->fault : NULL);
		return;
	}
	waits_drop_left(&handover->waits);
	if (list_is_empty(&handover->waits)) {
		handover->asked_generation = 0;
		return;
	}
	handover_ask(seat, &errand->holder);
	loop_timer_start(&handover->timer, node->loop, pause_ms, handover_try, seat);
}

static void handover_try(void *data)
{
	struct seat *seat = data;
	struct handover *handover = &seat->handover;
	struct attempt *attempt;
	struct fault fault;

	if (handover->is_trying || list_is_empty(&handover->waits))
		return;
	attempt = errand_new_seated(sizeof(*attempt), seat->scheduler, NULL, seat->id, &fault);
	if (!attempt) {
		handover_fail(seat, &fault);
		return;
	}
	LIST_EACH (wait, &handover->waits, struct lease_wait, link)
		attempt->open_flags |= wait->open_flags & RECORDS_CREATE;
	handover->is_trying = true;
	errand_send(&attempt->errand, try_work, try_done);
}

void handover_wait(struct seat *seat, struct lease_wait *wait)
{
	struct handover *handover = &seat->handover;

	list_append(&handover->waits, &wait->link);
	if (!handover->is_trying && !loop_timer_is_running(&handover->timer))
		loop_timer_start(&handover->timer, seat->scheduler->options.loop, 0, handover_try, seat);
}

/* Yielding */

static int yield_work(struct errand *errand)
{
	records_yield(&errand->seat->records);
	return 0;
}

static void handover_yield(struct seat *seat)
{
	struct fault fault;
	struct errand *errand = errand_new_seated(sizeof(*errand), seat->scheduler, NULL, seat->id, &fault);

	if (!errand)
		return;
	/* The view goes too: its caches are out of date once another node has had the context. */
	seat_end_view(seat);
	errand_send(errand, yield_work, NULL);
	fence_released(seat);
	watches_wake(seat, NULL);
}

void handover_settle(struct seat *seat)
{
	struct handover *handover = &seat->handover;

	if (!handover->is_yielding)
		return;
	if (handover->pins == 0 || seat->fence.is_down) {
		if (seat_accepted_job(seat) || handover->writes > 0 || worktrees_hold_lease(seat))
			return;
		handover_yield(seat);
	}
	handover->is_yielding = false;
	LIST_EACH (wait, &handover->held_back, struct lease_wait, link) {
		list_remove(&wait->link);
		handover_wait(seat, wait);
	}
}

static int want_work(struct errand *errand)
{
	struct records *records = &errand->seat->records;

	if (!records->lease ||
	    records->lease->generation != CONTAINER_OF(errand, struct want, errand)->generation)
		return fault_say(&errand->fault, -EREMOTE, "this node does not hold that lease");
	errand->result = json_object();
	return 0;
}

/* One that is still being admitted may yet be refused, as every job of a reserved context is. */
static const struct job *seat_stored_job(struct seat *seat)
{
	LIST_EACH (job, &seat->jobs, struct job, link) {
		if (job->phase > PHASE_ADMITTING)
			return job;
	}
	return NULL;
}

static int want_check(struct seat *seat, bool if_idle, struct fault *fault)
{
	const struct job *job = seat_stored_job(seat);
	const char *node = seat->scheduler->node;

	if (seat->handover.pins > 0) {
		fault_say(fault, -EBUSY, "context \"%s\" is leased to node \"%s\", which has it mounted",
			  seat->id, node);
		return fault_remedy(fault, "use that node, or unmount it there");
	}
	if (!job || !if_idle)
		return 0;
	fault_say(fault, -EBUSY, "context \"%s\" is in use by job %s on node \"%s\"", seat->id, job->id,
		  node);
	return fault_remedy(fault, "wait for it, or end it with: workfs job cancel %s %s", seat->id, job->id);
}

static void want_done(struct errand *errand)
{
	struct seat *seat = errand->seat;

	if (errand->status >= 0)
		errand->status =
			want_check(seat, CONTAINER_OF(errand, struct want, errand)->if_idle, &errand->fault);
	if (errand->status >= 0 && !seat->handover.is_yielding) {
		LIST_EACH (job, &seat->jobs, struct job, link)
			job->came_before_want = job->phase != PHASE_WAITING;
		seat->handover.is_yielding = true;
		handover_settle(seat);
	}
	errand_answer(errand);
}

int handover_answer_want(struct scheduler *scheduler, const char *context, const json_t *request,
			 struct caller *caller, struct fault *fault)
{
	struct want *want = errand_new_seated(sizeof(*want), scheduler, caller, context, fault);

	if (!want)
		return fault->code;
	want->generation = json_integer_value(json_object_get(request, "generation"));
	want->if_idle = json_is_true(json_object_get(request, "if_idle"));
	errand_send(&want->errand, want_work, want_done);
	return 0;
}
