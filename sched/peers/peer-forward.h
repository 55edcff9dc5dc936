/*
 * Operations that one node has another carry out, because that one holds the context's lease. Each can be
 * repeated, so a node that gets no answer simply starts over, and finds whoever holds the lease by then.
 * peer-request.h carries them.
 *
 *     {"op": "list", "context", "cursor", "limit", "output", "newest_first"}
 *     {"op": "find", "context", "key"}
 *     {"op": "read", "context", "job", "stdout_offset", "stderr_offset", "state", "wait_ms"}
 *     {"op": "ask", "context", "job", "action"}      a wait ends after FORWARD_HOLD_MS, and is repeated
 *     {"op": "reject", "context", "job", "approval"}
 *     {"op": "approve", "context", "job", "approval", ...}   as "submit", for a pending job
 *     {"op": "submit", "context", "job", ...}        a detached job, whose id the asker has drawn
 *     {"op": "sweep", "context", "grant"}            see grants.h
 *     {"op": "want", "context", "generation", "if_idle"}   see handover.h
 *
 * An answer is frames (base/frame.h): output, and then a result or a fault.
 */
#pragma once

#include "sched/peers/peers.h"

#define FORWARD_HOLD_MS 2000 /* the longest that a node keeps another waiting for a job */

enum {
	FORWARD_STDOUT = 'O',
	FORWARD_STDERR = 'E',
	FORWARD_RESULT = 'R',
	FORWARD_FAULT = 'F',
};

/* The "action" of "ask". */
enum job_query_action {
	QUERY_SHOW,
	QUERY_LOGS,
	QUERY_WAIT,
	QUERY_CANCEL, /* and wait; a job that has ended stays as it is */
};

static inline bool job_query_action_waits(json_int_t action)
{
	return action == QUERY_WAIT || action == QUERY_CANCEL;
}

/* A member that should be a string, or "". */
const char *peer_message_text(const json_t *message, const char *key);

/* Takes over message, and finishes the caller. Another node's caller is told to start over instead. */
void peer_forward(struct peers *peers, const struct holder *holder, json_t *message, struct caller *caller);

/* Finishes a caller because this node is stopping. Another node's is told to start over. */
void forward_fail_stopped(struct caller *caller);

/* Gives an answer's output to the caller, if there is one, and returns its result or its fault. */
int forward_read(struct buffer *answer, struct caller *caller, json_t **ret, struct fault *fault);
