/* Serves other nodes' requests (forward.h). It looks for them only while this node has an active context. */
#pragma once

#include <jansson.h>

#include "fs/volume/mail.h"
#include "sched/jobs/worker.h"

struct scheduler;

/* Embed it, zeroed. Workers may read name. */
struct inbox {
	char name[MAIL_NAME_SIZE];
	struct loop_timer timer;
	struct task task;
	json_t *requests;
	int64_t last_request_us, rest_ms;
	bool is_looking, has_complained;
};

/* Call whenever a context becomes active. */
void inbox_wake(struct scheduler *scheduler);
