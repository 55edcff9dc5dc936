#include "sched/ops/peer-dispatch.h"

#include <string.h>

#include "base/jsonx.h"
#include "sched/ops/grants.h"
#include "sched/ops/job-follow.h"
#include "sched/ops/job-query.h"
#include "sched/steps/submit.h"

static int submit_dispatch(struct jobs *jobs, const json_t *json, struct caller *caller, struct fault *fault)
{
	AUTO(buffer_clear) struct buffer command = { 0 };
	struct job_request request = {
		.context = json_string_value(json_object_get(json, "context")),
		.key = json_string_value(json_object_get(json, "key")),
		.id = json_string_value(json_object_get(json, "job")),
		.is_argv = json_is_true(json_object_get(json, "is_argv")),
		.timeout_ms = json_integer_value(json_object_get(json, "timeout_ms")),
		.timeout_is_default = !json_is_true(json_object_get(json, "has_own_timeout")),
		.parallel = json_is_true(json_object_get(json, "parallel")),
		.detach = true,
		.approval = json_object_get(json, "approval"),
	};

	if (jsonx_words_get(json_object_get(json, "words"), &command) < 0 || !request.id ||
	    request.timeout_ms <= 0)
		return fault_say(fault, -EPROTO, "another node's request makes no sense");
	if (request.approval)
		request.timeout_ms = 0;
	request.command = buffer_front(&command);
	request.command_size = request.is_argv ? buffer_size(&command) : strlen(request.command);
	return job_submit(jobs, &request, caller, fault);
}

static int list_dispatch(struct scheduler *scheduler, const json_t *message, struct caller *caller,
			 struct fault *fault)
{
	struct page_request page = {
		.cursor = json_integer_value(json_object_get(message, "cursor")),
		.limit = json_integer_value(json_object_get(message, "limit")) ?: -1,
		.with_output = json_is_true(json_object_get(message, "output")),
		.newest_first = json_is_true(json_object_get(message, "newest_first")),
	};

	return job_query_list(scheduler, peer_message_text(message, "context"), &page, caller, fault);
}

void peer_dispatch(struct peers *peers, const json_t *message, struct caller *caller)
{
	struct scheduler *scheduler = scheduler_of(peers->node);
	const char *op = peer_message_text(message, "op"), *context = peer_message_text(message, "context");
	json_int_t action = json_integer_value(json_object_get(message, "action"));
	const json_t *approval = json_object_get(message, "approval");
	struct fault fault;
	int r;

	if (strcmp(op, "list") == 0)
		r = list_dispatch(scheduler, message, caller, &fault);
	else if (strcmp(op, "find") == 0)
		r = job_query_find(scheduler, context, peer_message_text(message, "key"), caller, &fault);
	else if (strcmp(op, "read") == 0)
		r = job_follow_json(scheduler, message, caller, &fault);
	else if (strcmp(op, "ask") == 0 && action >= QUERY_SHOW && action <= QUERY_CANCEL)
		r = job_query_ask(scheduler, context, peer_message_text(message, "job"), action, caller,
				  &fault);
	else if (strcmp(op, "reject") == 0 && json_is_object(approval))
		r = job_query_reject(scheduler, context, peer_message_text(message, "job"), approval, caller,
				     &fault);
	else if (strcmp(op, "submit") == 0 || (strcmp(op, "approve") == 0 && json_is_object(approval)))
		r = submit_dispatch(&scheduler->jobs, message, caller, &fault);
	else if (strcmp(op, "sweep") == 0)
		r = grants_sweep(scheduler, context, peer_message_text(message, "grant"), caller, &fault);
	else if (strcmp(op, "want") == 0)
		r = handover_answer_want(&scheduler->contexts, context, message, caller, &fault);
	else
		r = fault_say(&fault, -ENOSYS, "node \"%s\" does not know the request \"%.32s\"",
			      scheduler->node.name, op);
	if (r < 0)
		caller_fail(caller, &fault);
}
