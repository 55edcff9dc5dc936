#include "sched/peers/peer-forward.h"

#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/frame.h"
#include "base/io.h"
#include "base/jsonx.h"
#include "sched/receipts/receipt.h"

#define BACKLOG_MAX ((size_t)256 * 1024)
#define GATHER_MS 2       /* a little input is usually followed by more, or by its end */
#define NEXT_HOLDER_MS 25 /* for the lease to pass */
#define STOPPING_WAIT_MS 500
#define LEAVING_WAIT_MS 5000

/* One message waits at the holder for output. A second can tell it news meanwhile. */
struct slot {
	struct peer_request request;
	struct forward *forward; /* NULL while it is free */
	int64_t taken, input_serial;
	bool opens, is_full;
};

struct forward {
	struct peers *peers;
	struct list link;
	struct holder holder;
	enum forward_kind kind;
	struct caller *caller; /* NULL once it has been finished, or has started over */
	char context[CONTEXT_ID_MAX + 1], job_id[JOB_ID_SIZE];
	struct loop_timer timer, stop_timer, leave_timer;

	struct peer_message message; /* what there is to say */
	struct slot slots[2];
	unsigned sent, strays; /* messages; and openings that may arrive, and have had no answer */
	bool has_news, is_heard, has_output;
	bool is_foreign; /* the holder knows no calls, so it is asked for the lease */
	bool starts_over;

	struct buffer input; /* read ahead */
	int64_t input_wanted, input_given;
	bool input_asked, input_ended;

	struct task look; /* for a sign that a silent holder lives */
	bool is_looking, holder_is_live;
};

static void forward_step(void *data);

/* A caller's events must not call its methods back, so what follows from them runs from a timer. */
static void forward_kick(struct forward *forward, int64_t delay_ms)
{
	if (!forward->starts_over && (delay_ms == 0 || !loop_timer_is_running(&forward->timer)))
		loop_timer_start(&forward->timer, forward->peers->node->loop, delay_ms, forward_step,
				 forward);
}

static unsigned forward_busy_slots(const struct forward *forward)
{
	return (forward->slots[0].forward != NULL) + (forward->slots[1].forward != NULL);
}

static bool forward_may_have_arrived(const struct forward *forward)
{
	return forward->is_heard || forward->strays > 0;
}

static bool forward_may_start_over(const struct forward *forward)
{
	return !forward_may_have_arrived(forward) ||
	       (forward->kind != FORWARD_CHANGE && forward->message.taken == 0 && !forward->message.canceled);
}

/* For an end that is not the operation's own. */
static void forward_give_up(struct forward *forward, struct fault *fault)
{
	const char *job_id = json_string_value(json_object_get(forward->caller->forwarding.origin, "job"));
	const json_t *decided = json_object_get(forward->caller->retry.params, "job");
	bool is_job = forward->kind == FORWARD_DETACHED_JOB || forward->kind == FORWARD_ATTACHED_JOB;
	bool is_unknown = forward_may_have_arrived(forward);

	if (forward->job_id[0]) {
		fault_wrap(fault, "the outcome of job %s is uncertain", forward->job_id);
		fault_remedy(fault, "see: workfs job show %s %s", forward->context, forward->job_id);
	} else if (is_unknown && is_job && decided) {
		fault_wrap(fault, "the decision on job %s may or may not have been recorded",
			   json_string_value(decided) ?: "?");
	} else if (is_unknown && is_job) {
		fault_wrap(fault, "job %s may or may not have been accepted", job_id);
	} else if (is_unknown && forward->kind == FORWARD_CHANGE) {
		fault_wrap(fault, "it is not known whether the change was made");
	}
	caller_fail(forward->caller, fault);
}

/* Starting over */

static void forward_start_over(struct forward *forward)
{
	struct caller *caller = forward->caller;
	struct fault fault;

	if (caller->canceled || forward->peers->node->stopping) {
		if (caller->canceled)
			fault_say(&fault, -EINTR, "canceled before node \"%s\" took it",
				  forward->holder.node);
		else
			fault_say(&fault, -ECONNABORTED, "the daemon was stopped");
		forward_give_up(forward, &fault);
		return;
	}
	caller->forwarding.strays = forward->strays + forward->is_heard;
	caller_detach(caller);
	caller->retry.run(caller);
}

