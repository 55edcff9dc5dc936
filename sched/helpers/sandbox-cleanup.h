/* Clears away what is left of a sandbox. That waits for the kernel, so a worker does it, and nobody waits. */
#pragma once

#include "sched/core/node.h"
#include "sched/sandbox/sandbox.h"

/* Takes over all three; each may be NULL or -1. A sandbox is killed. mounts_fd holds a mount namespace. */
void sandbox_cleanup_start(struct node *node, struct sandbox *sandbox, struct limit_group *limit_group,
			   int mounts_fd);
