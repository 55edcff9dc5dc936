#include "api/calls/call.h"

#include "sched/ops/history.h"

int history_list_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;

	return history_ask_list(call->scheduler, params->context, params->cursor, params->limit, call->caller,
				fault);
}

int history_clear_call(const struct call *call, struct fault *fault)
{
	return history_ask_clear(call->scheduler, call->params->context, call->caller, fault);
}

int history_diff_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	struct diff_request request = {
		.context = params->context,
		.step = params->step,
		.since = params->since,
		.worktree = params->worktree,
		.paths = params->paths,
		.is_summary = params->stat,
		.is_text_only = params->text_only,
		.max_bytes = params->max_bytes,
	};

	return history_ask_diff(call->scheduler, &request, call->caller, fault);
}
