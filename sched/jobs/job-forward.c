#include <string.h>

#include "base/jsonx.h"
#include "sched/jobs/job.h"
#include "sched/ops/peer-dispatch.h"

/* A script is one word. */
static json_t *command_to_words(const struct receipt *receipt)
{
	AUTO(json_decref) json_t *words = json_array();
	size_t at = 0;

	do {
		if (json_array_append_new(words, jsonx_bytes(receipt->command + at)) < 0)
			return NULL;
		at += strlen(receipt->command + at) + 1;
	} while (at < receipt->command_size);
	return TAKE(words);
}

void job_forward(struct job *job, struct caller *caller)
{
	const struct receipt *receipt = job->receipt;

	relay_forget_caller(&job->relay);
	list_remove(&caller->link);
	caller->job = NULL;
	peer_forward(job->active->scheduler, &job->holder,
		     json_pack("{s:s, s:s, s:s, s:s*, s:o, s:b, s:I, s:b, s:b, s:o*}", "op",
			       job->was_pending ? "approve" : "submit", "context", receipt->context, "job",
			       receipt->id, "key", receipt->key, "words", command_to_words(receipt),
			       "is_argv", receipt->is_argv, "timeout_ms", (json_int_t)receipt->timeout_ms,
			       "has_own_timeout", job->has_own_timeout, "parallel", job->parallel, "approval",
			       json_deep_copy(receipt->approval)),
		     caller);
}

int job_submit_json(struct scheduler *scheduler, const json_t *json, struct caller *caller,
		    struct fault *fault)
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
	return job_submit(scheduler, &request, caller, fault);
}
