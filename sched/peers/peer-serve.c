#include "sched/peers/peer-serve.h"

#include <string.h>

#include "base/frame.h"
#include "base/jsonx.h"
#include "sched/peers/peer-message.h"
#include "sched/peers/peers.h"
#include "sched/receipts/receipt.h"

#define SERVED_MAX 16384
#define GATHER_MS 2 /* a little output is usually followed by more, or by the result */
#define GATHER_BYTES ((size_t)64 * 1024)
#define STOPPING_WAIT_MS 2000

struct served {
	struct caller caller;
	struct peers *peers;
	struct list link;
	struct table_item by_id;
	char id[MAIL_NAME_SIZE];
	struct loop_timer step_timer, hold_timer, silence_timer;

	struct buffer stream;
	int64_t taken;          /* what came before that */
	struct peer_call *held; /* the newest message, until it is answered */
	bool is_full;

	struct buffer input;
	int64_t input_serial; /* of the last FORWARD_WANT_INPUT */
	bool wants_input, awaits_input, input_ended;

	bool is_finished;
	bool is_spoiled;   /* the stream has a gap */
	bool is_one_shot;  /* if the first answer is the whole stream, nothing need be remembered */
	bool is_forgotten; /* no message will come that needs it */
};

static struct served *served_of(struct caller *caller)
{
	return CONTAINER_OF(caller, struct served, caller);
}

static void call_answer(struct peer_call *call, const struct buffer *stream)
{
	int r = stream && buffer_size(stream) > 0
			? buffer_append(&call->answer, buffer_front(stream), buffer_size(stream))
			: frame_put(&call->answer, FORWARD_NOTHING, NULL, 0);

	call->reply(call, r >= 0);
}

static void served_answer(struct served *served)
{
	bool gives = !served->is_full && !served->caller.left && !served->is_spoiled;

	if (!served->held)
		return;
	loop_timer_stop(&served->hold_timer);
	served->is_forgotten |= served->is_one_shot && served->is_finished && gives;
	served->is_one_shot = false;
	call_answer(TAKE(served->held), gives ? &served->stream : NULL);
}

static void served_free(struct served *served)
{
	struct peers *peers = served->peers;

	served_answer(served);
	loop_timer_stop(&served->step_timer);
	loop_timer_stop(&served->silence_timer);
	list_remove(&served->link);
	table_remove(&peers->served_by_id, &served->by_id);
	if (peers->served_by_id.count == 0)
		table_clear(&peers->served_by_id);
	inbox_release(peers);
	buffer_clear(&served->stream);
	buffer_clear(&served->input);
	free(served);
}

static void served_step(void *data);

/* A caller's methods must not call the scheduler, so what follows from them runs from a timer. */
static void served_kick(struct served *served, int64_t delay_ms)
{
	if (delay_ms == 0 || !loop_timer_is_running(&served->step_timer))
		loop_timer_start(&served->step_timer, served->peers->node->loop, delay_ms, served_step,
				 served);
}

static void served_put(struct served *served, char type, const void *data, size_t size)
{
	if (!served->caller.left && frame_put(&served->stream, type, data, size) < 0)
		served->is_spoiled = true;
	served_kick(served, buffer_size(&served->stream) < GATHER_BYTES ? GATHER_MS : 0);
}

static void served_put_json(struct served *served, char type, const json_t *value)
{
	if (!served->caller.left && frame_put_json(&served->stream, type, value) < 0)
		served->is_spoiled = true;
	served_kick(served, GATHER_MS);
}

static void served_move_input(struct served *served)
{
	AUTO(buffer_clear) struct buffer input = served->input;

	served->input = (struct buffer){ 0 };
	if (buffer_size(&input) > 0 || served->input_ended) {
		served->wants_input = false;
		caller_input(&served->caller, buffer_front(&input), buffer_size(&input));
	} else if (!served->awaits_input) {
		served->awaits_input = true;
		served->input_serial++;
		served_put(served, FORWARD_WANT_INPUT, NULL, 0);
	}
}

