/* The operations on grants (grant.h). Each finishes its caller unless it returns a fault. */
#pragma once

#include "sched/jobs/grant.h"
#include "sched/ops/scheduler.h"

/* As in a grant. Each may be NULL. */
struct grant_request {
	const json_t *credentials, *endpoints, *files, *env;
};

/* Creates the context if need be. */
int grants_add(struct scheduler *scheduler, const char *context, const struct grant_request *request,
	       struct caller *caller, struct fault *fault);

/* Without a context, those of all. */
int grants_list(struct scheduler *scheduler, const char *context, struct caller *caller, struct fault *fault);

/* A grant as the operations give it. */
json_t *grant_describe(const char *context, const json_t *grant);

/* grants-revoke.c. It succeeds only once no job holds the grant, on any node. */
int grants_revoke(struct scheduler *scheduler, const char *context, const char *id, struct caller *caller,
		  struct fault *fault);
