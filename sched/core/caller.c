#include "sched/core/caller.h"

/* Another node may pack the context again between its unpacking and the retry, but not again and again. */
#define RETRIES_MAX 3

void caller_detach(struct caller *caller)
{
	const struct caller_handler *handler = TAKE(caller->handler);

	if (handler && handler->detach)
		handler->detach(caller);
	list_remove(&caller->link);
	caller->operation = NULL;
}

void caller_attach(struct caller *caller, const struct caller_handler *handler, void *operation)
{
	caller_detach(caller);
	caller->handler = handler;
	caller->operation = operation;
}

void caller_clear(struct caller *caller)
{
	caller_detach(caller);
	json_decref(caller->retry.params);
	caller->retry = (struct caller_retry){ 0 };
	json_decref(caller->forwarding.origin);
	caller->forwarding = (struct caller_forwarding){ 0 };
}

static void caller_finish(struct caller *caller, const json_t *result, const struct fault *fault)
{
	caller_clear(caller);
	caller->methods->finish(caller, result, fault);
}

void caller_fail(struct caller *caller, const struct fault *fault)
{
	struct fault failure;

	if (fault->code != CONTEXT_PACKED || !caller->retry.unpack || caller->retry.count++ == RETRIES_MAX) {
		caller_finish(caller, NULL, fault);
		return;
	}
	caller_detach(caller);
	if (caller->retry.unpack(caller, &failure) < 0)
		caller_finish(caller, NULL, &failure);
}

void caller_reply(struct caller *caller, json_t *result)
{
	struct fault fault;

	if (!result) {
		fault_set(&fault, -ENOMEM, "make the reply");
		caller_fail(caller, &fault);
		return;
	}
	caller_finish(caller, result, NULL);
	json_decref(result);
}

void caller_input(struct caller *caller, const char *data, size_t size)
{
	if (caller->handler && caller->handler->input)
		caller->handler->input(caller, data, size);
}

void caller_drained(struct caller *caller)
{
	if (caller->handler && caller->handler->drained)
		caller->handler->drained(caller);
}

void caller_cancel(struct caller *caller)
{
	caller->canceled = true;
	if (caller->handler && caller->handler->cancel)
		caller->handler->cancel(caller);
}

void caller_leave(struct caller *caller)
{
	caller->left = true;
	if (caller->handler && caller->handler->leave)
		caller->handler->leave(caller);
}
