/*
 * A view server can prune only its own context's history. When one finds the volume filling up, the daemon
 * prunes those of all others. For the loop's thread.
 */
#pragma once

#include "sched/core/node.h"

/* With need_bytes a write has failed, and its server waits to be told "swept". Others are heeded once a
 * minute. */
void history_sweep_ask(struct node *node, int64_t need_bytes);
