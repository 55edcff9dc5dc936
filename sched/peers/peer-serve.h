/*
 * The holder's side of a forwarded call (peer-message.h). It stands in for the caller, and keeps what the
 * operation says until the other node has taken it. If that node falls silent, the caller has left.
 */
#pragma once

#include "base/buffer.h"
#include "sched/core/caller.h"

struct peers;

/* Another node's request, however it came. Embed it, zeroed but for reply. */
struct peer_call {
	struct caller caller; /* for an answer that is one result or fault */
	struct buffer answer;
	/* Comes once. Unless is_whole, send nothing: the other node asks again. */
	void (*reply)(struct peer_call *call, bool is_whole);
};

void peer_call_start(struct peer_call *call, struct peers *peers, const json_t *request);

/* Once the node is stopping: other nodes get only a moment to fetch the ends of their calls. */
void peer_serve_stop(struct peers *peers);