static void forward_plan_start_over(struct forward *forward, int64_t delay_ms)
{
	loop_timer_start(&forward->timer, forward->peers->node->loop, delay_ms, forward_step, forward);
	forward->starts_over = true;
}

/* The holder did nothing with it. It may remember that, so the next try is another call. */
static void forward_on_turned_away(struct forward *forward, bool is_declined)
{
	struct caller_forwarding *forwarding = &forward->caller->forwarding;

	forward->is_heard = false;
	forwarding->call[0] = '\0';
	if (is_declined)
		forwarding->declined_generation = forward->holder.generation;
	forward_plan_start_over(forward, is_declined ? 0 : NEXT_HOLDER_MS);
}

/* Answers */

static void forward_on_end(struct forward *forward, const struct frame *frame)
{
	AUTO(json_decref) json_t *value = frame_json(frame);
	bool is_first = forward->message.taken == (int64_t)(FRAME_HEADER_SIZE + frame->size);
	struct fault fault;

	/* The holder has then forgotten it already. */
	forward->message.left = forward->sent == 1 && forward->kind != FORWARD_CHANGE && forward->strays == 0;
	if (frame->type == FORWARD_RESULT) {
		caller_reply(forward->caller, TAKE(value));
		return;
	}
	jsonx_fault_get(value, &fault);
	if (is_first && (fault.code == -EREMOTE || fault.code == FORWARD_DECLINED))
		forward_on_turned_away(forward, fault.code == FORWARD_DECLINED);
	else
		caller_fail(forward->caller, &fault);
}

static void forward_on_frame(struct forward *forward, const struct frame *frame)
{
	struct caller *caller = forward->caller;
	AUTO(json_decref) json_t *progress = frame->type == FORWARD_PROGRESS ? frame_json(frame) : NULL;

	forward->message.taken += (int64_t)(FRAME_HEADER_SIZE + frame->size);
	if (frame->type == FORWARD_STDOUT || frame->type == FORWARD_STDERR) {
		forward->has_output = true;
		caller->methods->output(caller, frame->type == FORWARD_STDOUT ? STREAM_OUT : STREAM_ERR,
					frame->data, frame->size);
	} else if (frame->type == FORWARD_ACCEPTED) {
		snprintf(forward->job_id, sizeof(forward->job_id), "%.*s", (int)frame->size, frame->data);
		caller->methods->accepted(caller, forward->job_id);
	} else if (frame->type == FORWARD_WANT_INPUT) {
		forward->input_wanted++;
	} else if (frame->type == FORWARD_RESULT || frame->type == FORWARD_FAULT) {
		forward_on_end(forward, frame);
	} else if (progress) {
		caller->methods->progress(caller, progress);
	}
}

/* A node of 0.1.0 knows no calls. A later one has already treated it as a request for an idle lease. */
static void forward_on_refusal(struct forward *forward, int code, struct fault *fault)
{
	bool is_foreign = code == -ENOSYS || code == FORWARD_FOREIGN;

	if (is_foreign && forward->kind == FORWARD_ATTACHED_JOB) {
		forward_on_turned_away(forward, true);
	} else if (code == -ENOSYS && !forward->is_foreign) {
		forward->is_foreign = true;
	} else if ((code >= 0 || code == -EREMOTE || code == -ECONNRESET) &&
		   forward_may_start_over(forward)) {
		forward_on_turned_away(forward, false);
	} else {
		if (code >= 0)
			fault_say(fault, -EPROTO, "another node's answer makes no sense");
		else if (forward->is_foreign && code == -EBUSY)
			forward_explain_foreign(forward->holder.node, fault);
		else if (code == -ECONNRESET)
			fault->code = -ECONNABORTED;
		forward_give_up(forward, fault);
	}
}