static void served_step(void *data)
{
	struct served *served = data;

	if (served->wants_input && !served->is_finished && !served->caller.left)
		served_move_input(served);
	if (served->caller.left || (buffer_size(&served->stream) > 0 && !served->is_full))
		served_answer(served);
	if (served->is_finished &&
	    (served->is_forgotten || (served->caller.left && served->peers->node->stopping)))
		served_free(served);
}

static void served_leave(struct served *served)
{
	buffer_clear(&served->stream);
	if (!served->caller.left)
		caller_leave(&served->caller);
	served_kick(served, 0);
}

static void served_on_silence(void *data)
{
	struct served *served = data;

	served->is_forgotten = true;
	served_leave(served);
}

static void served_on_held(void *data)
{
	served_answer(data);
}

static void served_hurry(struct served *served)
{
	loop_timer_start(&served->silence_timer, served->peers->node->loop, STOPPING_WAIT_MS,
			 served_on_silence, served);
	served_kick(served, 0);
}

static void method_accepted(struct caller *caller, const char *job_id)
{
	served_put(served_of(caller), FORWARD_ACCEPTED, job_id, strlen(job_id));
}

static void method_output(struct caller *caller, int stream, const char *data, size_t size)
{
	served_put(served_of(caller), stream == STREAM_OUT ? FORWARD_STDOUT : FORWARD_STDERR, data, size);
}

static size_t method_backlog(struct caller *caller)
{
	return buffer_size(&served_of(caller)->stream);
}

static void method_want_input(struct caller *caller)
{
	served_of(caller)->wants_input = true;
	served_kick(served_of(caller), 0);
}

static void method_progress(struct caller *caller, const json_t *progress)
{
	served_put_json(served_of(caller), FORWARD_PROGRESS, progress);
}

static void method_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	AUTO(json_decref) json_t *error = fault ? jsonx_fault(fault) : NULL;
	struct served *served = served_of(caller);

	served->is_finished = true;
	served_put_json(served, fault ? FORWARD_FAULT : FORWARD_RESULT, fault ? error : result);
	served_kick(served, 0);
	if (served->peers->node->stopping)
		served_hurry(served);
}

static const struct caller_methods methods = {
	.accepted = method_accepted,
	.output = method_output,
	.backlog = method_backlog,
	.want_input = method_want_input,
	.progress = method_progress,
	.finish = method_finish,
};

static struct served *served_find(struct peers *peers, const char *id)
{
	TABLE_EACH (served, &peers->served_by_id, text_hash(id), struct served, by_id)
		if (strcmp(served->id, id) == 0)
			return served;
	return NULL;
}

/* A call that was left before its opening arrived is only remembered, so that the opening starts nothing. */
static struct served *served_open(struct peers *peers, const struct peer_message *message,
				  struct fault *fault)
{
	struct served *served = calloc(1, sizeof(*served));
	struct peer_opening opening = { 0 };

	if (!served) {
		fault_set(fault, -ENOMEM, "take another node's request");
		return NULL;
	}
	served->caller = (struct caller){ .methods = &methods, .is_remote = true };
	if (!message->left && peer_opening_read(message->opening, &served->caller, &opening) < 0) {
		fault_say(fault, -EPROTO, "another node's request makes no sense");
		free(served);
		return NULL;
	}
	served->peers = peers;
	served->is_finished = message->left;
	served->is_one_shot = opening.is_repeatable;
	memcpy(served->id, message->call, sizeof(served->id));
	list_append(&peers->served, &served->link);
	table_add(&peers->served_by_id, &served->by_id, text_hash(served->id));
	inbox_hold(peers);
	if (!message->left)
		peers->call(peers->service, opening.operation, opening.params, &served->caller);
	json_decref(opening.params);
	return served;
}

