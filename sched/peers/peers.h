/* How this node asks others, and is asked by them. For the loop's thread. */
#pragma once

#include "sched/core/node.h"
#include "sched/peers/inbox.h"
#include "sched/peers/peer-request.h"

/* Embed it, zeroed but for the first two. */
struct peers {
	struct node *node;
	/* Carries out a message of peer-forward.h here, and finishes the caller. */
	void (*serve)(struct peers *peers, const json_t *message, struct caller *caller);
	struct peer_requests requests;
	struct inbox inbox;
};