static void forward_on_answer(struct forward *forward, struct slot *slot)
{
	struct buffer *answer = &slot->request.answer;
	AUTO(json_decref) json_t *result = NULL;
	char type = buffer_front(answer)[0];
	struct frame frame;

	if (type == PEER_RESULT || type == PEER_FAULT || buffer_size(answer) == 0) {
		forward_on_refusal(forward, peer_answer_read(answer, &result, &slot->request.fault),
				   &slot->request.fault);
		return;
	}
	forward->is_heard = true;
	json_decref(TAKE(forward->message.opening));
	if (slot->input_serial == forward->message.input_serial) {
		forward->message.input_serial = 0;
		buffer_clear(&forward->message.input);
	}
	/* If the other slot's answer has brought some of this, the rest is asked for again. */
	if (type == FORWARD_NOTHING || slot->taken != forward->message.taken)
		return;
	while (forward->caller && !forward->starts_over &&
	       frame_take(answer, buffer_size(answer), &frame) > 0)
		forward_on_frame(forward, &frame);
	forward->has_news |= forward->caller && forward_busy_slots(forward) > 0;
}

static int64_t forward_silent_ms(const struct forward *forward)
{
	int64_t since_us = forward->caller->forwarding.silent_since_us;

	return since_us ? (clock_steady_us() - since_us) / 1000 : 0;
}

static void look_work(struct task *task)
{
	struct forward *forward = CONTAINER_OF(task, struct forward, look);
	struct holder holder;

	forward->holder_is_live = lease_find_live(forward->peers->node->volume, forward->context, &holder) &&
				  strcmp(holder.inbox, forward->holder.inbox) == 0;
}

/* One that has merely finished its jobs would have answered by now. */
static void look_done(struct task *task)
{
	struct forward *forward = CONTAINER_OF(task, struct forward, look);
	struct fault fault;

	forward->is_looking = false;
	forward_kick(forward, 0);
	if (!forward->caller || forward->holder_is_live || forward_silent_ms(forward) == 0)
		return;
	fault_say(&fault, -EHOSTUNREACH, "node \"%s\" has gone", forward->holder.node);
	forward_give_up(forward, &fault);
}

static void forward_on_silence(struct forward *forward)
{
	struct node *node = forward->peers->node;

	if (forward_may_start_over(forward)) {
		forward_plan_start_over(forward, 0);
		return;
	}
	if (forward->kind == FORWARD_CHANGE)
		json_decref(TAKE(forward->message.opening));
	forward->has_news = true;
	if (!forward->is_looking && forward_silent_ms(forward) > node->config->lease_timeout_ms / 5) {
		forward->is_looking = true;
		forward->look = (struct task){ .work = look_work, .done = look_done };
		task_submit(node->workers, NULL, &forward->look);
	}
}

static void slot_done(struct peer_request *request)
{
	struct slot *slot = CONTAINER_OF(request, struct slot, request);
	struct forward *forward = TAKE(slot->forward);

	forward->strays -= slot->opens && (request->status > 0 || !request->may_have_arrived);
	forward_kick(forward, 0);
	if (forward->caller && !forward->starts_over) {
		forward->caller->forwarding.silent_since_us = request->silent_since_us;
		if (request->status > 0)
			forward_on_answer(forward, slot);
		else if (request->status == 0)
			forward_on_silence(forward);
		else
			forward_give_up(forward, &request->fault);
	}
	buffer_clear(&request->answer);
}

/* Messages */

static void forward_send(struct forward *forward)
{
	struct slot *slot = &forward->slots[forward->slots[0].forward != NULL];
	const struct peer_message *message = &forward->message;
	AUTO(json_decref)
	json_t *json = forward->is_foreign ? peer_want_new(forward->context, forward->holder.generation, true)
					   : peer_message_to_json(message, forward->context);

	*slot = (struct slot){
		.request = { .done = slot_done, .hold_ms = message->left ? 0 : FORWARD_HOLD_MS },
		.forward = forward,
		.taken = message->taken,
		.input_serial = message->input_serial,
		.is_full = message->is_full,
		.opens = message->opening && !forward->is_foreign,
	};
	if (forward->caller)
		slot->request.silent_since_us = forward->caller->forwarding.silent_since_us;
	forward->sent++;
	forward->strays += slot->opens;
	forward->has_news = false;
	peer_request_start(&slot->request, forward->peers, &forward->holder, json);
}