static struct served *served_obtain(struct peers *peers, const struct peer_message *message,
				    struct fault *fault)
{
	struct served *served = served_find(peers, message->call);
	const struct node *node = peers->node;

	if (served && !served->is_spoiled && (message->left || !served->caller.left) &&
	    message->taken <= served->taken + (int64_t)buffer_size(&served->stream)) {
		served->is_one_shot = false;
		return served;
	}
	if (served && message->left)
		return served;
	if (served || (!message->opening && !message->left))
		fault_say(fault, -ECONNRESET, "node \"%s\" no longer has the call", node->name);
	else if (node->stopping)
		fault_say(fault, -EREMOTE, "node \"%s\" is stopping", node->name);
	else if (peers->served_by_id.count >= SERVED_MAX)
		fault_say(fault, -EAGAIN, "node \"%s\" is already serving %d calls of other nodes",
			  node->name, SERVED_MAX);
	else
		return served_open(peers, message, fault);
	return NULL;
}

static void served_take(struct served *served, struct peer_message *message)
{
	bool has_drained = message->taken > served->taken;

	buffer_consume(&served->stream, message->taken - served->taken);
	served->taken = message->taken;
	served->is_full = message->is_full;
	if (served->awaits_input && message->input_serial == served->input_serial) {
		served->awaits_input = false;
		served->input = message->input;
		served->input_ended = message->input_ended;
		message->input = (struct buffer){ 0 };
	}
	if (has_drained)
		caller_drained(&served->caller);
	if (message->canceled && !served->caller.canceled)
		caller_cancel(&served->caller);
}

/* It takes the place of the message that is held. One that was overtaken has nothing new. */
static void served_hear(struct served *served, struct peer_message *message, struct peer_call *call)
{
	const struct node *node = served->peers->node;

	if (message->taken < served->taken) {
		call_answer(call, NULL);
		return;
	}
	if (served->held)
		call_answer(served->held, NULL);
	served->held = call;
	loop_timer_start(&served->hold_timer, node->loop, FORWARD_HOLD_MS, served_on_held, served);
	if (!node->stopping || !served->is_finished)
		loop_timer_start(&served->silence_timer, node->loop,
				 node->config->lease_timeout_ms + INT64_C(2) * FORWARD_HOLD_MS,
				 served_on_silence, served);
	served->is_forgotten = message->is_last;
	if (message->left)
		served_leave(served);
	else
		served_take(served, message);
	served_kick(served, 0);
}

static void peer_call_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	struct peer_call *call = CONTAINER_OF(caller, struct peer_call, caller);
	AUTO(json_decref) json_t *error = fault ? jsonx_fault(fault) : NULL;
	int r = frame_put_json(&call->answer, fault ? PEER_FAULT : PEER_RESULT, fault ? error : result);

	call->reply(call, r >= 0);
}

void peer_call_start(struct peer_call *call, struct peers *peers, const json_t *request)
{
	static const struct caller_methods whole_answer = { .finish = peer_call_finish };
	AUTO(peer_message_clear) struct peer_message message = { 0 };
	struct served *served = NULL;
	struct fault fault;

	call->caller = (struct caller){ .methods = &whole_answer, .is_remote = true };
	if (!peer_message_is_ours(request)) {
		peers->answer_want(peers, request, &call->caller);
		return;
	}
	if (peer_message_read(request, &message) < 0 || (message.opening && message.taken > 0))
		fault_say(&fault, -EPROTO, "another node's request makes no sense");
	else
		served = served_obtain(peers, &message, &fault);
	if (served)
		served_hear(served, &message, call);
	else
		caller_fail(&call->caller, &fault);
}

void peer_serve_stop(struct peers *peers)
{
	if (list_is_empty(&peers->served))
		loop_timer_stop(&peers->inbox.timer);
	LIST_EACH (served, &peers->served, struct served, link) {
		if (served->is_finished)
			served_hurry(served);
	}
}
