#include "sched/context/handover.h"

#include <string.h>

#include "base/clock.h"
#include "sched/context/volume-task.h"
#include "sched/peers/peer-forward.h"

#define TRY_LOCAL_MS 10
#define TRY_NETWORK_MS 50
#define ASK_AGAIN_US 1000000 /* which also shows that the holder still lives */

struct attempt {
	struct volume_task task;
	unsigned open_flags;
	int64_t rest_ms;
};

struct want {
	struct volume_task task;
	struct peer_request request;
	int64_t generation;
	bool if_idle;
	bool is_foreign; /* it is a call of another version */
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

void handover_fail(struct active_context *active, const struct fault *fault)
{
	active_context_hold(active);
	loop_timer_stop(&active->handover.timer);
	waits_resume(&active->handover.held_back, false, fault);
	waits_resume(&active->handover.waits, false, fault);
	active_context_release(active);
}

void handover_cancel(struct active_context *active, struct lease_wait *wait)
{
	list_remove(&wait->link);
	if (list_is_empty(&active->handover.waits))
		loop_timer_stop(&active->handover.timer);
}

/* Asking */

static void ask_done(struct peer_request *request)
{
	struct want *want = CONTAINER_OF(request, struct want, request);
	struct volume_task *task = &want->task;
	struct active_context *active = task->active;
	struct handover *handover = &active->handover;

	if (request->status > 0)
		request->status = peer_answer_read(&request->answer, &task->result, &request->fault);
	handover->is_asking = false;
	/* Whatever it says is out of date if we have had the lease since. */
	if (handover->asked_generation == task->holder.generation) {
		handover->silent_since_us = request->status < 0 ? 0 : request->silent_since_us;
		handover->asked_us = task->result ? clock_steady_us() : 0;
		if (request->status < 0 && request->status != -EREMOTE)
			waits_resume(&handover->waits, want->if_idle, &request->fault);
	}
	if (list_is_empty(&handover->waits))
		loop_timer_stop(&handover->timer);
	buffer_clear(&request->answer);
	volume_task_release(task);
}

static void handover_ask(struct active_context *active, const struct holder *holder)
{
	struct handover *handover = &active->handover;
	bool is_new = holder->generation != handover->asked_generation;
	AUTO(json_decref) json_t *message = NULL;
	struct fault fault;
	struct want *want;

	if (handover->is_asking || (!is_new && clock_steady_us() - handover->asked_us < ASK_AGAIN_US))
		return;
	want = volume_task_new_in_lane(sizeof(*want), active->contexts, NULL, active->id, &fault);
	if (!want)
		return;
	want->if_idle = true;
	LIST_EACH (wait, &handover->waits, struct lease_wait, link)
		want->if_idle &= wait->if_idle;
	message = peer_want_new(active->id, holder->generation, want->if_idle);
	want->request.silent_since_us = is_new ? 0 : handover->silent_since_us;
	want->task.holder = *holder;
	want->request.done = ask_done;
	handover->is_asking = true;
	handover->asked_generation = holder->generation;
	peer_request_start(&want->request, active->contexts->peers, &want->task.holder, message);
}

static int try_work(struct volume_task *task)
{
	struct attempt *attempt = CONTAINER_OF(task, struct attempt, task);
	int64_t began_us = clock_steady_us();
	int r = context_state_open(&task->active->state, attempt->open_flags | STATE_OPEN_LINGER,
				   &task->fault);

	attempt->rest_ms = mail_rest_ms(began_us);
	return r;
}

static void handover_try(void *data);

static void waits_drop_stale(struct list *waits, const struct holder *holder)
{
	struct fault fault;

	fault_say(&fault, -ECONNRESET, "the caller left");
	LIST_EACH (wait, waits, struct lease_wait, link) {
		if (wait->caller && wait->caller->left) {
			list_remove(&wait->link);
			wait->resume(wait, &fault);
		} else if (wait->generation && wait->generation != holder->generation &&
			   !holder->is_leaving) {
			list_remove(&wait->link);
			wait->resume(wait, NULL);
		}
	}
}

static void try_done(struct volume_task *task)
{
	struct active_context *active = task->active;
	struct handover *handover = &active->handover;
	const struct node *node = active->node;
	int64_t pause_ms = CONTAINER_OF(task, struct attempt, task)->rest_ms +
			   (node->volume->is_local ? TRY_LOCAL_MS : TRY_NETWORK_MS);

	handover->is_trying = false;
	if (task->status != -EREMOTE) {
		handover->asked_generation = 0;
		waits_resume(&handover->waits, false, task->status < 0 ? &task->fault : NULL);
		return;
	}
	waits_drop_stale(&handover->waits, &task->holder);
	if (list_is_empty(&handover->waits)) {
		handover->asked_generation = 0;
		return;
	}
	handover_ask(active, &task->holder);
	loop_timer_start(&handover->timer, node->loop, pause_ms, handover_try, active);
}

static void handover_try(void *data)
{
	struct active_context *active = data;
	struct handover *handover = &active->handover;
	struct attempt *attempt;
	struct fault fault;

	if (handover->is_trying || list_is_empty(&handover->waits))
		return;
	attempt = volume_task_new_in_lane(sizeof(*attempt), active->contexts, NULL, active->id, &fault);
	if (!attempt) {
		handover_fail(active, &fault);
		return;
	}
	LIST_EACH (wait, &handover->waits, struct lease_wait, link)
		attempt->open_flags |= wait->open_flags & STATE_OPEN_CREATE;
	handover->is_trying = true;
	volume_task_send(&attempt->task, try_work, try_done);
}

void handover_wait(struct active_context *active, struct lease_wait *wait)
{
	struct handover *handover = &active->handover;

	list_append(&handover->waits, &wait->link);
	if (!handover->is_trying && !loop_timer_is_running(&handover->timer))
		loop_timer_start(&handover->timer, active->node->loop, 0, handover_try, active);
}

/* Yielding */

static int yield_work(struct volume_task *task)
{
	context_state_yield(&task->active->state);
	return 0;
}

static void handover_yield(struct active_context *active)
{
	struct fault fault;
	struct volume_task *task =
		volume_task_new_in_lane(sizeof(*task), active->contexts, NULL, active->id, &fault);

	if (!task)
		return;
	/* The view goes too: its caches are out of date once another node has had the context. */
	active_context_end_view(active);
	volume_task_send(task, yield_work, NULL);
	fence_released(active);
	watches_wake(active, NULL);
}

static int unmark_work(struct volume_task *task)
{
	struct context_state *state = &task->active->state;

	if (state->lease)
		lease_mark_live(state->context, state->lease, false);
	return 0;
}

/* A job that comes after this is admitted behind it in the lane, and makes the mark again. */
static void handover_unmark(struct active_context *active)
{
	struct fault fault;
	struct volume_task *task =
		volume_task_new_in_lane(sizeof(*task), active->contexts, NULL, active->id, &fault);

	active->handover.is_marked = !task;
	if (task)
		volume_task_send(task, unmark_work, NULL);
}

static const struct lease_user *lasting_user(const struct active_context *active)
{
	LIST_EACH (user, &active->users, struct lease_user, link) {
		if (user->is_lasting)
			return user;
	}
	return NULL;
}

void handover_settle(struct active_context *active)
{
	struct handover *handover = &active->handover;

	if (handover->is_marked && !lease_user_find(&active->users, LEASE_JOB))
		handover_unmark(active);
	if (!handover->is_yielding)
		return;
	if (!(lease_user_find(&active->users, LEASE_MOUNT) || lasting_user(active)) ||
	    active->fence.is_down) {
		if (lease_user_find(&active->users, ~LEASE_MOUNT))
			return;
		handover_yield(active);
	}
	handover->is_yielding = false;
	LIST_EACH (wait, &handover->held_back, struct lease_wait, link) {
		list_remove(&wait->link);
		handover_wait(active, wait);
	}
}

static int want_work(struct volume_task *task)
{
	const struct want *want = CONTAINER_OF(task, struct want, task);
	struct context_state *state = &task->active->state;

	if (!state->lease || (!want->is_foreign && state->lease->generation != want->generation))
		return fault_say(&task->fault, -EREMOTE, "this node does not hold that lease");
	task->result = json_object();
	return 0;
}

/* One that is still being admitted may yet be refused, as every job of a reserved context is. */
static const char *stored_job_id(const struct active_context *active)
{
	LIST_EACH (user, &active->users, struct lease_user, link) {
		if (user->job_id)
			return user->job_id;
	}
	return NULL;
}

const char *handover_live_job(const struct active_contexts *contexts, const char *context)
{
	TABLE_EACH (active, &contexts->by_id, text_hash(context), struct active_context, by_id)
		if (strcmp(active->id, context) == 0)
			return stored_job_id(active);
	return NULL;
}

static int want_check(struct active_context *active, bool if_idle, struct fault *fault)
{
	const char *job_id = stored_job_id(active);
	const char *node = active->node->name;

	if (lease_user_find(&active->users, LEASE_MOUNT)) {
		fault_say(fault, -EBUSY, "context \"%s\" is leased to node \"%s\", which has it mounted",
			  active->id, node);
		return fault_remedy(fault, "use that node, or unmount it there");
	}
	if (lasting_user(active))
		job_id = lasting_user(active)->job_id;
	else if (!job_id || !if_idle)
		return 0;
	fault_say(fault, -EBUSY, "context \"%s\" is in use by job %s on node \"%s\"", active->id, job_id,
		  node);
	return fault_remedy(fault, "wait for it, or end it with: workfs job cancel %s %s", active->id,
			    job_id);
}

int handover_grant(struct active_context *active, bool if_idle, struct fault *fault)
{
	if (want_check(active, if_idle, fault) < 0)
		return fault->code;
	if (active->handover.is_yielding)
		return 0;
	LIST_EACH (user, &active->users, struct lease_user, link)
		user->came_before_want = true;
	active->handover.is_yielding = true;
	handover_settle(active);
	return 0;
}

static void want_done(struct volume_task *task)
{
	const struct want *want = CONTAINER_OF(task, struct want, task);

	if (task->status >= 0)
		task->status = handover_grant(task->active, want->if_idle, &task->fault);
	if (want->is_foreign && task->status >= 0)
		task->status = fault_say(&task->fault, -EREMOTE, "the lease is being handed over");
	else if (want->is_foreign && task->status == -EBUSY)
		task->status = forward_explain_foreign(task->node->name, &task->fault);
	volume_task_answer(task);
}

void handover_answer(struct active_contexts *contexts, const json_t *request, struct caller *caller)
{
	const char *context = json_string_value(json_object_get(request, "context")) ?: "";
	struct fault fault;
	struct want *want;

	if (contexts->node->stopping) {
		forward_fail_stopped(caller);
		return;
	}
	want = volume_task_new_in_lane(sizeof(*want), contexts, caller, context, &fault);
	if (!want) {
		caller_fail(caller, &fault);
		return;
	}
	want->is_foreign = strcmp(json_string_value(json_object_get(request, "op")) ?: "", "want") != 0;
	want->generation = json_integer_value(json_object_get(request, "generation"));
	want->if_idle = want->is_foreign || json_is_true(json_object_get(request, "if_idle"));
	volume_task_send(&want->task, want_work, want_done);
}
