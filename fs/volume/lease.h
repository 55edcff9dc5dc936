/* The right to run a context's jobs and to open its receipts: a lock on the volume. */
#pragma once

#include "fs/volume/context.h"

struct lease {
	int fd;
	int64_t generation; /* above that of every earlier holder, and durable */
};

/* Does not wait. -EBUSY, naming the holder, if another node has it. */
int lease_take(struct context *context, const char *node, struct lease **ret, struct fault *fault);
void lease_release(struct lease *lease);
DEFINE_AUTO(lease, lease_release)
