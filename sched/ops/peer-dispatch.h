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

#include "fs/context/lease.h"
#include "sched/ops/scheduler.h"

#define FORWARD_HOLD_MS 2000 /* the longest that a node keeps another waiting for a job */

enum {
	FORWARD_STDOUT = 'O',
	FORWARD_STDERR = 'E',
	FORWARD_RESULT = 'R',
	FORWARD_FAULT = 'F',
};

/* Takes over request, and finishes the caller. Another node's caller is told to start over instead. */
void peer_forward(struct scheduler *scheduler, const struct holder *holder, json_t *request,
		  struct caller *caller);

/* Finishes a caller because this node is stopping. Another node's is told to start over. */
void forward_fail_stopped(struct caller *caller);

/* Runs a request here, and finishes the caller. */
void forward_dispatch(struct scheduler *scheduler, const json_t *request, struct caller *caller);

/* Gives an answer's output to the caller, if there is one, and returns its result or its fault. */
int forward_read(struct buffer *answer, struct caller *caller, json_t **ret, struct fault *fault);
