#include "sched/ops/peer-dispatch.h"

#include <string.h>

#include "base/frame.h"
#include "base/jsonx.h"
#include "sched/jobs/job.h"
#include "sched/ops/grants.h"
#include "sched/ops/job-follow.h"
#include "sched/ops/job-query.h"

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

static const char *request_text(const json_t *request, const char *key)
{
	const char *text = json_string_value(json_object_get(request, key));

	return text ? text : "";
}

static bool request_waits(const json_t *request)
{
	const json_t *action = json_object_get(request, "action");

	return action && job_query_action_waits(json_integer_value(action));
}

static void forward_fail_unanswered(const struct forward *forward, struct fault *fault)
{
	const char *job_id = request_text(forward->message, "job");

	if (strcmp(request_text(forward->message, "op"), "submit") == 0)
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
	struct scheduler *scheduler = request->scheduler;
	AUTO(json_decref) json_t *result = NULL;
	int r = request->status > 0 ? forward_read(&request->answer, caller, &result, &request->fault)
				    : request->status;

	caller->silent_since_us = request->silent_since_us;
	/* That node has let go. As when this one has, wait a moment for the next holder. */
	if (r == -EREMOTE) {
		buffer_clear(&request->answer);
		*request = (struct peer_request){ .done = forward_done };
		forward->holder.is_leaving = true;
		peer_request_start(request, scheduler, &forward->holder, forward->message);
		return;
	}
	if (result && (!request_waits(forward->message) || receipt_json_is_final(result))) {
		caller_reply(caller, TAKE(result));
	} else if (r < 0 && request->status > 0) {
		caller_fail(caller, &request->fault);
	} else if (r < 0 || caller->left || scheduler->stopping) {
		if (r == 0)
			fault_say(&request->fault, -ECONNABORTED, "the daemon was stopped");
		forward_fail_unanswered(forward, &request->fault);
	} else {
		forward_dispatch(scheduler, forward->message, caller);
	}
	forward_free(forward);
}

void peer_forward(struct scheduler *scheduler, const struct holder *holder, json_t *request,
		  struct caller *caller)
{
	struct forward *forward = request && !caller->is_remote ? calloc(1, sizeof(*forward)) : NULL;
	struct fault fault;

	if (!forward) {
		if (caller->is_remote)
			fault_say(&fault, -EREMOTE, "this node does not hold the lease");
		else
			fault_set(&fault, -ENOMEM, "ask node \"%s\"", holder->node);
		json_decref(request);
		caller_fail(caller, &fault);
		return;
	}
	forward->holder = *holder;
	forward->caller = caller;
	forward->message = request;
	forward->request.done = forward_done;
	forward->request.silent_since_us = caller->silent_since_us;
	if (request_waits(request) || json_object_get(request, "wait_ms"))
		forward->request.hold_ms = FORWARD_HOLD_MS;
	peer_request_start(&forward->request, scheduler, &forward->holder, request);
}

void forward_fail_stopped(struct caller *caller)
{
	struct fault fault;

	fault_say(&fault, caller->is_remote ? -EREMOTE : -ECONNABORTED, "the daemon was stopped");
	caller_fail(caller, &fault);
}

static int list_dispatch(struct scheduler *scheduler, const json_t *request, struct caller *caller,
			 struct fault *fault)
{
	struct page_request page = {
		.cursor = json_integer_value(json_object_get(request, "cursor")),
		.limit = json_integer_value(json_object_get(request, "limit")) ?: -1,
		.with_output = json_is_true(json_object_get(request, "output")),
		.newest_first = json_is_true(json_object_get(request, "newest_first")),
	};

	return job_query_list(scheduler, request_text(request, "context"), &page, caller, fault);
}

void forward_dispatch(struct scheduler *scheduler, const json_t *request, struct caller *caller)
{
	const char *op = request_text(request, "op"), *context = request_text(request, "context");
	json_int_t action = json_integer_value(json_object_get(request, "action"));
	const json_t *approval = json_object_get(request, "approval");
	struct fault fault;
	int r;

	if (strcmp(op, "list") == 0)
		r = list_dispatch(scheduler, request, caller, &fault);
	else if (strcmp(op, "find") == 0)
		r = job_query_find(scheduler, context, request_text(request, "key"), caller, &fault);
	else if (strcmp(op, "read") == 0)
		r = job_follow_json(scheduler, request, caller, &fault);
	else if (strcmp(op, "ask") == 0 && action >= QUERY_SHOW && action <= QUERY_CANCEL)
		r = job_query_ask(scheduler, context, request_text(request, "job"), action, caller, &fault);
	else if (strcmp(op, "reject") == 0 && json_is_object(approval))
		r = job_query_reject(scheduler, context, request_text(request, "job"), approval, caller,
				     &fault);
	else if (strcmp(op, "submit") == 0 || (strcmp(op, "approve") == 0 && json_is_object(approval)))
		r = job_submit_json(scheduler, request, caller, &fault);
	else if (strcmp(op, "sweep") == 0)
		r = grants_sweep(scheduler, context, request_text(request, "grant"), caller, &fault);
	else if (strcmp(op, "want") == 0)
		r = handover_answer_want(scheduler, context, request, caller, &fault);
	else
		r = fault_say(&fault, -ENOSYS, "node \"%s\" does not know the request \"%.32s\"",
			      scheduler->node, op);
	if (r < 0)
		caller_fail(caller, &fault);
}
