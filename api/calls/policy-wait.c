/* An operation that goes by the policy first waits for a look at its files, so it sees every earlier edit. */
#include <string.h>

#include "api/calls/operations.h"

#define STATUS_WAIT_MS 1000

struct deferred {
	struct look_wait wait;
	struct service *service;
	struct caller *caller;
	json_t *params;
	bool only_reports; /* so it goes on if the files don't answer */
	char name[];
};

static bool operation_needs_policy(const char *name)
{
	static const char *const prefixes[] = { "job.run",       "job.approve",     "file.",
						"policy.",       "mount.add",       "worktree.remove",
						"worktree.list", "history.diff",    "history.undo",
						"daemon.status", "context.overview" };

	for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
		if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	}
	return false;
}

static void deferred_on_detach(struct caller *caller)
{
	struct deferred *deferred = caller->operation;

	look_wait_stop(&deferred->wait);
}

static void deferred_end(struct look_wait *wait, const struct fault *fault)
{
	AUTO(free) struct deferred *deferred = CONTAINER_OF(wait, struct deferred, wait);

	caller_detach(deferred->caller);
	if (fault && !deferred->only_reports)
		caller_fail(deferred->caller, fault);
	else
		operation_dispatch(deferred->service, deferred->name, deferred->params, deferred->caller);
	json_decref(deferred->params);
}

static void deferred_on_cancel(struct caller *caller)
{
	struct deferred *deferred = caller->operation;
	struct fault fault;

	fault_say(&fault, -EINTR, "canceled before anything was done");
	deferred_end(&deferred->wait, &fault);
}

void operation_call(struct service *service, const char *name, const json_t *params, struct caller *caller)
{
	static const struct caller_handler handler = { .cancel = deferred_on_cancel,
						       .leave = deferred_on_cancel,
						       .detach = deferred_on_detach };
	size_t size = strlen(name) + 1;
	struct deferred *deferred;
	struct fault fault;

	if (!operation_needs_policy(name)) {
		operation_dispatch(service, name, params, caller);
		return;
	}
	deferred = calloc(1, sizeof(*deferred) + size);
	if (!deferred) {
		fault_set(&fault, -ENOMEM, "take the request");
		caller_fail(caller, &fault);
		return;
	}
	deferred->service = service;
	deferred->caller = caller;
	deferred->params = json_incref((json_t *)params);
	deferred->only_reports = strcmp(name, "daemon.status") == 0;
	memcpy(deferred->name, name, size);
	caller_attach(caller, &handler, deferred);
	look_await(&service->scheduler->node.policy_look, &deferred->wait,
		   deferred->only_reports ? STATUS_WAIT_MS : LOOK_WAIT_MS, deferred_end);
}
