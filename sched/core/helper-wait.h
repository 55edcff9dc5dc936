/* How long a thread waits for workfs-git or workfs-pack, and what it lets pass meanwhile. */
#pragma once

#include "base/program.h"
#include "sched/core/node.h"

/* Once someone is waiting for it to end, a helper may stand still for this long. */
#define HELPER_GRACE_US 2000000

/* For one call. Zero the rest. */
struct helper_wait {
	const struct node *node;
	const char *program;
	bool can_be_put_off; /* so a hurried task gives it up, as a daemon that stops does any call */
	int64_t hurried_us;
};

/* For every tick of the wait. Calls task_let_pass. -ETIMEDOUT: it is time to give up. */
int helper_wait_check(struct helper_wait *wait, const struct stall *stall, struct fault *fault);