/* Once the operation has wanted input, more is read ahead, since each message takes a round trip. */
static void forward_move_input(struct forward *forward)
{
	struct peer_message *message = &forward->message;

	if (forward->input_given < forward->input_wanted &&
	    (buffer_size(&forward->input) > 0 || forward->input_ended)) {
		buffer_clear(&message->input);
		message->input = forward->input;
		message->input_ended = forward->input_ended;
		message->input_serial = forward->input_given = forward->input_wanted;
		forward->input = (struct buffer){ 0 };
		forward->has_news = true;
	}
}

static bool forward_ask_input(struct forward *forward)
{
	if (forward->input_wanted == 0 || forward->input_asked || forward->input_ended ||
	    buffer_size(&forward->input) >= FORWARD_INPUT_MAX)
		return false;
	forward->input_asked = true;
	forward->caller->methods->want_input(forward->caller);
	return true;
}

/* The holder is told once that the call is over. If that is lost, it notices the silence. */
static void forward_wind_up(struct forward *forward)
{
	struct peer_message *message = &forward->message;

	if (!message->left && forward_busy_slots(forward) < COUNT_OF(forward->slots)) {
		peer_message_clear(message);
		message->input_serial = 0;
		message->left = true;
		message->is_last = forward->strays == 0;
		forward_send(forward);
	}
	if (forward_busy_slots(forward) > 0 || forward->is_looking)
		return;
	loop_timer_stop(&forward->timer);
	loop_timer_stop(&forward->stop_timer);
	loop_timer_stop(&forward->leave_timer);
	list_remove(&forward->link);
	peer_message_clear(message);
	buffer_clear(&forward->input);
	free(forward);
}

/* A stream's caller takes it that input has arrived once more is asked for, though it was only read ahead. */
static bool forward_owes_input(const struct forward *forward)
{
	if (forward->kind != FORWARD_QUERY || forward->input_wanted == 0)
		return false;
	return buffer_size(&forward->input) > 0 || forward->message.input_serial != 0 ||
	       (forward->input_given == forward->input_wanted && !forward->message.input_ended);
}

static void forward_leave(void *data)
{
	struct forward *forward = data;
	struct fault fault;

	fault_say(&fault, -ECONNRESET, "the caller left");
	if (forward->caller)
		caller_fail(forward->caller, &fault);
}

static void forward_step(void *data)
{
	struct forward *forward = data;
	struct caller *caller;
	bool is_full;

	if (forward->caller && forward->caller->left && !forward_owes_input(forward))
		forward_leave(forward);
	if (forward->starts_over && forward->caller)
		forward_start_over(forward);
	forward->starts_over = false;
	caller = forward->caller;
	if (!caller) {
		forward_wind_up(forward);
		return;
	}
	forward_move_input(forward);
	if (forward_ask_input(forward) && !forward->has_news) {
		forward_kick(forward, GATHER_MS);
		return;
	}
	is_full = forward->has_output && caller->methods->backlog(caller) >= BACKLOG_MAX;
	/* The holder goes by the message that it holds, which may have overtaken a newer one. */
	if (forward_busy_slots(forward) == 1)
		forward->has_news |= forward->slots[forward->slots[0].forward == NULL].is_full && !is_full;
	forward->message.is_full = is_full;
	if (forward_busy_slots(forward) < (forward->has_news ? COUNT_OF(forward->slots) : 1))
		forward_send(forward);
}

/* The caller's events */

static void on_input(struct caller *caller, const char *data, size_t size)
{
	struct forward *forward = caller->operation;
	struct fault fault;
	int r = forward->input_asked ? buffer_append(&forward->input, data, size) : -EPROTO;

	if (r < 0) {
		fault_set(&fault, r, "pass input on to node \"%s\"", forward->holder.node);
		forward_give_up(forward, &fault);
		return;
	}
	forward->input_asked = false;
	forward->input_ended = size == 0;
	forward_kick(forward, forward_ask_input(forward) ? GATHER_MS : 0);
}

static void on_drained(struct caller *caller)
{
	struct forward *forward = caller->operation;

	if (forward->message.is_full)
		forward_kick(forward, 0);
}

static void on_cancel(struct caller *caller)
{
	struct forward *forward = caller->operation;

	forward->has_news |= !forward->message.canceled;
	forward->message.canceled = true;
	forward_kick(forward, 0);
}

