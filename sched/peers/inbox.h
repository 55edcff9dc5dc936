/* Takes other nodes' requests from the volume's mail. It looks for them only while something holds it. */
#pragma once

#include <jansson.h>

#include "fs/context/lease.h"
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

/* Each active context holds it, and so does each call that is being served. */
void inbox_hold(struct peers *peers);
void inbox_release(struct peers *peers);
