#include "api/calls/call.h"

#include <string.h>

#include "sched/follow/read.h"
#include "sched/ops/contexts.h"
#include "sched/ops/job-query.h"
#include "sched/ops/ports.h"

#define CURSOR_DIGITS_MAX 18

int job_read_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	struct read_request request = {
		.context = params->context,
		.job = params->job,
		.offsets = { params->stdout_offset, params->stderr_offset },
		.state = params->state,
		.wait_ms = params->timeout_ms,
		.reader = params->reader,
	};

	return job_read(call->scheduler, &request, call->caller, fault);
}

int port_connect_call(const struct call *call, struct fault *fault)
{
	return ports_connect(call->scheduler, call->params->context, call->params->port, call->caller, fault);
}

int port_list_call(const struct call *call, struct fault *fault)
{
	return ports_list(call->scheduler, call->params->context, call->caller, fault);
}

int job_find_call(const struct call *call, struct fault *fault)
{
	return job_query_find(call->scheduler, call->params->context, call->params->key, call->caller, fault);
}

int job_list_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	const char *cursor = params->cursor ? params->cursor : "0";
	size_t digits = strspn(cursor, "0123456789");
	struct page_request request = {
		.cursor = strtoll(cursor, NULL, 10),
		.limit = params->limit,
		.with_output = params->output,
		.newest_first = params->newest_first,
	};

	if (digits == 0 || digits > CURSOR_DIGITS_MAX || cursor[digits])
		return fault_say(fault, -EINVAL, "the cursor is not one that a page of jobs gave");
	return job_query_list(call->scheduler, params->context, &request, call->caller, fault);
}

int context_list_call(const struct call *call, struct fault *fault)
{
	return contexts_list(call->scheduler, call->params->cursor, call->params->limit, call->caller, fault);
}
