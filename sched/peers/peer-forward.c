#include "sched/peers/peer-forward.h"

#include <string.h>

#include "base/frame.h"
#include "base/jsonx.h"
#include "sched/receipts/receipt.h"

struct forward {
	struct peer_request request;
	struct holder holder;
	struct caller *caller;
	json_t *message;
};

int forward_read(struct buffer *answer, struct caller *caller, json_t **ret, struct fault *fault)
{
	struct frame frame;

	while (frame_take(answer, buffer_size(answer), &frame) > 0) {
		bool is_output = frame.type == FORWARD_STDOUT || frame.type == FORWARD_STDERR;
		AUTO(json_decref) json_t *value = is_output ? NULL : frame_json(&frame);

		if (is_output && caller) {
			caller->methods->output(caller,
						frame.type == FORWARD_STDOUT ? STREAM_OUT : STREAM_ERR,
						frame.data, frame.size);
		} else if (frame.type == FORWARD_FAULT) {
			return jsonx_fault_get(value, fault);
		} else if (frame.type == FORWARD_RESULT && value) {
			*ret = TAKE(value);
			return 0;
		}
	}
	return fault_say(fault, -EPROTO, "another node's answer makes no sense");
}

const char *peer_message_text(const json_t *message, const char *key)
{
	return json_string_value(json_object_get(message, key)) ?: "";
}

static bool message_waits(const json_t *message)
{
	const json_t *action = json_object_get(message, "action");

	return action && job_query_action_waits(json_integer_value(action));
}

static void forward_fail_unanswered(const struct forward *forward, struct fault *fault)
{
	const char *job_id = peer_message_text(forward->message, "job");

	if (strcmp(peer_message_text(forward->message, "op"), "submit") == 0)
		fault_wrap(fault, "job %s may or may not have been accepted", job_id);
	if (json_object_get(forward->message, "approval"))
		fault_wrap(fault, "the decision on job %s may or may not have been recorded", job_id);
	caller_fail(forward->caller, fault);
}

static void forward_free(struct forward *forward)
{
	buffer_clear(&forward->request.answer);
	json_decref(forward->message);
	free(forward);
}

static void forward_done(struct peer_request *request)
{
	struct forward *forward = CONTAINER_OF(request, struct forward, request);
	struct caller *caller = forward->caller;
	struct peers *peers = request->peers;
	AUTO(json_decref) json_t *result = NULL;
	int r = request->status > 0 ? forward_read(&request->answer, caller, &result, &request->fault)
				    : request->status;

	caller->silent_since_us = request->silent_since_us;
	/* That node has let go. As when this one has, wait a moment for the next holder. */
	if (r == -EREMOTE) {
		buffer_clear(&request->answer);
		*request = (struct peer_request){ .done = forward_done };
		forward->holder.is_leaving = true;
		peer_request_start(request, peers, &forward->holder, forward->message);
		return;
	}
	if (result && (!message_waits(forward->message) || receipt_json_is_final(result))) {
		caller_reply(caller, TAKE(result));
	} else if (r < 0 && request->status > 0) {
		caller_fail(caller, &request->fault);
	} else if (r < 0 || caller->left || peers->node->stopping) {
		if (r == 0)
			fault_say(&request->fault, -ECONNABORTED, "the daemon was stopped");
		forward_fail_unanswered(forward, &request->fault);
	} else {
		peers->serve(peers, forward->message, caller);
	}
	forward_free(forward);
}

void peer_forward(struct peers *peers, const struct holder *holder, json_t *message, struct caller *caller)
{
	struct forward *forward = message && !caller->is_remote ? calloc(1, sizeof(*forward)) : NULL;
	struct fault fault;

	if (!forward) {
		if (caller->is_remote)
			fault_say(&fault, -EREMOTE, "this node does not hold the lease");
		else
			fault_set(&fault, -ENOMEM, "ask node \"%s\"", holder->node);
		json_decref(message);
		caller_fail(caller, &fault);
		return;
	}
	forward->holder = *holder;
	forward->caller = caller;
	forward->message = message;
	forward->request.done = forward_done;
	forward->request.silent_since_us = caller->silent_since_us;
	if (message_waits(message) || json_object_get(message, "wait_ms"))
		forward->request.hold_ms = FORWARD_HOLD_MS;
	peer_request_start(&forward->request, peers, &forward->holder, message);
}

void forward_fail_stopped(struct caller *caller)
{
	struct fault fault;

	fault_say(&fault, caller->is_remote ? -EREMOTE : -ECONNABORTED, "the daemon was stopped");
	caller_fail(caller, &fault);
}
