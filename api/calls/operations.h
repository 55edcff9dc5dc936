/* Everything that workfs can be asked to do, each written once. Adapters only translate. */
#pragma once

#include "sched/ops/scheduler.h"

/* What operations act on. */
struct service {
	struct scheduler *scheduler;
	struct tokens *tokens;
	struct nodes *nodes;  /* NULL unless other nodes can reach it over the network */
	const char *http_url; /* such as "http://127.0.0.1:8080"; NULL if it does not listen */
	size_t file_searches; /* file-calls.c */
	/* Stops the daemon, and finishes the caller when nothing of it is left. */
	void (*stop)(struct service *service, struct caller *caller, bool keeps_mounts);
	void (*reload)(struct service *service, struct caller *caller);
};

/* Refuses what the caller's principal may not do (access.h). Finishes the caller, at once or later. */
void operation_call(struct service *service, const char *name, const json_t *params, struct caller *caller);

/* For operation_call, once the policy is up to date. */
void operation_dispatch(struct service *service, const char *name, const json_t *params,
			struct caller *caller);
