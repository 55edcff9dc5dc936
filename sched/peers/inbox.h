/* Serves other nodes' requests (peer-forward.h). It looks for them only while this node has an active
 * context. */
#pragma once

#include <jansson.h>

#include "fs/context/lease.h"
#include "sched/core/caller.h"
#include "sched/core/worker.h"

struct peers;

struct inbox {
	size_t holds;
	struct loop_timer timer;
	struct task task;
	json_t *requests;
	int64_t last_request_us, rest_ms;
	bool is_looking, has_complained;
};

/* Another node's request, however it came. Embed it, zeroed but for reply. */
struct peer_call {
	struct caller caller;
	struct buffer answer;
	/* Comes once, within a caller's method. Unless is_whole, send nothing: the other node asks again. */
	void (*reply)(struct peer_call *call, bool is_whole);
	bool is_spoiled;
};

void peer_call_start(struct peer_call *call, struct peers *peers, const json_t *request);

/* Each active context holds it. */
void inbox_hold(struct peers *peers);
void inbox_release(struct peers *peers);