static void on_leave(struct caller *caller)
{
	struct forward *forward = caller->operation;

	if (!forward_owes_input(forward))
		forward_leave(forward);
	else if (!loop_timer_is_running(&forward->leave_timer))
		loop_timer_start(&forward->leave_timer, forward->peers->node->loop, LEAVING_WAIT_MS,
				 forward_leave, forward);
}

/* A call that starts over after silence keeps its id, and so must not be left. */
static void on_detach(struct caller *caller)
{
	struct forward *forward = caller->operation;
	bool is_silent = caller->forwarding.silent_since_us != 0;
	bool goes_on = forward->starts_over && caller->forwarding.call[0] && !caller->left;

	forward->message.left |= goes_on || (is_silent && !caller->left) || forward->is_foreign ||
				 (!forward_may_have_arrived(forward) && forward->message.taken == 0);
	forward->caller = NULL;
	forward_kick(forward, 0);
}

static void forward_on_stop(void *data)
{
	struct forward *forward = data;
	struct fault fault;

	fault_say(&fault, -ECONNABORTED, "the daemon was stopped");
	if (forward->caller)
		forward_give_up(forward, &fault);
	for (size_t i = 0; i < COUNT_OF(forward->slots); i++) {
		if (forward->slots[i].forward)
			peer_request_cut(&forward->slots[i].request);
	}
	loop_timer_start(&forward->stop_timer, forward->peers->node->loop, STOPPING_WAIT_MS, forward_on_stop,
			 forward);
}

void peer_forward_stop(struct peers *peers)
{
	LIST_EACH (forward, &peers->forwards, struct forward, link) {
		if (!loop_timer_is_running(&forward->stop_timer))
			loop_timer_start(&forward->stop_timer, peers->node->loop, STOPPING_WAIT_MS,
					 forward_on_stop, forward);
	}
}

/* What must be the same each time that the caller's operation is tried. */
static int forwarding_prepare(struct caller_forwarding *forwarding, const struct node *node)
{
	char job_id[JOB_ID_SIZE], now[CLOCK_TEXT_SIZE];

	if (!forwarding->origin && io_random_hex(job_id, sizeof(job_id)) >= 0)
		forwarding->origin =
			json_pack("{s:s, s:o, s:s}", "job", job_id, "node", jsonx_string(node->name), "at",
				  clock_format(clock_wall_us(), now));
	if (!forwarding->origin)
		return -ENOMEM;
	return forwarding->call[0] ? 0 : io_random_hex(forwarding->call, sizeof(forwarding->call));
}

void peer_forward(struct peers *peers, const struct holder *holder, enum forward_kind kind,
		  struct caller *caller)
{
	static const struct caller_handler handler = { on_input, on_drained, on_cancel, on_leave, on_detach };
	AUTO(free) struct forward *forward = caller->is_remote ? NULL : calloc(1, sizeof(*forward));
	struct fault fault;

	if (forward && !caller->left && forwarding_prepare(&caller->forwarding, peers->node) >= 0)
		forward->message.opening = peer_opening_new(caller, kind != FORWARD_CHANGE);
	if (!forward || !forward->message.opening) {
		if (caller->is_remote)
			fault_say(&fault, -EREMOTE, "this node does not hold the lease");
		else
			fault_set(&fault, caller->left ? -ECONNRESET : -ENOMEM, "ask node \"%s\"",
				  holder->node);
		caller_fail(caller, &fault);
		return;
	}
	forward->peers = peers;
	forward->holder = *holder;
	forward->kind = kind;
	forward->strays = caller->forwarding.strays;
	forward->message.canceled = caller->canceled;
	memcpy(forward->message.call, caller->forwarding.call, sizeof(forward->message.call));
	memcpy(forward->context, caller->retry.context, sizeof(forward->context));
	caller_attach(caller, &handler, forward);
	forward->caller = caller;
	list_append(&peers->forwards, &forward->link);
	if (peers->node->stopping)
		peer_forward_stop(peers);
	forward_send(TAKE(forward));
}

void forward_fail_stopped(struct caller *caller)
{
	struct fault fault;

	fault_say(&fault, caller->is_remote ? -EREMOTE : -ECONNABORTED, "the daemon was stopped");
	caller_fail(caller, &fault);
}
