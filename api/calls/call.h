/* What an operation's function is given, and those that the table in operations.c takes from other files. */
#pragma once

#include "api/calls/access.h"
#include "api/calls/operations.h"
#include "api/calls/params.h"

/*
 * The parameters have been checked, and so have the principal's role and context. All of this is gone
 * when the function returns: with a fault, having done nothing, or with 0, and then it finishes the
 * caller, at once or later.
 */
struct call {
	struct service *service;
	struct scheduler *scheduler;
	struct caller *caller;
	const struct params *params;
	const char *name;
	int variant;
};

/* file-calls.c. The variant is an enum file_verb. */
int file_call(const struct call *call, struct fault *fault);

/* grant-calls.c */
int grant_add_call(const struct call *call, struct fault *fault);
int grant_list_call(const struct call *call, struct fault *fault);
int grant_revoke_call(const struct call *call, struct fault *fault);

/* history-calls.c */
int history_list_call(const struct call *call, struct fault *fault);
int history_clear_call(const struct call *call, struct fault *fault);
int history_diff_call(const struct call *call, struct fault *fault);

/* job-calls.c. With its variant, the first is for a stateless job that comes with its approval. */
int job_run_call(const struct call *call, struct fault *fault);
int job_decide_call(const struct call *call, struct fault *fault);
int job_ask_call(const struct call *call, struct fault *fault);
int job_attach_call(const struct call *call, struct fault *fault);
int job_input_call(const struct call *call, struct fault *fault);
int job_resize_call(const struct call *call, struct fault *fault);
int job_signal_call(const struct call *call, struct fault *fault);
int approval_list_call(const struct call *call, struct fault *fault);
int approval_revoke_call(const struct call *call, struct fault *fault);
int undo_call(const struct call *call, struct fault *fault);

/*
 * overview-call.c. {"path", "has_worktrees"}, and unless the principal is a viewer, "jobs":
 * {"timeout_seconds", "max_timeout_seconds", "max_background_seconds", "reaches_public", "hosts",
 * "blocked_hosts"}.
 */
int context_overview_call(const struct call *call, struct fault *fault);

/* profile-calls.c. The first makes the context if need be, and answers as profile_show_call does. */
int profile_set_call(const struct call *call, struct fault *fault);

/* {"context": its description, "profile", "held_elsewhere": another node was the last to take its lease} */
int profile_show_call(const struct call *call, struct fault *fault);

/* {ID: profile}, of those that the principal may see. */
int profile_list_call(const struct call *call, struct fault *fault);

/* query-calls.c */
int job_read_call(const struct call *call, struct fault *fault);
int port_connect_call(const struct call *call, struct fault *fault);
int port_list_call(const struct call *call, struct fault *fault);
int job_find_call(const struct call *call, struct fault *fault);
int job_list_call(const struct call *call, struct fault *fault);
int context_list_call(const struct call *call, struct fault *fault);

/* token-calls.c */
int token_create_call(const struct call *call, struct fault *fault);
int token_list_call(const struct call *call, struct fault *fault);
int token_revoke_call(const struct call *call, struct fault *fault);
