#include "api/calls/call.h"

#include "sched/ops/grants.h"

int grant_add_call(const struct call *call, struct fault *fault)
{
	const struct params *params = call->params;
	struct grant_request request = { params->credentials, params->endpoints, params->files, params->env };

	return grants_add(call->scheduler, params->context, &request, call->caller, fault);
}

int grant_list_call(const struct call *call, struct fault *fault)
{
	const char *context = call->params->context;

	return grants_list(call->scheduler, context && context[0] ? context : NULL, call->caller, fault);
}

int grant_revoke_call(const struct call *call, struct fault *fault)
{
	return grants_revoke(call->scheduler, call->params->context, call->params->grant, call->caller,
			     fault);
}
