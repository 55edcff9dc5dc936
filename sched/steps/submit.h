/* Where a job's life begins. */
#pragma once

#include "sched/jobs/checkout.h"
#include "sched/jobs/queue.h"
#include "sched/jobs/undo.h"

struct job_request {
	const char *context; /* optional for a stateless job */
	const char *key;
	const char *session; /* sched/helpers/shell-session.h; optional */
	const char *id;      /* from an earlier try, which may have been accepted; optional */
	const char *command; /* as in struct receipt */
	size_t command_size;
	bool is_argv;
	int64_t timeout_ms; /* 0: the default */
	bool parallel, detach, with_stdin, stateless, stream;
	bool is_background;            /* it is then parallel and detached too */
	struct terminal_size terminal; /* zeros: none */

	const struct undo_options *undo; /* or NULL. The command then only names it. */
	struct job_checkout *checkout;   /* or NULL */

	/* approvals.h; optional. With an id it is for that pending job, and the request has no command. */
	const json_t *approval;
};

int job_submit(struct jobs *jobs, const struct job_request *request, struct caller *caller,
	       struct fault *fault);
